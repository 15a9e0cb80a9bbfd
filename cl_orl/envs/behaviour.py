"""The shipped policies that generate data."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
from safetensors.numpy import load_file, save_file

from cl_orl.envs.base import Array, Environment
from cl_orl.envs.families import FamilyTask
from cl_orl.envs.rollouts import Policy


@dataclass(frozen=True)
class GaussianBehaviour:
    """A tanh network for the mean action, and a fixed noise scale per action."""

    layers: list[tuple[Array, Array]]
    """Each layer's weight [inputs, outputs] and bias."""
    noise: Array

    @classmethod
    def load(cls, path: Path) -> "GaussianBehaviour":
        arrays = load_file(path)
        depth = len(arrays) // 2
        return cls(
            [(arrays[f"weight{i}"], arrays[f"bias{i}"]) for i in range(depth)], arrays["noise"]
        )

    def save(self, path: Path) -> None:
        arrays = {"noise": self.noise}
        for i, (weight, bias) in enumerate(self.layers):
            arrays |= {f"weight{i}": weight, f"bias{i}": bias}
        save_file({k: np.ascontiguousarray(v, np.float32) for k, v in arrays.items()}, path)

    def policy(self, env: Environment, stream: np.random.Generator) -> Policy:
        def act(observations: Array) -> Array:
            # Rounding a float64 result to float32 hides the last-bit differences between
            # BLAS builds, which the physics would blow up into different datasets.
            hidden = env.behaviour_inputs(observations).astype(np.float64)
            for weight, bias in self.layers[:-1]:
                hidden = np.tanh(hidden @ weight + bias)
            weight, bias = self.layers[-1]
            mean = hidden @ weight + bias
            actions: Array = mean + self.noise * stream.standard_normal(mean.shape)
            return actions.astype(np.float32)

        return act


def behaviour_policy(task: FamilyTask, quality: str, stream: np.random.Generator) -> Policy:
    """The policy behind a task's data of this quality, drawing its noise from `stream`."""
    if quality == "random":
        size = task.env.action_size
        return lambda seen: stream.uniform(-1.0, 1.0, (len(seen), size)).astype(np.float32)
    return GaussianBehaviour.load(task.behaviour_file(quality)).policy(task.env, stream)
