import itertools
from pathlib import Path

import pytest

from tests.reporting import synthetic


@pytest.fixture
def add():
    """Write a made-up result into a new folder under `runs`."""
    counter = itertools.count()

    def write(*arguments, **options):
        folder = Path("runs", f"{next(counter):03}")
        return synthetic.write(folder, synthetic.result(*arguments, **options))

    return write


@pytest.fixture
def add_seeds(add):
    """A run for each performance, with seeds from `first` on."""

    def write(replay, performances, first=0, **options):
        for seed, performance in enumerate(performances, first):
            add(synthetic.ending_at(performance), replay, seed, **options)

    return write
