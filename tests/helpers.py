"""Small learners, datasets and runs for the tests."""

import json
import subprocess
import sys
from pathlib import Path

import torch
from d3rlpy.algos import BCConfig, TD3PlusBCConfig
from d3rlpy.models import VectorEncoderFactory

from cl_orl import Batch, Task
from cl_orl.algos.bc import BC
from cl_orl.algos.td3_plus_bc import TD3PlusBC
from cl_orl.engine.stage import BLOCK, Stage
from cl_orl.nets.layout import Layout

ROOT = Path(__file__).parent.parent
OBSERVATIONS, ACTIONS = 5, 2

SMALL = {
    "algo.actor_encoder_factory.hidden_units": "16,16",
    "algo.critic_encoder_factory.hidden_units": "16,16",
    "algo.batch_size": 32,
    "eval_episodes": 2,
    "eval_points": 1,
}
SMALL_FLAGS = [f"--set={key}={value}" for key, value in SMALL.items()]


def make_learner(algo="td3_plus_bc", tasks=3, heads="per_task", device="cpu", encoder=None, **more):
    encoder = encoder or VectorEncoderFactory([32, 32])
    layout = Layout(OBSERVATIONS, ACTIONS, tasks, heads, torch.device(device))
    if algo == "bc":
        return BC(BCConfig(encoder_factory=encoder, batch_size=32, **more), layout)
    encoders = {"actor_encoder_factory": encoder, "critic_encoder_factory": encoder}
    return TD3PlusBC(TD3PlusBCConfig(batch_size=32, **encoders, **more), layout)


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


def learn(learner, strategy, task):
    stage = Stage(learner, strategy, task)
    for first in range(0, task.steps, BLOCK):
        stage.train_block(first, lambda count: None)
    stage.end()
    return stage


def write_sequence(path, *tasks, quality="medium", episodes=3):
    entries = [
        {"task": f"cheetah_dir:{n}", "generate": quality, "episodes": episodes} for n in tasks
    ]
    path.write_text(json.dumps({"name": "tiny", "tasks": entries}))
    return path


def numbers(run):
    """Everything that must be equal when two runs are the same. Policies are named by hash."""
    return run.returns, run.curves, run.policies, run.metrics, run.cost["memory_bytes"]


def start_cli(*arguments, **options):
    command = [sys.executable, "-m", "cl_orl", *map(str, arguments)]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    return subprocess.Popen(command, text=True, **pipes, **options)
