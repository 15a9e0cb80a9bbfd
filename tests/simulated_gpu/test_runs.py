"""Whole runs on a simulated GPU take CUDA's branches, keep its rules, and learn as on a CPU."""

import shutil
import threading
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from itertools import cycle
from pathlib import Path

import d3rlpy
import numpy as np
import pytest
import torch

import cl_orl
from cl_orl import Policy, Strategy
from cl_orl.config.registry import SELECTORS
from cl_orl.config.strategies import choose_strategy
from cl_orl.randomness import seeded
from cl_orl.strategies.selectors.base import selected_rows
from cl_orl.sweeps.jobs import perform
from cl_orl.training.capture.thread_sharing import aside
from cl_orl.training.task_trainer import BLOCK, TaskTrainer
from tests.helpers import (
    LEARNERS,
    REPLAYS,
    SMALL,
    interrupted,
    make_learner,
    make_task,
    make_world,
    numbers,
    write_sequence,
)
from tests.simulated_gpu import simulated_gpus
from tests.simulated_gpu.graphs import CUDAGraph

GPU = "cuda:1"
"""Not the default one, so that code which assumes that one fails."""
MODEL = {"select.model_members": 3, "select.model_elites": 2, "select.model_width": 8}
MODEL |= {"select.model_epochs": 2}
QUICK = {
    **{name: {"replay.samples": 2} for name in ("ewc", "r_walk", "mas")},
    "oer": MODEL | {"select.passes": 2},
    "generative": {"replay.width": 8},
}
TOLERANCE = {"rtol": 5e-4, "atol": 5e-5}
"""A CPU has kernels of its own, and Adam magnifies their rounding where a gradient is near 0."""
MAGNIFY_ROUNDING = {"diffuser", "subspace"}
"""Those that do so beyond the tolerance, and are compared with a CPU that has no such kernels."""
SEEN = np.linspace(-1, 1, 60, dtype=np.float32).reshape(3, 20)

pytestmark = pytest.mark.horizon(5)


@pytest.fixture
def tiny(tmp_path):
    return write_sequence(tmp_path / "tiny.json", 0, 1, transitions=100)


@pytest.fixture
def replayed(monkeypatch):
    """The graph of each launch."""
    graphs, replay = [], CUDAGraph.replay
    monkeypatch.setattr(CUDAGraph, "replay", lambda graph: graphs.append(graph) or replay(graph))
    return graphs


def logged(run):
    """Every loss, diagnostic and return."""
    files = (run.folder / "training_logs" / "csv").glob("*.csv")
    return {file.stem: np.loadtxt(file, delimiter=",", ndmin=2)[:, -1] for file in files}


def assert_learns_as_on_a_cpu(run, set=(), **options):
    options = {"steps": 8, "set": {"precision": "float32"} | dict(set)} | options
    with simulated_gpus(one_global_generator=True):
        on_gpu = run(**options, device=GPU)
    with pytest.MonkeyPatch.context() as patch:
        if MAGNIFY_ROUNDING & {options.get("algo"), options.get("replay")}:
            patch.setattr("cl_orl.kernels.launch.AVAILABLE", False)
        on_cpu = run(**options)
    assert on_gpu.provenance["device"] == GPU
    assert on_gpu.cost["memory_bytes"] == on_cpu.cost["memory_bytes"]
    assert "task_1_return" in logged(on_gpu)
    torch.testing.assert_close(logged(on_gpu), logged(on_cpu), **TOLERANCE)


@pytest.mark.parametrize(
    ("algo", "replay", "heads"),
    [
        *((algo, "orl+distill", "per_task") for algo in LEARNERS),
        *((algo, "oer", "one_hot") for algo in ("iql", "diffusion_ql")),
    ],
)
def test_every_learner(run, algo, replay, heads, replayed, capsys):
    chosen = {"algo": algo, "replay": replay, "select": "random_transition", "memory": 20}
    # At the preset's high rates, Adam magnifies rounding beyond the tolerance.
    rates = {f"algo.{name}_learning_rate": 3e-4 for name in ("actor", "critic") if algo == "iql"}
    assert_learns_as_on_a_cpu(run, {"heads": heads} | rates, **chosen)
    assert replayed
    assert "slower" not in capsys.readouterr().err


@pytest.mark.parametrize(
    ("replay", "algo"),
    [
        pair
        for pair in zip(REPLAYS, cycle(["td3_plus_bc", "bc"]))
        if pair[0] not in ("orl", "distill")
    ],
)
def test_every_other_strategy(run, replay, algo, replayed, capsys):
    assert_learns_as_on_a_cpu(run, QUICK.get(replay, {}), algo=algo, replay=replay)
    assert replayed
    assert "slower" not in capsys.readouterr().err


@pytest.mark.parametrize(
    "options",
    [
        {"algo": "d3rlpy:ReBRAC", "replay": "agem"},
        {"algo": "mopo", "replay": "bc", "set": {"replay_model": True, "heads": "one_hot"}},
        {"replay": "orl", "select": "reservoir", "memory_total": 20, "set": {"heads": "single"}},
        {"algo": "iql", "set": {"replay_critic": False, "n_begin_steps": 2, "capture": False}},
        {"replay": "orl", "online": 14, "set": {"online_envs": 3}},
        {"algo": "qvpo", "online": 10, "set": {"online_envs": 3}},
    ],
)
def test_other_settings(run, options):
    assert_learns_as_on_a_cpu(run, **options)


