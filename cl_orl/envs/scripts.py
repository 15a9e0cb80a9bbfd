"""Meta-World's scripted experts, and the noisier behaviours that are made from them."""

from dataclasses import dataclass
from functools import cache

import numpy as np

from cl_orl.envs.base import Array
from cl_orl.envs.metaworld_package import metaworld
from cl_orl.envs.rollouts import Controller, Moment
from cl_orl.envs.sawyer import Sawyer

EXPERT_NOISE = 0.15
"""Without any, the data would not show how to recover from a small error."""
MIXED_SKILLS = (0.0, 0.25, 0.5, 0.75, 1.0)


@dataclass(frozen=True)
class Script:
    """action = skill (clip(the script's action) + noise z) + (1 - skill) (u + b) / sqrt(2)

    Here z is standard normal, and u and b are uniform between -1 and 1. The habit b stays the same
    for a whole episode, since a half-trained policy errs in one direction and not only at random.
    """

    task: str
    noise: float = EXPERT_NOISE
    skill: float = 1.0

    def __call__(self, stream: np.random.Generator) -> Controller:
        expert = metaworld().policies.ENV_POLICY_MAP[f"{self.task}-v3"]()
        habits = stream.spawn(1)[0]

        @cache
        def habit(episode: int) -> Array:
            return habits.uniform(-1.0, 1.0, Sawyer.action_size)

        def act(now: Moment) -> Array:
            # Some scripts write into the observation that they are given.
            seen = now.observations.astype(np.float64)
            scripted = np.clip([expert.get_action(row) for row in seen], -1.0, 1.0)
            noisy = scripted + self.noise * stream.standard_normal(scripted.shape)
            random = stream.uniform(-1.0, 1.0, scripted.shape)
            random = (random + list(map(habit, now.episodes))) / np.sqrt(2)
            actions: Array = self.skill * noisy + (1 - self.skill) * random
            return actions.astype(np.float32)

        return act
