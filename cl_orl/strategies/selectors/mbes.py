"""Model-based experience selection: Gai et al., "OER: Offline Experience Replay", 2023."""

from dataclasses import replace
from typing import Any, Literal

import torch
from pydantic import NonNegativeFloat, PositiveInt
from torch import Tensor

from cl_orl.algos.dynamics.ensemble import Ensemble
from cl_orl.core.batch import Batch
from cl_orl.core.episodes import episode_starts
from cl_orl.core.learner import Learner
from cl_orl.core.optimiser import descend
from cl_orl.strategies.base.task import Task
from cl_orl.strategies.selectors.modelled import Modelled
from cl_orl.strategies.selectors.values import critic_of, implied_rewards
from cl_orl.strategies.selectors.walks import VISITS, Walks

_BATCH = 128


class MBES(Modelled):
    """Keeps the real rows that the learned policy would plausibly visit: see `Walks`.

    A pass walks from the starts of as many episodes as would fill the budget. Random rows make
    up whatever the passes leave.
    """

    exploration: Literal["none", "noise", "retrain_actor", "retrain_model"] = "noise"
    """What makes later passes go elsewhere. Retraining changes only throw-away copies."""
    neighbours: PositiveInt = 64
    """How many nearby rows a walk chooses among at each step."""
    passes: PositiveInt = 100
    """The most passes that it makes."""
    model_noise: NonNegativeFloat = 0.03
    """With `noise`, the size of the noise on actions, multiplied by max(1, pass / 10)."""
    orl_alpha: NonNegativeFloat = 1.0
    """With `retrain_actor`, what each visit to a row takes off its reward."""
    retrain_steps: PositiveInt = 10
    """The updates between two passes."""

    def check_learner(self, learner: Learner[Any]) -> None:
        super().check_learner(learner)
        if self.exploration == "retrain_actor":
            critic_of(learner, "select.exploration=retrain_actor")

    def select(self, task: Task, learner: Learner[Any], budget: int) -> Tensor:
        (model, world), policy = self.fitted(task), learner.copy()
        walks = Walks(task, model, world, self.neighbours)
        episodes = len(task.episodes.unique_consecutive())
        at_once, length = -(-budget * episodes // len(task.data)), len(task.data) / episodes
        for number in range(self.passes):
            noise = self.model_noise * max(1, number / 10) if self.exploration == "noise" else 0.0
            walks.start(episode_starts(task.episodes, at_once), noise)
            walked = walks.finish(policy) if self.exploration.startswith("retrain") else None
            # Which of two walks reaches a row first hardly matters. So the next pass joins this
            # one as soon as a whole episode more from each walk would not fill the budget.
            while walks.under_way and walks.count + walks.under_way * length >= budget:
                walks.step(policy)
            if walks.count >= budget:
                break
            if walked and self.exploration == "retrain_actor":
                self._retrain_actor(policy, task.data, walked)
            elif walked:
                real = world.raw_rows(task.data.subset(_BATCH * self.retrain_steps))
                self._retrain_model(model, real, world.raw_rows(walked))
                walks.forget_predictions()
        while walks.under_way:
            walks.step(policy)
        shuffled = torch.randperm(len(task.data), device=walks.stored.device)
        return shuffled[walks.stored[shuffled].argsort(descending=True, stable=True)[:budget]]

    def _retrain_actor(self, policy: Learner[Any], real: Batch, walked: Batch) -> None:
        """The learner's own updates, with rewards that make the walks' rows less attractive."""
        rewards = implied_rewards(policy, walked, walked.actions)
        walked = replace(walked, rewards=rewards - self.orl_alpha * walked.labels[VISITS])
        descend(
            [group for group in policy.groups() if group.role in ("critic", "policy")],
            lambda: Batch.concatenate([real.sample(_BATCH), walked.sample(_BATCH)]),
            self.retrain_steps,
        )

    def _retrain_model(self, model: Ensemble, real: Batch, walked: Batch) -> None:
        """The loss on real rows minus that on the walks', so the model grows unsure of those."""
        descend(
            [replace(model.network.group(), loss=lambda rows: model.member_losses(rows).sum(0))],
            lambda: real.sample(_BATCH).extended(walked.sample(_BATCH).weighted(-1.0)),
            self.retrain_steps,
        )
