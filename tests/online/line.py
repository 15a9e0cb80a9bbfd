import os

import gymnasium
import numpy as np


class Line(gymnasium.Env):
    """A point that is paid for standing at 1. Past 2 it falls off."""

    observation_space = gymnasium.spaces.Box(-np.inf, np.inf, (1,))
    action_space = gymnasium.spaces.Box(-0.5, 0.5, (1,))

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.place = self.np_random.uniform(-1, 1, 1)
        return self.place, {}

    def step(self, action):
        self.place = self.place + action + float(os.environ.get("LINE_DRIFT", 0))
        return self.place, 1 - abs(self.place[0] - 1), bool(self.place[0] > 2), False, {}


gymnasium.register("Line-v0", Line, max_episode_steps=12)
