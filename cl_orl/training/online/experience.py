"""The steps that an agent has taken in one task's simulator."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from torch import Tensor

from cl_orl.data.transitions import COLUMNS, Transitions, episode_ids
from cl_orl.envs.base import Array
from cl_orl.envs.rollouts import Step


class Experience:
    """The steps taken in one task, in its raw units and in the order in which they were taken.

    Several episodes run side by side, so their rows alternate.

    Args:
        capacity: The number of steps that it will have in the end.
        sizes: Those of an observation and of an action.

    Attributes:
        running: The number of the episode that each of the environments is in.
    """

    def __init__(self, capacity: int, sizes: tuple[int, int]) -> None:
        observations, actions = ((capacity, size) for size in sizes)
        self.count, self.running = 0, np.zeros(0, np.int64)
        self._room = Step(
            episodes=np.empty(capacity, np.int64),
            observations=np.empty(observations, np.float32),
            actions=np.empty(actions, np.float32),
            rewards=np.empty(capacity, np.float32),
            next_observations=np.empty(observations, np.float32),
            terminals=np.empty(capacity, bool),
        )

    def add(self, step: Step) -> None:
        start, self.count = self.count, self.count + len(step.rewards)
        for column, rows in zip(self._room, step, strict=True):
            column[start : self.count] = rows

    def rows(self, which: slice | Array = slice(None)) -> Transitions:
        """These of its rows, in the order given. Their `episode_ids` are the episodes' numbers."""
        episodes, *columns = (column[: self.count][which] for column in self._room)
        observations, actions, rewards, successors, terminals = columns
        return Transitions(observations, actions, rewards, successors, terminals, episodes)

    def of_episode(self, number: int) -> Transitions:
        return self.rows(self._room.episodes[: self.count] == number)

    def by_episode(self, count: int | None = None) -> Transitions:
        """Its first `count` rows, or all, as a dataset: one episode after another."""
        own = self.rows(np.argsort(self.rows(slice(count)).episode_ids, kind="stable"))
        return replace(own, episode_ids=episode_ids(own.ends))

    def after(self, data: Transitions) -> Transitions:
        """A dataset of `data`'s rows and then its own."""
        own = self.by_episode()
        columns: dict[str, Any] = {
            x: np.concatenate([getattr(data, x), getattr(own, x)]) for x in COLUMNS[:-1]
        }
        ends = np.concatenate([data.ends, own.ends])
        return replace(own, **columns, episode_ids=episode_ids(ends))

    def state(self) -> dict[str, Tensor]:
        """What a checkpoint stores of it."""
        columns = {name: x[: self.count] for name, x in self._room._asdict().items()}
        return {k: torch.from_numpy(x) for k, x in (columns | {"running": self.running}).items()}

    def restore(self, saved: Mapping[str, Tensor]) -> None:
        self.count, self.running = 0, saved["running"].numpy().copy()
        self.add(Step(*(saved[name].numpy() for name in Step._fields)))
