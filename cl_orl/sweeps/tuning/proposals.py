"""Choosing the values of a method's next trials, with Optuna's samplers.

Trials are proposed in rounds of a fixed size, from the scores of the earlier rounds alone. So the
same trials come whatever the number of workers, and a search needs no state beyond its runs.
"""

import math
import warnings
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from itertools import chain, islice
from typing import Any

import optuna
from optuna.distributions import (
    BaseDistribution,
    CategoricalDistribution,
    FloatDistribution,
    IntDistribution,
)
from optuna.samplers import BaseSampler, QMCSampler, RandomSampler, TPESampler

from cl_orl.sweeps.tuning.ranges import Choices, Range, Space
from cl_orl.sweeps.tuning.trials import Trial, Values

_FIRST_ROUND, _LATER_ROUNDS = 8, 4
_MOST_DRAWS = 64
"""The attempts at finding values that have not been tried."""


def rounds(trials: int, sampler: str) -> list[int]:
    """The number of trials in each round. Only `tpe` learns from scores, and so needs several."""
    starts = [0, *range(_FIRST_ROUND, trials, _LATER_ROUNDS)] if sampler == "tpe" else [0]
    return [end - start for start, end in zip(starts, [*starts[1:], trials], strict=True)]


class Proposer:
    """Proposes the trials of one method. The first has the `defaults`, and so sets no value."""

    def __init__(self, space: Space, defaults: Mapping[str, Any], sampler: str) -> None:
        self._space, self._sampler = space, sampler
        self._defaults = {key: defaults[key] for key in space}
        self._distributions = {key: _distribution(each) for key, each in space.items()}
        self._spread = self._spread_points()

    def propose(self, count: int, earlier: Sequence[Trial]) -> list[Values]:
        """The values of the `count` trials that follow the `earlier` ones."""
        trials = list(earlier) or [Trial({}, None)]
        with _quiet():
            while len(trials) < len(earlier) + count:
                # Until it has a score, a trial counts as a bad one, so that others keep away.
                trials.append(Trial(self._next(trials, bool(earlier)), None))
        return [trial.values for trial in trials[len(earlier) :]]

    def _next(self, trials: list[Trial], has_scores: bool) -> Values:
        """New values if there are any to be found. A small space may have none left."""
        tried = [self._defaults | trial.values for trial in trials]
        promising = [self._most_promising(trials)] if has_scores else []
        candidates = chain(promising, islice(self._spread, _MOST_DRAWS))
        return next((values for values in candidates if values not in tried), {})

    def _spread_points(self) -> Iterator[Values]:
        """Values from all over the space, which depend on no score."""
        sampler: BaseSampler = RandomSampler(seed=0)
        if self._sampler != "random":
            sampler = QMCSampler(scramble=True, seed=0, warn_independent_sampling=False)
        study = optuna.create_study(sampler=sampler)
        # Sobol's sequence begins only once a finished trial has shown it the space.
        study.tell(study.ask(self._distributions), 0.0)
        while True:
            yield self._asked(study)

    def _most_promising(self, trials: list[Trial]) -> Values:
        sampler = TPESampler(n_startup_trials=0, seed=len(trials))
        study = optuna.create_study(sampler=sampler, direction="maximize")
        for trial in trials:
            values = self._defaults | trial.values
            if all(values[key] in each for key, each in self._space.items()):
                params = {key: _encoded(each, values[key]) for key, each in self._space.items()}
                score = -math.inf if trial.score is None else trial.score
                study.add_trial(
                    optuna.create_trial(
                        params=params, distributions=self._distributions, value=score
                    )
                )
        return self._asked(study)

    def _asked(self, study: optuna.Study) -> Values:
        params = study.ask(self._distributions).params
        return {key: _decoded(each, params[key]) for key, each in self._space.items()}


def _distribution(values: Range) -> BaseDistribution:
    """Optuna sees a choice as its place in the list, since it may be a list itself."""
    if isinstance(values, Choices):
        return CategoricalDistribution(range(len(values.values)))
    if values.is_whole:
        return IntDistribution(int(values.low), int(values.high), log=values.is_log)
    return FloatDistribution(values.low, values.high, log=values.is_log)


def _encoded(values: Range, value: Any) -> Any:
    return values.values.index(value) if isinstance(values, Choices) else value


def _decoded(values: Range, param: Any) -> Any:
    return values.values[param] if isinstance(values, Choices) else values.rounded(param)


@contextmanager
def _quiet() -> Iterator[None]:
    """Hide Optuna's notices about its own studies and classes."""
    before = optuna.logging.get_verbosity()
    optuna.logging.set_verbosity(optuna.logging.WARNING)
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", optuna.exceptions.ExperimentalWarning)
            yield
    finally:
        optuna.logging.set_verbosity(before)
