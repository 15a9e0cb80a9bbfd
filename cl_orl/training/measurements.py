"""The losses and diagnostics of a block of updates. They stay on the device until it ends."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from math import isfinite
from typing import NamedTuple

import torch
from torch import Tensor


class Measured(NamedTuple):
    """What a number is: the loss of the group with this name, or else a diagnostic."""

    step: int
    name: str
    is_loss: bool


Measurements = list[tuple[Measured, Tensor]]
"""Each with its value, a scalar."""


class BlockMeasurements:
    """Collects them as the steps return them, and reads them back only when asked."""

    def __init__(self) -> None:
        self._names: list[tuple[int, Sequence[Measured]]] = []
        self._values: list[Tensor] = []

    def add(self, first_step: int, names: Sequence[Measured], values: Tensor) -> None:
        """Add those of some updates from `first_step` on. `names` count their steps from it."""
        self._names.append((first_step, names))
        self._values.append(values)

    def means(self, *, of_losses: bool) -> dict[str, float]:
        """The mean of each loss, or of each diagnostic, by its name."""
        by_name = defaultdict[str, list[float]](list)
        for measured, value in self._each():
            if measured.is_loss == of_losses:
                by_name[measured.name].append(value)
        return {name: sum(own) / len(own) for name, own in by_name.items()}

    def first_bad_loss(self) -> tuple[Measured, float] | None:
        """The earliest loss that is not finite, if there is one."""
        if torch.cat(self._values).isfinite().all():
            return None
        return next((x for x in self._each() if x[0].is_loss and not isfinite(x[1])), None)

    def _each(self) -> Iterator[tuple[Measured, float]]:
        values = iter(torch.cat(self._values).tolist())
        for first_step, names in self._names:
            for measured in names:
                yield measured._replace(step=first_step + measured.step), next(values)
