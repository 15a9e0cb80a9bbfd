"""What every strategy has to get right."""

import tempfile
import warnings
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import torch

from cl_orl.config.registry import LEARNERS
from cl_orl.errors import UnsupportedError, UsageError
from cl_orl.settings import role_of
from cl_orl.strategies.base.hooks import Strategy
from cl_orl.testing.miniature import ROWS, Learned, learn
from cl_orl.testing.small import settings_for
from cl_orl.training.devices import cpu_threads

_ALGORITHMS = (*LEARNERS.built_in, "d3rlpy:TD3PlusBC")
_LONG_TASK = 120


def check_strategy(
    replay: Any,
    *,
    select: Any = None,
    algos: Sequence[Any] = _ALGORITHMS,
    set: Mapping[str, Any] | None = None,
) -> dict[Any, str]:
    """Test that a strategy runs, resumes exactly and keeps to what its class declares.

    Each learner takes it through three tiny tasks. It warns if the strategy changes nothing.

    Args:
        replay: The strategy: a name, a class or `file.py:Class`. A list is a stack.
        select: A selector to use with it.
        algos: The learners. By default they are the built-in ones, and one of d3rlpy's.
        set: Settings, as in `cl_orl.run`.

    Returns:
        For each learner that was refused with an `UnsupportedError`, the reason.

    Raises:
        AssertionError: If a check fails.
    """
    refusals, has_acted, has_run_long = {}, False, False
    shared = {k: v for k, v in (set or {}).items() if role_of(k).owner != "strategy"}
    with cpu_threads(1), tempfile.TemporaryDirectory() as folder:
        for algo in algos:
            settings = settings_for(algo, replay, select, set or {})
            try:
                whole = learn(settings, recorded=True)
                parts, obstacle = settings.strategy.parts.values(), whole.obstacle
                acts_between = any(p.cls.before_update is not Strategy.before_update for p in parts)
                if acts_between and not (obstacle or has_run_long):  # It may act only late.
                    obstacle = learn(settings, steps=_LONG_TASK, recorded=True).obstacle
                    has_run_long = True
                if obstacle:
                    raise AssertionError(
                        f"With {algo}, updates cannot be recorded: {obstacle}. Say `capturable` "
                        "only if it is."
                    )
                if not _same(whole, learn(settings)):
                    raise AssertionError(
                        f"With {algo}, a second run ends with other weights. Keep state in `self`, "
                        "draw from the global generators, and say `capturable` only if it is."
                    )
                if not _same(whole, learn(settings, checkpoint=Path(folder, "checkpoint"))):
                    raise AssertionError(
                        f"With {algo}, a resumed run ends with other weights. Keep all state in "
                        "attributes of `self`, and change none in `groups` or `policy`."
                    )
                smaller, larger = whole.memory_bytes, learn(settings, rows=4 * ROWS).memory_bytes
                if larger > smaller and any(p.cls.grows_on_demand for p in parts):
                    smaller, larger = larger, learn(settings, rows=16 * ROWS).memory_bytes
            except UnsupportedError as refusal:
                refusals[algo] = str(refusal)
                continue
            except UsageError as error:
                raise AssertionError(f"With {algo}: {error}") from error
            has_acted = has_acted or not _same(
                whole, learn(settings_for(algo, "none", None, shared))
            )
            if larger > smaller and not any(p.cls.sees_earlier_tasks for p in parts):
                raise AssertionError(
                    f"With {algo}, four times the data makes it keep {larger:,} bytes in place of "
                    f"{smaller:,}. Keep no more of a task than `task.budget` rows."
                )
    if len(refusals) == len(algos):
        raise AssertionError(f"No learner was accepted: {refusals}")
    if not has_acted:
        warnings.warn("Every learner ends with the same weights as under `none`.", stacklevel=2)
    return refusals


def _same(one: Learned, other: Learned) -> bool:
    return one.weights.keys() == other.weights.keys() and all(
        torch.equal(weights, other.weights[name]) for name, weights in one.weights.items()
    )
