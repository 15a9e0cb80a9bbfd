"""Any function from observations to actions, behind d3rlpy's interface."""

from collections.abc import Callable
from typing import Any, NoReturn

from d3rlpy.algos import QLearningAlgoImplBase
from d3rlpy.torch_utility import Modules
from torch import Tensor

from cl_orl.algos.d3rlpy_adapter.wrapped import PolicyConfig, WrappedPolicy
from cl_orl.errors import UsageError
from cl_orl.nets.layout import Layout


class _ActingImpl(QLearningAlgoImplBase):
    def __init__(self, act: Callable[[Tensor], Tensor], layout: Layout, task: int) -> None:
        self._act = act
        observations, actions = layout.size_of(task)
        super().__init__((observations,), actions, Modules(), str(layout.device))

    def inner_predict_best_action(self, x: Any) -> Tensor:
        return self._act(x)

    inner_sample_action = inner_predict_best_action

    def _refuse(self, *arguments: Any, **keywords: Any) -> NoReturn:
        raise NotImplementedError("This policy only acts.")

    inner_predict_value = inner_update = log_likelihood = _refuse


class ActingAlgorithm(WrappedPolicy):
    """A d3rlpy algorithm that can `predict`, but whose weights d3rlpy does not know.

    Args:
        act: From raw observations to actions.
        layout: The run's, which has each task's sizes.
        task: The task on which it acts.
    """

    def __init__(self, act: Callable[[Tensor], Tensor], layout: Layout, task: int) -> None:
        super().__init__(PolicyConfig(task=task), str(layout.device), False)
        self._impl = _ActingImpl(act, layout, task)  # type: ignore[assignment]

    def _refuse(self, *arguments: Any, **keywords: Any) -> NoReturn:
        raise UsageError("d3rlpy cannot save this policy. Use `run.export` with a .pt2 file.")

    save = save_model = save_policy = _refuse
