"""What a learner or a policy may say about how it is best run. At most it changes rounding."""

from typing import NamedTuple


class SpeedHints(NamedTuple):
    """A class that differs from these defaults has its own, as the attribute `speed_hints`."""

    stays_on_device: bool = True
    """False if an update needs the host, and so cannot be captured."""
    acts_in_steps: bool = False
    """Whether acting launches so many kernels that a GPU should capture it in evaluations."""
    acts_slowly: bool = False
    """Whether acting takes so many passes that evaluation gains from threads and kernels."""


def speed_hints(owner: object) -> SpeedHints:
    """The hints of a learner or a policy."""
    hints: SpeedHints = getattr(owner, "speed_hints", SpeedHints())
    return hints
