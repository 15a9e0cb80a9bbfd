"""Turning one task's networks into the d3rlpy algorithm that acts as they do."""

from abc import abstractmethod
from dataclasses import fields, replace
from typing import Any, ClassVar

import torch
from d3rlpy.algos import QLearningAlgoBase
from d3rlpy.base import LearnableConfig
from d3rlpy.preprocessing import ActionScaler, ObservationScaler
from torch import Tensor, nn

from cl_orl.nets.layout import Layout
from cl_orl.nets.network import Network
from cl_orl.randomness import seeded


class HasD3rlpyForm:
    """A mixin for a learner that d3rlpy has an algorithm for, so that it exports as a `.d3`."""

    config: Any
    layout: Layout
    capturable: ClassVar[bool] = True

    @abstractmethod
    def d3rlpy_modules(self, modules: Any) -> list[tuple[Network, list[nn.Module]]]:
        """Pair each network with its members' modules, from the d3rlpy algorithm's `modules`."""

    def d3rlpy_config(self) -> LearnableConfig:
        """The config of the d3rlpy algorithm: the learner's own, without what a subclass adds."""
        cls = next(base for base in type(self.config).__mro__ if "create" in vars(base))
        values = {field.name: getattr(self.config, field.name) for field in fields(cls)}
        config: LearnableConfig = cls(**values)
        return config

    def d3rlpy_tensors(self, modules: Any, task: int) -> list[tuple[nn.Module, list[Tensor]]]:
        """Pair each d3rlpy module with this task's values for its parameters, perhaps padded."""
        observations, actions = self.layout.size_of(task)
        first_action = self.layout.observation_size
        real_inputs = [*range(observations), *range(first_action, first_action + actions)]
        values = []
        for network, members in self.d3rlpy_modules(modules):
            for member, module in enumerate(members):
                first, *rest = network.task_tensors(task, member)
                values.append(
                    (module, [first[:, [i for i in real_inputs if i < first.shape[1]]], *rest])
                )
        return values

    @torch.no_grad()
    def to_d3rlpy(
        self,
        task: int,
        scaler: ObservationScaler | None = None,
        action_scaler: ActionScaler | None = None,
    ) -> QLearningAlgoBase[Any, Any]:
        """One task's networks as a d3rlpy algorithm, without any padding."""
        scalers: dict[str, Any] = {"observation_scaler": scaler, "action_scaler": action_scaler}
        algo = replace(self.d3rlpy_config(), **scalers).create(str(self.layout.device))
        observations, actions = self.layout.size_of(task)
        assert isinstance(algo, QLearningAlgoBase)
        # Its initial weights are overwritten, and must not use up the caller's random numbers.
        with seeded(self.layout.device, "discarded"):
            algo.create_impl((observations,), actions)
        assert algo.impl is not None
        for module, tensors in self.d3rlpy_tensors(algo.impl.modules, task):
            for parameter, tensor in zip(module.parameters(), tensors, strict=True):
                parameter.copy_(tensor[tuple(map(slice, parameter.shape))])
        return algo
