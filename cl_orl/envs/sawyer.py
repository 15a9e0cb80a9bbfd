"""Meta-World's fifty tasks for a Sawyer arm (Yu et al., 2020), in Farama's own environments."""

import copy
import threading
from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import Annotated, Any

import mujoco
import numpy as np
from pydantic import Field

from cl_orl.envs.base import Array, BuiltIn
from cl_orl.envs.metaworld_package import metaworld
from cl_orl.envs.physics import Physics

_BEST_REWARD = 10.0
_WHOLE_STATE = mujoco.mjtState.mjSTATE_INTEGRATION


@dataclass(frozen=True)
class _Episode:
    """One state: all that differs between two episodes of a task. It can be pickled."""

    physics: Array
    bodies: Array
    sites: Array
    attributes: dict[str, Any]
    """Those of the package's environment that this episode has set."""
    observation: Array
    has_succeeded: bool

    def put_into(self, model: mujoco.MjModel, data: mujoco.MjData) -> None:
        model.body_pos[:], model.site_pos[:] = self.bodies, self.sites
        mujoco.mj_setState(model, data, self.physics, _WHOLE_STATE)


class Sawyer(BuiltIn):
    """reward = r / 10 - 1, plus the horizon at success, which ends the episode

    Meta-World's own r lies between 0 and 10, and would pay more for hovering near the goal than
    for reaching it. With this reward every success earns more than any failure.
    """

    observation_size, action_size, horizon = 39, 4, 200
    robot = "Meta-World's Sawyer"
    scores_success = holds_gil = True
    seconds_per_step = 0.0125

    def __init__(self, name: str, horizon: Annotated[int, Field(ge=1, le=500)] = 200) -> None:
        metaworld()  # If it is missing, that shows before any other work.
        self.name, self.horizon, self._physics = name, horizon, Physics()

    def change(self, physics: Physics) -> None:
        self._physics = physics

    def reset(self, streams: Sequence[np.random.Generator]) -> Array:
        instance = _thread.instance(self.name, self._physics)
        return np.array([instance.start(int(stream.integers(2**63))) for stream in streams])

    def observe(self, states: Array) -> Array:
        return np.array([episode.observation for episode in states], np.float32)

    def step(self, states: Array, actions: Array) -> tuple[Array, Array, Array]:
        steps = map(_thread.instance(self.name, self._physics).step, states, actions)
        after, own_rewards = map(np.array, zip(*steps, strict=True))
        solved = self.succeeded(after)
        return after, own_rewards / _BEST_REWARD - 1 + self.horizon * solved, solved

    def succeeded(self, states: Array) -> Array:
        return np.array([episode.has_succeeded for episode in states], bool)

    def copy_of_model(self) -> mujoco.MjModel:
        return copy.copy(_thread.instance(self.name, self._physics).env.model)


class _Instance:
    """One of the package's environments, into which episodes are loaded in turn.

    Each takes some 40 MB and a tenth of a second to make, so an episode cannot have its own.
    """

    def __init__(self, name: str, physics: Physics) -> None:
        env = self.env = metaworld().env_dict.ALL_V3_ENVIRONMENTS[f"{name}-v3"]()
        physics.apply_to(env.model)
        # By default it repeats one layout, draws on NumPy's global generator and hides the goal.
        env._freeze_rand_vec, env.seeded_rand_vec = False, True
        env._set_task_called, env._partially_observable = True, False
        del env.sawyer_observation_space
        # This takes a fifth of a step. No reward depends on it, and only one task's success.
        if name != "stick-push":
            env.touching_object = lambda geom: False
        env.seed(0)
        env.reset()
        self._size = mujoco.mj_stateSize(env.model, _WHOLE_STATE)
        self._usual = dict(vars(env), sawyer_observation_space=env.sawyer_observation_space)
        arrays = {key: x for key, x in self._usual.items() if _is_own_array(x)}
        self._first = self._saved(arrays, np.empty(0), False)

    def start(self, seed: int) -> _Episode:
        env = self.load(self._first)
        # A reset may write into these, which other episodes share.
        vars(env).update({key: x.copy() for key, x in self._first.attributes.items()})
        env.seed(seed)
        observation, _ = env.reset()
        return self._saved(self._changed(by_value=True), observation, False)

    def step(self, episode: _Episode, action: Array) -> tuple[_Episode, float]:
        observation, reward, _, _, info = self.load(episode).step(action)
        attributes = episode.attributes | self._changed()
        return self._saved(attributes, observation, bool(info["success"])), float(reward)

    def load(self, episode: _Episode) -> Any:
        env = self.env
        env.__dict__ = self._usual | episode.attributes
        episode.put_into(env.model, env.data)
        return env

    def _changed(self, *, by_value: bool = False) -> dict[str, Any]:
        """The numbers and arrays that differ from the usual ones. Views of MuJoCo's follow it."""
        usual = self._usual
        return {
            key: x
            for key, x in vars(self.env).items()
            if x is not usual.get(key)
            and (isinstance(x, int | float | np.generic) or _is_own_array(x))
            and not (by_value and np.array_equal(x, usual.get(key, ())))
        }

    def _saved(self, attributes: dict[str, Any], observation: Array, solved: bool) -> _Episode:
        model, physics = self.env.model, np.empty(self._size)
        mujoco.mj_getState(model, self.env.data, physics, _WHOLE_STATE)
        places = model.body_pos.copy(), model.site_pos.copy()
        return _Episode(physics, *places, attributes, observation, solved)


class _Workspace(threading.local):
    """A thread's instances of its last two tasks."""

    def __init__(self) -> None:
        self.instance = lru_cache(maxsize=2)(_Instance)


_thread = _Workspace()


def _is_own_array(value: Any) -> bool:
    """Whether it is an array in memory that NumPy allocated, and not a view of MuJoCo's."""
    while isinstance(value, np.ndarray) and value.base is not None:
        value = value.base
    return isinstance(value, np.ndarray)
