"""A sequence's means, the tests between its methods, and which of them are the best."""

from collections.abc import Hashable, Mapping, Sequence
from functools import cached_property
from typing import TypeVar

import numpy as np

from cl_orl.reporting.comparisons import Comparison, MethodRuns
from cl_orl.reporting.grouping import sort_into
from cl_orl.reporting.identity import Settings
from cl_orl.reporting.learning import forward_transfer
from cl_orl.reporting.methods import method_settings
from cl_orl.reporting.pooling import Sample, design_of
from cl_orl.reporting.runs import ReportedRun
from cl_orl.reporting.statistics import SIGNIFICANCE, Array, Mean, holm
from cl_orl.settings import role_of

Key = TypeVar("Key")
Pairs = Mapping[MethodRuns, MethodRuns]
"""Each group's baseline."""
FORWARD_TRANSFER = "forward_transfer"


class Estimates:
    """Every metric and cost of one sequence's groups, forward transfer included."""

    def __init__(self, comparison: Comparison) -> None:
        self.comparison = comparison

    def sample(self, group: MethodRuns, name: str) -> Sample:
        if name == FORWARD_TRANSFER:
            return Sample(group.design, self._transfers[group][1])
        return group.sample(name)

    def mean(self, group: MethodRuns, name: str) -> Mean:
        return self._transfers[group][0] if name == FORWARD_TRANSFER else group.sample(name).mean

    def differences(self, pairs: Pairs, name: str) -> dict[MethodRuns, Sample]:
        """Each group less its baseline, paired by order and seed."""
        return {
            ours: self.sample(ours, name).paired_less(self.sample(theirs, name))
            for ours, theirs in pairs.items()
        }

    @cached_property
    def _transfers(self) -> dict[MethodRuns, tuple[Mean, Array]]:
        usable = self.comparison.references if self.comparison.is_normalised else []
        references = sort_into(usable, lambda run: _conditions(run.settings))
        return {
            group: forward_transfer(self._areas(group.runs), self._areas(runs))
            if references and (runs := references.get(_conditions(group.method.settings)))
            else (Mean(), np.full(len(group.runs), np.nan))
            for group in self.comparison.groups
        }

    def _areas(self, runs: Sequence[ReportedRun]) -> Sample:
        once = list({run.trial: run for run in runs}.values())
        areas = self.comparison.by_task(once, [run.areas for run in once])
        return Sample(design_of(tuple(run.trial for run in once)), areas)


def adjusted(p_values: Mapping[Key, float]) -> dict[Key, float]:
    """One family of tests, with Holm's correction."""
    return dict(zip(p_values, holm(list(p_values.values())).tolist(), strict=True))


def tied_with(best: Sample, samples: Mapping[Key, Sample]) -> list[Key]:
    """The samples that a t test cannot tell from the best of them, or that are too few for one.

    The tests are not corrected for their number. With few seeds, that would mark every row.
    """
    return [key for key, x in samples.items() if not x.less(best).p_value < SIGNIFICANCE]


def _conditions(settings: Settings) -> Hashable:
    """The settings that a run must share with its reference."""
    own = method_settings(settings).items()
    return frozenset((key, value) for key, value in own if role_of(key).owner != "strategy")
