"""Small learners, datasets and runs for the tests."""

import json
import os
import signal
import subprocess
import sys
import warnings
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import replace
from itertools import product
from pathlib import Path

import h5py
import minari
import numpy as np
import pytest
import torch
from d3rlpy.models import VectorEncoderFactory
from minari.data_collector import EpisodeBuffer

from cl_orl import Batch, Ensemble, Task
from cl_orl.algos.d3rlpy_adapter.learner import D3rlpyLearner
from cl_orl.algos.dynamics.network import EnsembleConfig
from cl_orl.algos.dynamics.world import World
from cl_orl.config import registry
from cl_orl.config.learners import choose_learner
from cl_orl.core.windows import Episodes
from cl_orl.envs.cheetah import MacawCheetah
from cl_orl.envs.metaworld_package import INSTALL, is_installed
from cl_orl.nets.denoiser import DenoiserConfig
from cl_orl.nets.layout import Layout
from cl_orl.nets.unet import UNetConfig
from cl_orl.runs.progress import Display
from cl_orl.strategies.base.memory import Memory
from cl_orl.sweeps.jobs import perform
from cl_orl.tasks.sequence_file import built_in_sequences
from cl_orl.testing import small as small_runs
from cl_orl.training.dynamics.cache import fit_or_load
from cl_orl.training.task_trainer import BLOCK, TaskTrainer
from tests.forked import start_python

ROOT = Path(__file__).parent.parent
OBSERVATIONS, ACTIONS = 5, 2

SMALL = {
    "algo.actor_encoder_factory.hidden_units": "16,16",
    "algo.critic_encoder_factory.hidden_units": "16,16",
    "algo.batch_size": 32,
    "eval_episodes": 2,
    "curve_episodes": 1,
    "eval_points": 1,
}
SMALL_FLAGS = [f"--set={key}={value}" for key, value in SMALL.items()]


LEARNERS = list(registry.LEARNERS.built_in)
REPLAYS = [name for name in registry.STRATEGIES.built_in if name != "router"]
"""The strategies that can run on their own."""
GENERATIVE = ["diffusion_bc", "diffusion_ql", "diffusion_dice", "qvpo", "gmpo", "fql"]
SMALL_FIELDS = small_runs.SMALL | {
    "dynamics": EnsembleConfig(3, 2, (16, 16), batch_size=32, max_epochs=2),
    "denoiser": DenoiserConfig((32, 32), time_size=8),
    "unet": UNetConfig((8, 8), 1, 3),
    "guidance": DenoiserConfig((32, 32), "swish", 8),
}


def make_learner(
    algo="td3_plus_bc", tasks=3, heads="per_task", device="cpu", encoder=None, layout=(), **more
):
    """A built-in learner or `d3rlpy:Name`, with its config's own defaults but small."""
    chosen = choose_learner(algo)
    encoder = encoder or VectorEncoderFactory([32, 32])
    small = {
        name: encoder if name.endswith("encoder_factory") else SMALL_FIELDS.get(name, value)
        for name, value in vars(chosen.base).items()
    }
    heads = "one_hot" if chosen.cls is D3rlpyLearner and heads == "per_task" else heads
    layout = Layout(OBSERVATIONS, ACTIONS, tasks, heads, torch.device(device), **dict(layout))
    return chosen.cls(replace(chosen.base, **small | more), layout)


def small_settings(algo):
    """The `--set` values that make any learner as small as `SMALL` makes the default one."""
    quick = {key: value for key, value in SMALL.items() if not key.startswith("algo.")}
    return quick | small_runs.small_settings(algo)


def stock_weights(algo):
    modules = algo.impl.modules.get_torch_modules()
    return {
        f"{name}.{key}": value.clone()
        for name, module in modules.items()
        for key, value in module.state_dict().items()
    }


