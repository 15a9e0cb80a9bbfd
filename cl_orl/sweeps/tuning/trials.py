"""A trial, and the search that the trials of one method make up."""

from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

from cl_orl.sweeps.tuning.ranges import Space

if TYPE_CHECKING:
    from cl_orl.sweeps.tuning.methods import Method

Values = dict[str, Any]
"""The searched settings of one trial, by `--set` key. It is empty for the defaults."""


@dataclass(frozen=True)
class Trial:
    """One choice of values, which is run on every sequence, order and tuning seed."""

    values: Values
    score: float | None
    """The mean performance of its runs, or None if any of them diverged."""
    runs: list[str] = field(default_factory=list)
    """The names of its runs' folders."""


@dataclass(frozen=True, eq=False)
class Search:
    """A method, its search space, and its trials so far. An empty space gets no trials."""

    method: "Method"
    space: Space
    trials: list[Trial] = field(default_factory=list)

    @property
    def best(self) -> Trial | None:
        """The trial with the highest score. A tie goes to the earlier one, such as the defaults."""
        scored = [trial for trial in self.trials if trial.score is not None]
        return max(scored, key=lambda trial: trial.score or 0.0, default=None)

    def all_values(self, trial: Trial) -> Values:
        """The trial's value of each searched setting, defaults included."""
        return {key: self.method.defaults[key] for key in self.space} | trial.values