def test_robots_of_two_sizes_whose_episodes_end_early(run, capsys):
    tasks = ("hopper:0", "cheetah_dir:0")
    entries = [{"task": task, "generate": "medium", "transitions": 100} for task in tasks]
    dataset = {"name": "mixed", "tasks": entries}
    assert_learns_as_on_a_cpu(
        run, {"eval_episodes": 4}, dataset=dataset, algo="combo", replay="orl"
    )
    assert "slower" not in capsys.readouterr().err


class Summing(Policy):
    """It has no way to know the run's device when it makes its first state."""

    def start(self, episodes):
        return {"earned": torch.zeros(episodes)}

    def act(self, observations, rewards, state, stream):
        earned = state["earned"] + rewards
        return (observations[:, :6] + earned[:, None]).tanh(), {"earned": earned}


class Remembers(Strategy):
    def policy(self, index, learner):
        return Summing()


def test_a_policy_s_first_state_is_moved_to_the_gpu(run):
    assert_learns_as_on_a_cpu(run, {"heads": "single"}, algo="bc", replay=Remembers)


@pytest.mark.parametrize("name", SELECTORS.built_in)
def test_every_selector_keeps_the_rows_that_it_keeps_on_a_cpu(name):
    def kept(device):
        chosen, learner = choose_strategy("orl", name), make_learner(device=device)
        given = MODEL | {"select.passes": 2, "select.width": 8}
        selector = chosen.make(chosen.settings(given, "quick", type(learner)), learner).selector
        task = make_task(0, steps=2, rows=120, budget=7, device=device)
        task = replace(task, world=make_world(task.data))
        with seeded(torch.device(device), 0):
            rows = selected_rows(selector, task, learner)
        assert {column.device for column in rows.columns.values()} == {torch.device(device)}
        return {key: column.cpu() for key, column in rows.columns.items()}

    with simulated_gpus(one_global_generator=True):
        on_gpu = kept(GPU)
    torch.testing.assert_close(on_gpu, kept("cpu"), **TOLERANCE)


def test_a_stopped_run_goes_on_exactly_and_also_on_a_cpu(run):
    options = {"algo": "bc", "replay": "orl+si", "steps": BLOCK + 4}
    options["set"] = {"precision": "float32"}
    with simulated_gpus():
        whole = run(**options, device=GPU)
        with interrupted(1, BLOCK):
            run(**options, device=GPU, out="stopped")
        shutil.copytree("stopped", "moved")
        assert numbers(run(**options, device=GPU, out="stopped")) == numbers(whole)
    np.testing.assert_allclose(run(**options, out="moved").returns, whole.returns, atol=1e-3)


@pytest.mark.parametrize("algo", ["td3_plus_bc", "d3rlpy:TD3PlusBC"])
def test_a_finished_run_opens_with_a_gpu_and_without_one(run, algo):
    with simulated_gpus(one_global_generator=True):
        result = run(algo=algo, steps=2, device=GPU)
        again = result.evaluate(device=GPU)
        actions = result.policy(1, device=GPU).predict(SEEN)
        estimate = result.estimate(1, steps=6, gamma=0.2, device=GPU).tasks[0]
    assert [task.mean_return for task in again.tasks] == result.returns[-1]
    on_cpu = result.estimate(1, steps=6, gamma=0.2, device="cpu").tasks[0]
    assert estimate.estimated_value == pytest.approx(on_cpu.estimated_value, rel=1e-3)
    result.export("policy.d3", 1)
    exported = d3rlpy.load_learnable("policy.d3", device="cpu")
    np.testing.assert_allclose(exported.predict(SEEN), actions, atol=1e-5)


def test_runs_that_share_a_gpu_in_threads_have_the_numbers_of_runs_alone(
    run, tiny, monkeypatch, replayed
):
    class InThreads:
        def __init__(self, *options):
            self._pool = ThreadPoolExecutor(2)
            self.has_room, self.close = lambda: True, self._pool.shutdown

        def start(self, job, progress):
            assert job.shares_a_gpu
            return self._pool.submit(perform, job, progress, GPU)

    both, end = threading.Barrier(2, timeout=120), TaskTrainer.end
    tester = threading.current_thread()

    def end_together(trainer):
        """So the runs have their graphs at the same time."""
        if threading.current_thread() is not tester:
            with aside():
                both.wait()
        end(trainer)

    monkeypatch.setattr(TaskTrainer, "end", end_together)
    monkeypatch.setattr("cl_orl.sweeps.api.LocalWorkers", InThreads)
    grid = {"replay": "orl", "steps": 10, "device": GPU, "set": SMALL, "progress": False}
    with simulated_gpus():
        cl_orl.sweep(tiny, seeds=[0, 1], reference=False, out="all", **grid)
        runs = [cl_orl.load_run(path.parent) for path in Path("all").glob("*/result.json")]
        assert len(runs) == 2
        # Graphs of two runs may run at once, and would race to set a generator's offset.
        assert len({graph.stream for graph in replayed}) >= 2
        assert not set.intersection(*(graph.registered for graph in replayed))
        for shared in runs:
            assert numbers(shared) == numbers(run(seed=shared.config["seed"], threads=1, **grid))