def make_rows(count, task=0, seed=0, device="cpu"):
    """Rows whose actions are a smooth function of the observation, another for each task."""
    stream = torch.Generator().manual_seed(1000 * task + seed)
    observations = torch.randn(count, OBSERVATIONS, generator=stream)
    mapping = torch.randn(OBSERVATIONS, ACTIONS, generator=torch.Generator().manual_seed(task))
    columns = (
        observations,
        0.8 * torch.sin(0.7 * observations @ mapping),
        torch.randn(count, generator=stream),
        torch.randn(count, OBSERVATIONS, generator=stream),
        (torch.rand(count, generator=stream) < 0.2).float(),
    )
    return Batch(*(column.to(device) for column in columns), task)


def make_task(index, steps=10, count=3, rows=500, budget=100, device="cpu", earlier=None):
    data = make_rows(rows, index, device=device)
    episodes = torch.arange(rows, device=device) // 50
    return Task(index, count, data, episodes, steps, budget, 16, earlier)


def make_world(data, termination=None, fitted=False):
    """Observations are raw already. Most tests need no more than an unfitted model."""
    device = data.rewards.device

    def fit(config):
        model = Ensemble(config, Layout(OBSERVATIONS, ACTIONS, 1, "single", device), termination)
        if fitted:
            fit_or_load(model, data)
        return model

    zeros = torch.zeros(OBSERVATIONS, device=device)
    return World(zeros, zeros + 1, termination, fit)


def learn(learner, strategy, task, world=None):
    if learner.window_span and not isinstance(task.data, Episodes):
        task = with_extras(task, learner)
    trainer = TaskTrainer(learner, strategy, task, world or make_world(task.data))
    for first in range(0, task.steps, BLOCK):
        trainer.train_block(first)
    trainer.end()
    return trainer


def three_tasks(learner, strategy, steps=30):
    earlier, device = Memory(), learner.layout.device
    for index in range(3):
        task = make_task(index, steps, device=device, earlier=earlier)
        trainer = learn(learner, strategy, task)
        earlier.add(task.data)
    return trainer


def with_extras(task, learner):
    """The task as the engine would show it with this learner."""
    data = replace(task.data, extras=learner.extras(task.data, task.episodes))
    window = learner.window_span
    return replace(task, data=Episodes.of(data, task.episodes, window) if window else data)


def write_sequence(path, *tasks, quality="medium", transitions=600):
    entries = [
        {"task": f"cheetah_dir:{n}", "generate": quality, "transitions": transitions} for n in tasks
    ]
    path.write_text(json.dumps({"name": "tiny", "tasks": entries}))
    return path


def make_columns(rows, observations=3, actions=2, terminals=(), timeouts=(), successors=False):
    """D4RL's arrays for a slow drift, with a jump after each flag. Every reward is 1."""
    stream = np.random.default_rng(0)
    columns = {name: np.zeros(rows, bool) for name in ("terminals", "timeouts")}
    columns["terminals"][list(terminals)] = columns["timeouts"][list(timeouts)] = True
    steps = stream.uniform(0.01, 0.1, (rows, observations)).astype(np.float32)
    jumps = 50 * (columns["terminals"] | columns["timeouts"])[:, None].astype(np.float32)
    columns["observations"] = np.cumsum(steps + jumps, axis=0) - (steps + jumps)
    if successors:
        columns["next_observations"] = np.where(
            jumps > 0, columns["observations"] + steps, np.roll(columns["observations"], -1, 0)
        )
        columns["next_observations"][-1] = columns["observations"][-1] + steps[-1]
    columns["actions"] = stream.uniform(-1, 1, (rows, actions)).astype(np.float32)
    return columns | {"rewards": np.ones(rows, np.float32)}


def columns_of(data):
    names = ("observations", "actions", "rewards", "next_observations", "terminals", "timeouts")
    return {name: getattr(data, name).copy() for name in names}


def write_hdf5(path, columns):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    with h5py.File(path, "w") as file:
        file.update(columns)
    return path


