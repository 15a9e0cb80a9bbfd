"""SAC on real and imagined rows: the base of MOPO and COMBO."""

from typing import TypeVar

import torch
from torch import Tensor

from cl_orl.algos.common.soft_actor_critic import QUICK, SoftActorCritic
from cl_orl.algos.dynamics.config import ModelBasedConfig
from cl_orl.algos.dynamics.ensemble import Ensemble, bootstrap, holdout_split, single_task
from cl_orl.algos.dynamics.network import COPIES, DynamicsNetwork
from cl_orl.algos.dynamics.rollouts import IMAGINED, RolloutSampler
from cl_orl.algos.dynamics.world import World
from cl_orl.core.batch import Batch
from cl_orl.core.groups import Group
from cl_orl.core.sampler import ModelSource, Sampler
from cl_orl.errors import UsageError

QUICK_ROLLOUTS = QUICK | {
    "algo.rollout_batch_size": 5_000,
    "algo.rollout_interval": 500,
    "algo.dynamics.max_epochs": 20,
    "algo.carried_model_steps": 4_000,
}
"""What the `quick` presets of the model-based learners share."""


Config = TypeVar("Config", bound=ModelBasedConfig)


class ModelBased(SoftActorCritic[Config]):
    """The base of learners that train SAC on real rows and on a dynamics model's rollouts.

    Each task has a model of its own, fitted before its updates. With `replay_model`, one model is
    instead carried through the tasks as the group `dynamics`, on which the strategy acts.
    """

    capturable = True
    unused = ()
    policy_phase = "policy"
    decays_actor_rate = True
    penalises_rewards = False
    """Whether `imagined_rewards` takes something off, which is then logged."""

    def build(self) -> None:
        super().build()
        if self.layout.replay_model:
            if not self._imagines:
                raise UsageError(
                    "With algo.real_ratio=1 there is no model for replay_model to carry."
                )
            self.dynamics = DynamicsNetwork(self.config.dynamics, self.layout)

    @property
    def _imagines(self) -> bool:
        return self.config.real_rows < self.config.batch_size

    def is_real(self, batch: Batch) -> Tensor | float:
        return 1 - batch.extras.get(IMAGINED, 0.0)

    def rollout_actions(self, rows: Batch) -> Tensor:
        """The actions that a rollout takes in these states: by default, the policy's samples."""
        return self.sample(self.gaussian(rows.observations, rows.task), rows).actions.squeeze(1)

    def imagined_rewards(
        self, rewards: Tensor, model: Ensemble, observations: Tensor, actions: Tensor
    ) -> Tensor:
        """The rewards to store, given those that the model sampled. The observations are raw."""
        return rewards

    @property
    def model_updates(self) -> int:
        return self.config.carried_model_steps if self.layout.replay_model else 0

    def phases(self, steps: int) -> dict[str, range]:
        # A preflight check is shorter than the model's updates, and must still reach the policy.
        first = self.model_updates if steps > self.model_updates else steps // 2
        return {"dynamics": range(first), "policy": range(first, steps)}

    def extras(self, data: Batch, episodes: Tensor) -> dict[str, Tensor]:
        """How often each member's resample has each row. A held-out row is in none."""
        if not self.layout.replay_model:
            return {}
        training, _ = holdout_split(len(data), self.layout.seed)
        resamples = bootstrap(training, self.dynamics.members, self.layout.seed)
        copies = torch.stack([rows.bincount(minlength=len(data)) for rows in resamples], dim=1)
        return {COPIES: copies.to(self.layout.device, torch.uint8)}

    def groups(self) -> list[Group]:
        if not self.layout.replay_model:
            return super().groups()
        return [self.dynamics.group("dynamics"), *super().groups()]

    def sampler(self, data: Batch, steps: int, world: ModelSource) -> Sampler:
        if not self._imagines:
            return super().sampler(data, steps, world)
        assert isinstance(world, World)

        def fitted() -> Ensemble:
            if not self.layout.replay_model:
                return world.fit(self.config.dynamics)
            return self.carried_model(data[holdout_split(len(data), self.layout.seed)[1]], world)

        return RolloutSampler(self, data, world, self.phases(steps)["policy"], fitted)

    def carried_model(self, held_out: Batch, world: World) -> Ensemble:
        """The carried model as one task's `Ensemble`. That task's `held_out` rows pick elites."""
        task, size = held_out.task, self.layout.observation_size
        assert isinstance(task, int)
        model = Ensemble(self.config.dynamics, single_task(self.layout, task), world.termination)
        for member in range(self.dynamics.members):
            own, carried = (
                model.network.task_tensors(0, member),
                self.dynamics.task_tensors(task, member),
            )
            for tensor, value in zip(own, carried, strict=True):
                tensor.copy_(value)
        model.network.constants(0).copy_(self.dynamics.constants(task))
        # It learned from normalised rows, as every other network does.
        model.centre[:size], model.scale[:size], model.unit[:size] = (
            world.mean,
            world.std,
            world.std,
        )
        model.choose_elites(world.raw_rows(held_out))
        return model
