"""A task's policy behind d3rlpy's interface, for learners that d3rlpy has no class for."""

import json
from dataclasses import dataclass, replace
from typing import Any

import torch
from d3rlpy.algos import QLearningAlgoBase, QLearningAlgoImplBase
from d3rlpy.base import DeviceArg, LearnableConfig, register_learnable
from d3rlpy.constants import ActionSpace
from d3rlpy.preprocessing import ActionScaler, ObservationScaler
from d3rlpy.torch_utility import Modules
from d3rlpy.types import NDArray, Shape
from torch import Tensor, nn
from torch.nn.functional import pad

from cl_orl.algos.common.critics import q_values
from cl_orl.algos.d3rlpy_adapter.class_names import class_named, stored_name
from cl_orl.core.batch import Batch
from cl_orl.core.learner import Learner
from cl_orl.errors import unknown_name
from cl_orl.nets.layout import Layout
from cl_orl.nets.network import Network


@dataclass
class PolicyConfig(LearnableConfig):
    """What a `.d3` file records, beside the weights, to rebuild a `WrappedPolicy`.

    Args:
        learner_class: The name of the learner's class, as `stored_name` gives it.
        config_class: The name of its config's class.
        settings: The learner's config, as JSON.
        layout: The sizes and heads of its networks, as JSON.
        task: The task on which the policy acts.
    """

    learner_class: str = ""
    config_class: str = ""
    settings: str = ""
    layout: str = ""
    task: int = 0

    def create(self, device: DeviceArg = False, enable_ddp: bool = False) -> "WrappedPolicy":
        return WrappedPolicy(self, device, enable_ddp)

    @staticmethod
    def get_type() -> str:
        return "cl_orl_policy"


@dataclass(frozen=True)
class _Weights(Modules):
    vectors: nn.Module


class _PolicyImpl(QLearningAlgoImplBase):
    """The part of a d3rlpy algorithm that works on tensors. It pads them for the learner."""

    def __init__(self, learner: Learner[Any], task: int) -> None:
        self._learner, self._task = learner, task
        vectors = nn.Module()
        for name, network in learner.networks.items():
            vectors.register_buffer(name.replace(".", "/"), network.weights)  # It takes no dots.
        observations, actions = learner.layout.size_of(task)
        super().__init__((observations,), actions, _Weights(vectors), str(learner.layout.device))

    def _padded(self, observations: Any) -> Tensor:
        missing = (
            self._learner.layout.observation_size - self._learner.layout.size_of(self._task)[0]
        )
        return pad(observations, (0, missing))

    def _padded_actions(self, actions: Tensor) -> Tensor:
        return pad(actions, (0, self._learner.layout.action_size - self.action_size))

    def inner_predict_best_action(self, x: Any) -> Tensor:
        return self._learner.act(self._padded(x), self._task)[:, : self.action_size]

    def inner_sample_action(self, x: Any) -> Tensor:
        return self.inner_predict_best_action(x)

    def inner_predict_value(self, x: Any, action: Tensor) -> Tensor:
        critic = self._learner.networks.get("critic")
        if not isinstance(critic, Network):
            raise NotImplementedError("This policy has no Q-function.")
        return q_values(critic, self._padded(x), self._padded_actions(action), self._task).mean(0)

    def log_likelihood(self, x: Tensor, action: Tensor, estimator: str, steps: int) -> Tensor:
        learner: Any = self._learner
        if not hasattr(learner, "log_likelihood"):
            raise NotImplementedError("Only a generative policy has a likelihood.")
        rows = Batch.of_states(self._padded(x), self._task, None)
        rows = replace(rows, actions=self._padded_actions(action))
        densities: Tensor = learner.in_pieces(
            lambda piece: learner.log_likelihood(piece, estimator, steps), rows, 1
        )
        return densities

    def inner_update(self, batch: Any, grad_step: int) -> dict[str, float]:
        raise NotImplementedError("This policy only acts. Train it with `cl_orl.run`.")


class WrappedPolicy(QLearningAlgoBase[_PolicyImpl, PolicyConfig]):
    """One task's policy, as a d3rlpy algorithm that acts but cannot be trained.

    It has d3rlpy's `predict`, `predict_value`, `save` and `save_policy`, on raw observations.
    """

    def inner_create_impl(self, observation_shape: Shape, action_size: int) -> None:
        config = self._config
        settings = class_named(config.config_class).deserialize(config.settings)
        layout = Layout(**json.loads(config.layout), device=torch.device(self._device))
        self.act_with(class_named(config.learner_class)(settings, layout))

    def act_with(self, learner: Learner[Any]) -> None:
        """Take the actions and values from this learner's networks."""
        self._impl = _PolicyImpl(learner, self._config.task)

    def log_likelihood(
        self, observations: Any, actions: Any, estimator: str = "exact", steps: int = 100
    ) -> NDArray:
        """Compute log p(a | s) of raw rows under a generative policy's flow.

        Args:
            observations: [rows, size], in the task's own units.
            actions: [rows, size], likewise.
            estimator: `exact`, or `hutchinson`, which is noisy and cheaper.
            steps: The number of steps in which the flow is integrated.
        """
        if estimator not in ("exact", "hutchinson"):
            raise unknown_name("estimator", estimator, ("exact", "hutchinson"))
        assert self._impl is not None
        states, taken = (
            torch.as_tensor(x, dtype=torch.float32, device=self._device)
            for x in (observations, actions)
        )
        log_stretch = 0.0
        if self.observation_scaler:
            states = self.observation_scaler.transform(states)
        if scaler := self.action_scaler:  # It is linear, so a density changes by a constant.
            widths = scaler.reverse_transform(taken[:1] + 1) - scaler.reverse_transform(taken[:1])
            taken, log_stretch = scaler.transform(taken), float(widths.log().sum())
        densities = self._impl.log_likelihood(states, taken, estimator, steps) - log_stretch
        return densities.cpu().numpy()

    def get_action_type(self) -> ActionSpace:
        return ActionSpace.CONTINUOUS


register_learnable(PolicyConfig)


def wrapped(
    learner: Learner[Any],
    task: int,
    scaler: ObservationScaler | None,
    action_scaler: ActionScaler | None,
) -> WrappedPolicy:
    """A frozen copy of the learner that acts on one task, behind d3rlpy's interface."""
    config = PolicyConfig(
        gamma=learner.config.gamma,
        observation_scaler=scaler,
        action_scaler=action_scaler,
        learner_class=stored_name(type(learner)),
        config_class=stored_name(type(learner.config)),
        settings=learner.config.serialize(),
        layout=json.dumps(learner.layout.portable()),
        task=task,
    )
    policy = config.create(str(learner.layout.device))
    policy.act_with(learner.copy())
    return policy
