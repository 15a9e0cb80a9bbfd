"""A run's interaction with each task of its sequence."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import nullcontext
from dataclasses import dataclass

import numpy as np
from torch import Tensor

from cl_orl.data.transitions import Transitions
from cl_orl.envs.base import Array
from cl_orl.nets.layout import Layout
from cl_orl.randomness import derive_seed, seeded
from cl_orl.tasks.sequence import SequenceTask
from cl_orl.training.online.experience import Experience
from cl_orl.training.online.interaction import Interaction


@dataclass(frozen=True)
class Online:
    """How much and how an agent interacts with each task. `TrainingSettings` explains the rest."""

    steps: int
    """Steps of interaction, each of which brings one more update."""
    envs: int
    share: float
    noise: float | None
    random_steps: int


class Simulators:
    """Takes steps in a sequence's simulators, and keeps each task's `Experience` until told not to.

    No strategy is ever given it.
    """

    def __init__(self, sequence: Sequence[SequenceTask], online: Online, layout: Layout) -> None:
        self.online, self._sequence, self._layout = online, sequence, layout
        self._experience: dict[int, Experience] = {}
        self._running: dict[int, Interaction] = {}

    def experience(self, index: int) -> Experience:
        """The record of a task's interaction, which starts empty."""
        if index not in self._experience:
            self._experience[index] = Experience(self.online.steps, self._sequence[index].sizes)
        return self._experience[index]

    def has_experience(self, index: int) -> bool:
        return index in self._experience

    def forget(self, index: int) -> None:
        del self._experience[index]

    def step(self, index: int, act: Callable[[Array], Array], until: int | None = None) -> None:
        """Take one step in each of a task's episodes, but no more than make `until` in all."""
        experience, env = self.experience(index), self._sequence[index].env
        assert env is not None
        count = min(self.online.envs, (until or self.online.steps) - experience.count)
        # An environment that draws on the global generators must not disturb the strategy.
        path = (self._layout.seed, "interaction", index)
        device = self._layout.device
        with nullcontext() if env.thread_safe else seeded(device, *path, experience.count):
            if index not in self._running:
                width = self.online.envs
                self._running = {index: Interaction(env, experience, derive_seed(*path), width)}
            self._running[index].step(act, count)

    def random_steps(self, index: int) -> Transitions:
        """The steps with which a task that has no data begins. They are taken when first needed."""
        experience, online = self.experience(index), self.online
        wanted = min(online.random_steps, online.steps)
        stream = np.random.default_rng(derive_seed(self._layout.seed, "random steps", index))
        size = self._sequence[index].sizes[1]

        def act(observations: Array) -> Array:
            return stream.uniform(-1.0, 1.0, (len(observations), size)).astype(np.float32)

        while experience.count < wanted:
            self.step(index, act, until=wanted)
        return experience.by_episode(wanted)

    def state(self) -> dict[str, Tensor]:
        """What a checkpoint stores of the interaction so far, which no dataset could give again."""
        return {
            f"experience.{index}.{name}": tensor
            for index, experience in self._experience.items()
            for name, tensor in experience.state().items()
        }

    def restore(self, saved: Mapping[str, Tensor]) -> None:
        self._experience, self._running = {}, {}
        for index in range(len(self._sequence)):
            prefix = f"experience.{index}."
            if own := {k.removeprefix(prefix): x for k, x in saved.items() if k.startswith(prefix)}:
                self.experience(index).restore(own)
