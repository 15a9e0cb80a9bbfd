"""Importing this registers every family with Gymnasium, as `cl_orl/<family>-v0`."""

from typing import Any

import gymnasium
import numpy as np
from gymnasium.spaces import Box

from cl_orl.envs.base import Array
from cl_orl.envs.families import FAMILIES, FamilyTask


class FamilyEnv(gymnasium.Env[Array, Array]):
    """One episode at a time of the very task that cl-orl scores. It keeps its own time limit."""

    def __init__(self, family: str, task: int | str = 0, **parameters: Any) -> None:
        self.task = FamilyTask.parse(f"{family}:{task}", parameters).env
        self.observation_space = Box(-np.inf, np.inf, (self.task.observation_size,), np.float32)
        self.action_space = Box(-1.0, 1.0, (self.task.action_size,), np.float32)

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[Array, dict[str, Any]]:
        super().reset(seed=seed)
        self._state, self._steps = self.task.reset([self.np_random]), 0
        return self.task.observe(self._state)[0], {}

    def step(self, action: Array) -> tuple[Array, float, bool, bool, dict[str, Any]]:
        self._state, reward, ended = self.task.step(self._state, np.clip([action], -1.0, 1.0))
        self._steps += 1
        timed_out = self._steps >= self.task.horizon
        observation, solved = self.task.observe(self._state)[0], self.task.succeeded(self._state)
        info = {"success": bool(solved[0])} if self.task.scores_success else {}
        return observation, float(reward[0]), bool(ended[0]), timed_out, info


for _name, _family in FAMILIES.items():
    gymnasium.register(
        f"cl_orl/{_name}-v0",
        "cl_orl.gym:FamilyEnv",
        max_episode_steps=_family.cls.horizon,
        kwargs={"family": _name},
    )
