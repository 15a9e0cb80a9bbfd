"""Runs that share a process, as they do on a GPU."""

import os
import random
import threading
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from itertools import groupby
from pathlib import Path

import numpy as np
import pytest
import torch

import cl_orl
from cl_orl.randomness import seeded
from cl_orl.sweeps.processes import WorkerProcess
from cl_orl.training.capture import thread_sharing
from cl_orl.training.task_trainer import TaskTrainer
from tests.helpers import SMALL, numbers, short_episodes

pytestmark = short_episodes

CPU = torch.device("cpu")


def test_a_run_that_steps_aside_finds_the_generators_as_it_left_them():
    def draws(seed, meet):
        with thread_sharing.sharing(CPU), seeded(CPU, seed):
            found = []
            for _ in range(3):
                found += [float(torch.rand(())), np.random.rand(), random.random()]
                with thread_sharing.aside():
                    meet()
                    with thread_sharing.held():
                        found.append(float(torch.rand(())))
            return found

    with ThreadPoolExecutor(3) as pool:
        together = list(pool.map(partial(draws, meet=threading.Barrier(3, timeout=60).wait), "abc"))
    assert together == [draws(seed, lambda: None) for seed in "abc"]


def test_runs_that_take_turns_have_the_numbers_of_runs_alone(run, tiny, monkeypatch):
    class InThreads:
        def __init__(self, *options):
            self._pool = ThreadPoolExecutor(4)
            self.has_room, self.close = lambda: True, self._pool.shutdown

        def start(self, job, progress):
            return self._pool.submit(cl_orl.sweeps.jobs.perform, job, progress, "cpu")

    order, end = [], TaskTrainer.check_finite

    def check_finite(trainer):
        order.append(trainer.strategy)
        with thread_sharing.aside():  # As long as a GPU might take, so a waiting run gets in.
            threading.Event().wait(0.02)
        end(trainer)

    monkeypatch.setattr(TaskTrainer, "check_finite", check_finite)
    monkeypatch.setattr("cl_orl.sweeps.api.LocalWorkers", InThreads)
    monkeypatch.setattr("cl_orl.sweeps.jobs.shares", lambda job, device: job.shares_a_gpu)
    grid = {"steps": 230, "device": "cpu", "set": SMALL | {"eval_points": 2}, "progress": False}
    cl_orl.sweep(tiny, replay="orl,agem", seeds=[0, 1], reference=False, out="all", **grid)
    assert len(list(groupby(order, id))) > 2 * len(set(map(id, order)))
    runs = [cl_orl.load_run(path.parent) for path in Path("all").glob("*/result.json")]
    assert len(runs) == 4
    for shared in runs:
        own = {key: shared.config[key] for key in ("replay", "seed")}
        assert numbers(shared) == numbers(run(threads=1, **own, **grid))


def test_a_process_works_in_threads_reports_their_errors_and_is_replaced_if_it_dies(forked_workers):
    def meet(own, other):
        Path(own).touch()
        for _ in range(6000):
            if Path(other).exists():
                raise KeyError(own)
            threading.Event().wait(0.01)

    process = WorkerProcess({})
    try:
        pair = [process.start(partial(meet, *names), in_thread=True) for names in ("ab", "ba")]
        assert [future.exception(120).args for future in pair] == [("a",), ("b",)]
        with pytest.raises(RuntimeError, match="terminated"):
            process.start(partial(os._exit, 9), in_thread=True).result(120)
        process.start(Path("again").touch, in_thread=True).result(120)
        assert Path("again").exists()
    finally:
        process.close()
