"""A policy's value from data alone: d3rlpy's fitted Q evaluation (Le et al., 2019).

Q(s, a) <- r + gamma (1 - terminal) Q'(s', pi(s')). The estimate is the mean of Q(s, pi(s)) over
the data's start states. A time limit is not a terminal, so the sum goes on past it.
"""

import logging
import math
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from d3rlpy import TorchMiniBatch
from d3rlpy.models import VectorEncoderFactory
from d3rlpy.ope import FQE, FQEConfig
from d3rlpy.optimizers import AdamFactory, CosineAnnealingLRFactory
from torch import Tensor

from cl_orl.algos.d3rlpy_adapter.acting import ActingAlgorithm
from cl_orl.core.batch import Batch
from cl_orl.core.policy import Policy
from cl_orl.data.transitions import Transitions
from cl_orl.errors import DivergedError, UsageError
from cl_orl.nets.layout import Layout
from cl_orl.randomness import seeded
from cl_orl.training.inputs import Scaler, fit_scaler, to_batch, to_inputs

log = logging.getLogger(__name__)

_BATCH_SIZE = 256
_UPDATES_PER_BACKUP = 20
_NEGLECTED = 1e-3
"""The share of the discounted sum that lies beyond the last backup."""


@dataclass(frozen=True)
class Estimator:
    """Fitted Q evaluation with the discount `gamma`, in so many `steps`."""

    gamma: float
    steps: int
    seed: int

    def __post_init__(self) -> None:
        if self.steps < self._backups:
            raise UsageError(
                f"With gamma {self.gamma}, FQE looks {self._backups:,} steps ahead, and needs many "
                "updates for each. Raise --fqe-steps, or lower --gamma."
            )
        if self.steps < (enough := _UPDATES_PER_BACKUP * self._backups):
            log.warning(
                "With gamma %s, estimates may fall short unless --fqe-steps is %s or more.",
                self.gamma,
                f"{enough:,}",
            )

    @property
    def _backups(self) -> int:
        """Each copy to Q' looks one step further. Too few would shrink the estimate unseen."""
        return math.ceil(math.log(_NEGLECTED) / math.log(self.gamma))

    def value(
        self, policy: Policy, layout: Layout, task: int, scaler: Scaler, data: Transitions
    ) -> float:
        """Estimate the value of a policy without history, in the data's own rewards.

        `scaler` is the policy's: Q has its own for this data.
        """

        def act(inputs: Tensor) -> Tensor:
            return policy.act(inputs, inputs.new_zeros(len(inputs)), {}, None)[0]

        rows = to_batch(data, task, fit_scaler(data.observations), layout)
        starts = np.flatnonzero(np.roll(data.ends, 1))
        # Q is fitted in units that make it about 1, whatever the size of the rewards.
        unit = float(rows.rewards.square().mean().sqrt()) / (1 - self.gamma) or 1.0
        with seeded(layout.device, self.seed, "fqe", task):
            with torch.no_grad():  # Once, and not at each update: a generative policy is slow.
                first, following = (
                    act(to_inputs(states, scaler, layout))
                    for states in (data.observations[starts], data.next_observations)
                )
            algorithm: Any = ActingAlgorithm(act, layout, task)
            fqe = FQE(algorithm, self._config(), str(layout.device))
            fqe.create_impl((layout.observation_size,), layout.action_size)
            self._fit(fqe.impl, rows, following, unit)
        assert fqe.impl is not None
        with torch.no_grad():
            value = unit * float(fqe.impl.predict_value(rows.observations[starts], first).mean())
        if not math.isfinite(value):
            raise DivergedError(f"FQE diverged on task {task}. Lower --gamma.")
        return value

    def _config(self) -> FQEConfig:
        return FQEConfig(
            gamma=self.gamma,
            learning_rate=1e-3,
            optim_factory=AdamFactory(lr_scheduler_factory=CosineAnnealingLRFactory(self.steps)),
            encoder_factory=VectorEncoderFactory([128, 128], use_layer_norm=True),
        )

    def _fit(self, impl: Any, rows: Batch, next_actions: Tensor, unit: float) -> None:
        """d3rlpy's update, with the policy's next actions given."""
        for step in range(self.steps):
            chosen = torch.randint(len(rows), (_BATCH_SIZE,), device=next_actions.device)
            batch = _minibatch(rows[chosen], next_actions[chosen], unit)
            loss = impl.compute_loss(batch, impl.compute_target(batch, batch.next_actions))
            impl.modules.optim.zero_grad()
            loss.backward()
            impl.modules.optim.step()
            if step % (self.steps // self._backups) == 0:
                impl.update_target()


def _minibatch(rows: Batch, next_actions: Tensor, unit: float) -> TorchMiniBatch:
    rewards = rows.rewards[:, None] / unit
    return TorchMiniBatch(
        observations=rows.observations,
        actions=rows.actions,
        rewards=rewards,
        next_observations=rows.next_observations,
        next_actions=next_actions,
        returns_to_go=rewards * torch.nan,
        terminals=rows.terminals[:, None],
        intervals=torch.ones_like(rewards),
        device=str(rewards.device),
    )
