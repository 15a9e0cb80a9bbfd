"""One update of a d3rlpy algorithm, with the strategy's hooks around its optimisers."""

import math
from collections.abc import Mapping
from typing import Any

import torch
from d3rlpy.torch_utility import hard_sync
from torch import Tensor

from cl_orl.algos.d3rlpy_adapter.learner import D3rlpyGroup, D3rlpyLearner
from cl_orl.core.batch import Batch
from cl_orl.core.groups import Group
from cl_orl.core.learner import Learner
from cl_orl.errors import DivergedError
from cl_orl.randomness import as_global
from cl_orl.strategies.base.hooks import Strategy, Update
from cl_orl.strategies.base.task import Task
from cl_orl.training.updater import Updater


class D3rlpyUpdater(Updater):
    """Lets the algorithm run its own update, and interrupts it before each optimiser's step.

    Its losses are plain means, which cannot weigh rows. So rehearsed rows go through a second
    pass that changes nothing, and their gradients are added.
    """

    learner: D3rlpyLearner

    def __init__(
        self, learner: Any, strategy: Strategy, task: Task, span: range | None = None
    ) -> None:
        super().__init__(learner, strategy, task, span)
        self._algorithm = self.learner.algorithm
        self._algorithm.begin_task(lambda: learner.minibatch(task.data))
        self._d3rlpy_groups = {g.name: g for g in self.groups if isinstance(g, D3rlpyGroup)}

    @staticmethod
    def restart_critics(learner: Learner[Any]) -> None:
        Updater.restart_critics(learner)
        assert isinstance(learner, D3rlpyLearner)
        modules = learner.algorithm.impl.modules
        if hasattr(modules, "targ_q_funcs"):
            hard_sync(modules.targ_q_funcs, modules.q_funcs)

    def state(self) -> dict[str, Tensor]:
        return super().state() | self._algorithm.optimiser_state()

    def restore(self, saved: Mapping[str, Tensor]) -> None:
        super().restore(saved)
        self._algorithm.restore_optimisers(saved)

    def _optimises(self, group: Group) -> bool:
        return not isinstance(group, D3rlpyGroup)

    def _apply(self, step: int, update: Update, rehearsed: Batch | None) -> list[Tensor]:
        learner, algorithm = self.learner, self._algorithm
        extra = learner.gradients(rehearsed, step) if rehearsed else {}
        stream = update.batch.streams[0][1] if update.batch.streams else None

        where = f"step {step + 1} of task {self.task.index}"

        def optimise(name: str, gradient: Tensor) -> None:
            group = self._d3rlpy_groups[name]
            if name in extra:
                gradient += extra[name]
            with as_global(stream):  # Back to the strategy's random numbers.
                with group.network.trainable() as weights:
                    if (added := self.hooks.added_loss(update, group)) is not None:
                        gradient += algorithm.gradient_of(added, name, weights)
                before = self.hooks.before_step(update, group, gradient)
                algorithm.step(name, gradient)
                self.hooks.after_step(update, group, before)
            # At once, before PyTorch's distributions refuse them with a traceback.
            if not group.network.weights.sum().isfinite():
                raise DivergedError(f"The {name} weights are not finite at {where}")

        with as_global(stream):
            losses = algorithm.update(learner.minibatch(update.batch), step, optimise)
        for name, loss in losses.items():
            if not math.isfinite(loss):
                raise DivergedError(f"The {name.replace('_', ' ')} was {loss} at {where}")
        self.other_losses |= {name.removesuffix("_loss"): x for name, x in losses.items()}
        with torch.no_grad():
            return super()._apply(step, update, rehearsed if self.optimisers else None)
