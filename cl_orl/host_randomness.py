"""The global generators of NumPy and Python, for code that does without PyTorch."""

import random
from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np


class HostStates:
    """Where they stand now."""

    def __init__(self) -> None:
        self._numpy, self._python = np.random.get_state(), random.getstate()

    def seed_generators(self, seed: int) -> None:
        np.random.seed(seed % 2**32)
        random.seed(seed)

    def restore(self) -> None:
        np.random.set_state(self._numpy)
        random.setstate(self._python)

    @contextmanager
    def left_for(self, seed: int) -> Iterator[None]:
        """Put the generators on another stream for a while."""
        self.seed_generators(seed)
        try:
            yield
        finally:
            self.restore()
