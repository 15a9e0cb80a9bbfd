"""What the speed benchmarks share: computing as a run does, and pieces of work to time."""

import logging
import time
import warnings
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from typing import Any

import d3rlpy
import structlog
import torch
from trees import like_for_like

from cl_orl.config.options import Options
from cl_orl.config.run_config import resolve
from cl_orl.tasks.sequence import SequenceTask
from cl_orl.training.agent import Agent
from cl_orl.training.devices import cpu_threads, default_threads, full_precision
from cl_orl.training.task_trainer import BLOCK

Work = Callable[[], int]
"""Does some work, and returns how many updates or steps that was."""
_until_exit = ExitStack()


@contextmanager
def as_in_a_run(threads: int | None) -> Iterator[None]:
    """Compute as a run with `--threads` does, or with None as one without. Peers stay outside."""
    with cpu_threads(threads or default_threads()), full_precision():
        yield


def stay_as_in_a_run(threads: int | None) -> None:
    """Enter `as_in_a_run` for the rest of this process."""
    _until_exit.enter_context(as_in_a_run(threads))


def rate(work: Work) -> float:
    start = time.perf_counter()
    count = work()
    if torch.cuda.is_available():
        torch.cuda.synchronize()
    return count / (time.perf_counter() - start)


def quieten() -> None:
    structlog.configure(wrapper_class=structlog.make_filtering_bound_logger(logging.ERROR))
    warnings.simplefilter("ignore", DeprecationWarning)


def start(
    algo: str,
    replay: str,
    sequence: list[SequenceTask],
    device: torch.device,
    settings: Mapping[str, Any] = {},
    select: str | None = None,
) -> Agent:
    settings = like_for_like(algo) | dict(settings)
    named = {"algo": algo, "replay": replay, "select": select, "preset": "quick", "seed": 0}
    options = (
        dict.fromkeys(Options.model_fields)
        | {"online": 0}
        | named
        | {"device": str(device), "set": settings}
    )
    return resolve(Options(**options)).start(sequence, device)


def our_updates(agent: Agent, recorded: bool = True, updates: int = 5 * BLOCK) -> Work:
    """Updates on the second task, after the strategy has kept its part of the first."""
    agent.trainer(0).end()
    trainer = agent.trainer(1, steps=10**9)
    trainer.repeater.records &= recorded
    done = 0

    def work() -> int:
        nonlocal done
        before = done
        while done < before + updates:
            done = trainer.train_block(done)
        return done - before

    return work


def their_updates(agent: Agent, updates: int = 3 * BLOCK) -> Work:
    data = agent.tasks.sequence[1].load()
    buffer = d3rlpy.dataset.MDPDataset(
        data.observations, data.actions, data.rewards, data.terminals, data.timeouts
    )
    algo = agent.learner.to_d3rlpy(1, agent.tasks.scaling.scaler(1, 1))
    silent = {"logger_adapter": d3rlpy.logging.NoopAdapterFactory(), "show_progress": False}

    def work() -> int:
        algo.fit(buffer, n_steps=updates, n_steps_per_epoch=updates, **silent)
        return updates

    return work
