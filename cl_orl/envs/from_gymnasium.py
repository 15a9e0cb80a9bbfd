"""Any continuous-control Gymnasium environment as a task."""

import warnings
import weakref
from collections.abc import Mapping, Sequence
from contextlib import nullcontext
from pathlib import Path
from typing import Any

import gymnasium
import numpy as np
from gymnasium.spaces import Box, Dict, Tuple

from cl_orl.code.beside import importing_beside
from cl_orl.code.ownership import error_line
from cl_orl.envs.action_bounds import from_unit_range
from cl_orl.envs.base import Array, Environment
from cl_orl.envs.gymnasium_code import environment_code
from cl_orl.errors import UsageError
from cl_orl.host_randomness import HostStates

_MOST_PROBED = 1000


class _Episode:
    """One state: an instance of the environment, which steps in place."""

    def __init__(self, env: gymnasium.Env[Any, Any], observation: Any) -> None:
        self.env, self.observation, self.truncated = env, observation, False
        self.success: Any = None
        """What its last step reported, if anything."""


class GymnasiumTask(Environment):
    """Actions are scaled from [-1, 1] to its bounds, and dictionary observations are joined."""

    thread_safe = False  # It may keep state in globals.

    def __init__(
        self,
        name: str,
        kwargs: Mapping[str, Any],
        horizon: int | None = None,
        folder: Path | None = None,
    ) -> None:
        """The module of a name such as `module:Env-v0` may lie in `folder`."""
        self.robot, self.kwargs = name, dict(kwargs)
        if horizon is not None:
            self.kwargs["max_episode_steps"] = horizon
        with importing_beside(folder) if folder and ":" in name else nullcontext():
            first = self._make()
            self.code = environment_code(name, first)
        self._idle, self.metadata = [first], first.metadata
        actions = first.action_space
        if not (
            isinstance(actions, Box) and actions.low.dtype.kind == "f" and actions.is_bounded()
        ):
            raise UsageError(
                f"{name} takes {actions}, and cl-orl needs bounded, continuous actions."
            )
        if not _is_vector(first.observation_space):
            raise UsageError(f"{name} gives {first.observation_space}, and cl-orl needs vectors.")
        if first.spec is None or first.spec.max_episode_steps is None:
            raise UsageError(f"{name} has no time limit. Give its task a `horizon`.")
        self.horizon = first.spec.max_episode_steps
        self.observation_size = gymnasium.spaces.flatdim(first.observation_space)
        self.action_size, self._actions = actions.low.size, actions
        self.action_bounds = (actions.low.ravel().tolist(), actions.high.ravel().tolist())
        try:
            self.step(self.reset([np.random.default_rng(0)]), np.zeros((1, self.action_size)))
        except Exception as error:
            raise UsageError(
                f"{name} fails its first step with {self.kwargs}{error_line(error)}: {error}"
            ) from error

    def _make(self) -> gymnasium.Env[Any, Any]:
        try:
            with warnings.catch_warnings():
                warnings.simplefilter("ignore", DeprecationWarning)  # Old data needs old versions.
                warnings.filterwarnings("ignore", ".*Overriding environment")  # It was edited.
                return gymnasium.make(self.robot, disable_env_checker=True, **self.kwargs)
        except Exception as error:  # An environment's constructor may raise anything.
            reason = str(error).partition(" was raised from")[0].rstrip(". ")
            raise UsageError(
                f"Cannot make the environment {self.robot}{error_line(error)}: {reason}."
            ) from error

    def _start(self, seed: int) -> _Episode:
        env = self._idle.pop() if self._idle else self._make()
        episode = _Episode(env, env.reset(seed=seed)[0])
        weakref.finalize(episode, self._idle.append, env)
        return episode

    def reset(self, streams: Sequence[np.random.Generator]) -> Array:
        return np.array([self._start(int(stream.integers(2**31))) for stream in streams], object)

    def observe(self, states: Array) -> Array:
        return np.array([_flat(episode.observation) for episode in states], np.float32)

    def step(self, states: Array, actions: Array) -> tuple[Array, Array, Array]:
        space = self._actions
        shaped = actions.reshape(-1, *space.shape)
        scaled = from_unit_range(shaped, space.low, space.high).astype(space.dtype)
        rewards, ended = np.zeros(len(states)), np.zeros(len(states), bool)
        for row, episode in enumerate(states):
            episode.observation, rewards[row], over, cut, info = episode.env.step(scaled[row])
            episode.success = info.get("success", info.get("is_success"))
            episode.truncated, ended[row] = cut and not over, over or cut
        return states, rewards, ended

    def truncated(self, states: Array) -> Array:
        return np.array([episode.truncated for episode in states], bool)

    def succeeded(self, states: Array) -> Array:
        return np.array([self.scores_success and bool(x.success) for x in states], bool)

    def reports_success(self) -> bool:
        """Whether an episode of no actions reports `success` or `is_success` at any step."""
        with HostStates().left_for(seed=0):
            states = self.reset([np.random.default_rng(0)])
            for _ in range(min(self.horizon, _MOST_PROBED)):
                _, _, ended = self.step(states, np.zeros((1, self.action_size)))
                if ended[0] or states[0].success is not None:
                    break
        return states[0].success is not None

    def restore(self, observations: Array) -> Array | None:
        """Works for Pendulum, and for MuJoCo robots that observe `qpos`, then `qvel`."""
        states = np.array([self._start(0) for _ in observations], object)
        for episode, observation in zip(states, observations.astype(np.float64), strict=True):
            if not _set_state(episode.env.unwrapped, observation):
                return None
        return states


def _set_state(env: Any, observation: Array) -> bool:
    if type(env).__name__ == "PendulumEnv":
        env.state = np.array([np.arctan2(observation[1], observation[0]), observation[2]])
        return True
    if not all(hasattr(env, name) for name in ("set_state", "model", "_get_obs")):
        return False
    nq, nv = env.model.nq, env.model.nv
    for hidden in range(3):
        state = np.concatenate([np.zeros(hidden), observation])[: nq + nv]
        if len(state) == nq + nv:
            env.set_state(state[:nq], state[nq:])
            if np.allclose(_flat(env._get_obs())[: nq + nv - hidden], state[hidden:], atol=1e-5):
                return True
    return False


def _is_vector(space: Any) -> bool:
    if isinstance(space, Dict | Tuple):
        return all(map(_is_vector, space.values() if isinstance(space, Dict) else space))
    return isinstance(space, Box) and len(space.shape) <= 1


def _flat(observation: Any) -> Array:
    if isinstance(observation, Mapping):
        observation = tuple(observation[key] for key in sorted(observation))
    if isinstance(observation, tuple):
        return np.concatenate([_flat(part) for part in observation])
    return np.ravel(observation)
