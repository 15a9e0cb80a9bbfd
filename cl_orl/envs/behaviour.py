"""The shipped policies that generate data."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np
from safetensors.numpy import load_file, save_file

from cl_orl.envs.antmaze import AntMaze
from cl_orl.envs.base import Array, Environment
from cl_orl.envs.families import FAMILIES, FamilyTask
from cl_orl.envs.planner import STYLES, Planner
from cl_orl.envs.rollouts import Controller, episode_returns, start_streams
from cl_orl.envs.scripts import MIXED_SKILLS, Script
from cl_orl.errors import UsageError

Behaviour = Callable[[np.random.Generator], Controller]
"""Makes a policy for one batch of episodes, which draws its noise from the stream."""

REFERENCE_SEED = 102


@dataclass(frozen=True)
class GaussianBehaviour:
    """A tanh network for the mean action, and a fixed noise scale per action."""

    layers: list[tuple[Array, Array]]
    """Each layer's weight [inputs, outputs] and bias."""
    noise: Array

    @classmethod
    def load(cls, path: Path) -> "GaussianBehaviour":
        arrays = load_file(path)
        layers = [(arrays[f"weight{i}"], arrays[f"bias{i}"]) for i in range(len(arrays) // 2)]
        return cls(layers, arrays["noise"])

    def save(self, path: Path) -> None:
        arrays = {"noise": self.noise}
        for i, (weight, bias) in enumerate(self.layers):
            arrays |= {f"weight{i}": weight, f"bias{i}": bias}
        save_file({k: np.ascontiguousarray(v, np.float32) for k, v in arrays.items()}, path)

    def sample(self, inputs: Array, stream: np.random.Generator, more_noise: float = 0.0) -> Array:
        # Rounding a float64 result to float32 hides the last-bit differences between BLAS
        # builds, which the physics would blow up into different datasets.
        hidden = inputs.astype(np.float64)
        for weight, bias in self.layers[:-1]:
            hidden = np.tanh(hidden @ weight + bias)
        weight, bias = self.layers[-1]
        mean = hidden @ weight + bias
        actions: Array = mean + (self.noise + more_noise) * stream.standard_normal(mean.shape)
        return actions.astype(np.float32)

    def policy(self, env: Environment, stream: np.random.Generator) -> Controller:
        return lambda now: self.sample(env.behaviour_inputs(now.observations), stream)


def random_actions(env: Environment, stream: np.random.Generator) -> Controller:
    size = env.action_size
    return lambda now: stream.uniform(-1.0, 1.0, (len(now.episodes), size)).astype(np.float32)


def no_actions(env: Environment, stream: np.random.Generator) -> Controller:
    return lambda now: np.zeros((len(now.episodes), env.action_size), np.float32)


def behaviours(task: FamilyTask, quality: str) -> list[Behaviour]:
    """The behaviours that each record an equal share of a task's data of this quality.

    `idle` does nothing. It is measured as a reference, and records no data.
    """
    env = task.env
    if quality == "medium_expert":
        return behaviours(task, "medium") + behaviours(task, "expert")
    if isinstance(env, AntMaze) and quality in STYLES:
        gait = GaussianBehaviour.load(task.behaviour_files("expert")[0]).sample
        return [partial(Planner, env, gait, STYLES[quality])]
    if quality == "random":
        return [partial(random_actions, env)]
    if quality == "idle":
        return [partial(no_actions, env)]
    if task.medium_noise is not None and quality != "medium_replay":
        if quality == "mixed":
            return [Script(task.name, skill=skill) for skill in MIXED_SKILLS]
        return [Script(task.name, task.medium_noise) if quality == "medium" else Script(task.name)]
    files = task.behaviour_files(quality)
    if not files or (task.is_changed and not FAMILIES[task.family].one_policy):
        changed = " with these parameters" if files else ""
        raise UsageError(f"There is no {quality} policy for {task}{changed}. Give it `data`.")
    return [partial(GaussianBehaviour.load(path).policy, env) for path in files]


def mean_return(
    task: FamilyTask, behaviour: Behaviour, episodes: int, seed: int = REFERENCE_SEED
) -> float:
    starts = start_streams([seed, task.number], range(episodes))
    return float(episode_returns(task.env, behaviour(np.random.default_rng(seed)), starts).mean())