def write_macaw(path, data):
    """A buffer as MACAW's writer lays it out: each episode backwards in time."""
    episodes = np.split(np.arange(len(data)), np.flatnonzero(data.ends)[:-1] + 1)
    order = np.concatenate([episode[::-1] for episode in episodes])
    left = np.concatenate([np.arange(1, len(episode) + 1) for episode in episodes])
    stored = {
        "obs": data.observations[order],
        "next_obs": data.next_observations[order],
        "actions": data.actions[order],
        "rewards": data.rewards[order, None],
        "terminals": data.terminals[order, None],
        "terminal_discounts": (0.99 ** left[:, None]).astype(np.float32),
        "discount_factor": 0.99,
    }
    return write_hdf5(path, stored)


def write_minari(dataset_id, data, env, data_format="hdf5", **options):
    """Through Minari's own writer, into $MINARI_DATASETS_PATH."""
    episodes = []
    for rows in np.split(np.arange(len(data)), np.flatnonzero(data.ends)[:-1] + 1):
        seen = np.concatenate([data.observations[rows], data.next_observations[rows[-1:]]])
        episodes.append(
            EpisodeBuffer(
                observations=options.get("observe", lambda x: x)(seen),
                actions=data.actions[rows],
                rewards=list(data.rewards[rows]),
                terminations=list(data.terminals[rows]),
                truncations=list(data.timeouts[rows]),
            )
        )
    options.pop("observe", None)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        minari.create_dataset_from_buffers(
            dataset_id, episodes, env, data_format=data_format, **options
        )
    return Path(os.environ["MINARI_DATASETS_PATH"], dataset_id)


def numbers(run):
    """Everything that must be equal when two runs are the same. Policies are named by hash."""
    return run.returns, run.curves, run.policies, run.metrics, run.cost["memory_bytes"]


class InThisProcess:
    """Workers that spare a test the start of a process."""

    def __init__(self, *options):
        self._pool, self.close = ThreadPoolExecutor(1), lambda: self._pool.shutdown()

    def has_room(self):
        return True

    def start(self, job, progress):
        return self._pool.submit(perform, job, progress, "cpu")


def start_cli(*arguments):
    """The command line, in a forked process."""
    return start_python("-m", "cl_orl", *arguments)


def start_new_cli(*arguments, **options):
    """The command line in a new interpreter, which takes seconds to start."""
    command = [sys.executable, "-m", "cl_orl", *map(str, arguments)]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    return subprocess.Popen(command, text=True, **pipes, **options)


@contextmanager
def interrupted(task, updates=0):
    """The run within is told to stop once its progress shows this task and this many updates."""
    with pytest.MonkeyPatch.context() as patch:

        def advanced(self, shown, made, phase=""):
            if (shown, made) >= (task, updates):
                patch.setattr(Display, "wants_stop", lambda self: True)

        patch.setattr(Display, "advanced", advanced)
        with pytest.raises(KeyboardInterrupt):
            yield


def covering(longer, shorter, each=1):
    """Every pair from two lists, as a test's parameters.

    Without --exhaustive, a value of `longer` meets only `each` of `shorter`, which take turns.
    """
    assert each * len(longer) >= len(shorter), "Some values would never run."
    return [
        case(one, other, by_default=(j - each * i) % len(shorter) < each)
        for (i, one), (j, other) in product(enumerate(longer), enumerate(shorter))
    ]


def case(*values, by_default):
    """A test's parameters. Unless `by_default`, they run only with --exhaustive."""
    return pytest.param(*values, marks=[] if by_default else [pytest.mark.exhaustive])


short_episodes = pytest.mark.horizon(12)
"""It halves the time of a small run. Only this process sees the shorter time limit."""
eager_if_short = pytest.mark.usefixtures("_eager_if_short")
"""Capture slows a short run and changes no number. This mark is for tests of other things."""
whole_episodes = pytest.mark.horizon(MacawCheetah.horizon)
needs_metaworld = pytest.mark.skipif(not is_installed(), reason=f"it needs: {INSTALL}")
posix_only = pytest.mark.skipif(sys.platform == "win32", reason="needs POSIX signals or files")
SIGKILL = getattr(signal, "SIGKILL", None)
SEQUENCES = [
    pytest.param(name, marks=[needs_metaworld] * name.startswith(("cw", "mw")))
    for name in built_in_sequences()
]
