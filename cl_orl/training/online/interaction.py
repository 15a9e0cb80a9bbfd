"""A batch of episodes that run side by side, and start again as they end."""

import logging
from collections.abc import Callable

import numpy as np

from cl_orl.envs.base import Array, Environment
from cl_orl.envs.rollouts import Step
from cl_orl.errors import DivergedError
from cl_orl.training.online.experience import Experience

log = logging.getLogger(__name__)


class Interaction:
    """Steps several episodes of one simulator at once, and records them in an `Experience`.

    No simulator's state is ever stored. The episodes that the experience has left unfinished are
    played again from their starts, with their recorded actions.

    Args:
        seed: With an episode's number, it decides that episode's start.
        width: How many episodes run side by side.
    """

    def __init__(self, env: Environment, experience: Experience, seed: int, width: int) -> None:
        self._env, self._experience, self._seed = env, experience, seed
        if len(experience.running) == 0:
            experience.running = np.arange(width)
        self._states, self._ages = self._starts(experience.running), np.zeros(width, int)
        if lost := [place for place in range(width) if not self._catch_up(place)]:
            log.warning(
                "%s does not repeat its steps, so the episodes that were running end where the "
                "run was stopped.",
                env.robot,
            )
            self._restart(np.array(lost))

    def step(self, act: Callable[[Array], Array], count: int) -> None:
        """Take a step in each of the first `count` episodes, with `act(observations)`."""
        env, states = self._env, self._states[:count]
        observations = env.observe(states)
        actions = act(observations).clip(-1.0, 1.0)
        if not np.isfinite(actions).all():
            raise DivergedError("The policy gave an action that is not finite")
        states, rewards, ended = env.step(states, actions)
        successors, terminals = env.observe(states), ended & ~env.truncated(states)
        if not (np.isfinite(successors).all() and np.isfinite(rewards).all()):
            raise DivergedError("A simulator gave a state or a reward that is not finite")
        episodes = self._experience.running[:count]
        self._experience.add(Step(episodes, observations, actions, rewards, successors, terminals))
        self._states[:count] = states
        self._ages[:count] += 1
        if len(over := np.flatnonzero(ended | (self._ages[:count] == env.horizon))):
            self._restart(over)

    def _starts(self, episodes: Array) -> Array:
        return self._env.reset([np.random.default_rng([self._seed, x]) for x in episodes])

    def _restart(self, places: Array) -> None:
        running = self._experience.running
        running[places] = running.max() + 1 + np.arange(len(places))
        self._states[places], self._ages[places] = self._starts(running[places]), 0

    def _catch_up(self, place: int) -> bool:
        """Repeat a running episode's recorded steps. Return whether they went as they did."""
        past = self._experience.of_episode(self._experience.running[place])
        state = self._states[place : place + 1]
        for action, successor in zip(past.actions, past.next_observations, strict=True):
            state, _, ended = self._env.step(state, action[None])
            if ended[0] or not np.array_equal(self._env.observe(state)[0], successor):
                return False
        self._states[place : place + 1], self._ages[place] = state, len(past)
        return True
