"""One of d3rlpy's algorithms, whose optimisers' steps can be intercepted."""

import copy
import json
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any, cast

import torch
from d3rlpy import TorchMiniBatch
from d3rlpy.algos import PRDC, QLearningAlgoBase, TransformerAlgoBase
from d3rlpy.base import LearnableConfig
from d3rlpy.constants import ActionSpace
from d3rlpy.optimizers import OptimizerWrapper
from torch import Tensor, nn
from torch.func import functional_call

from cl_orl.errors import UsageError
from cl_orl.randomness import seeded

_UNTRAINED = "untrained"
"""The name for all that no optimiser trains, such as target networks."""

Listener = Callable[[str, Tensor], None]
"""Gets an optimiser's name and its flat gradient, in place of that optimiser's step."""


class _Call(nn.ModuleDict):
    """A function of some modules, as the one module that `functional_call` needs."""

    def forward(self, function: Callable[[], Tensor]) -> Tensor:
        return function()


class Algorithm:
    """A d3rlpy algorithm with new networks, and its tensors sorted by the optimiser of each.

    Args:
        config: The algorithm's d3rlpy config.
        inputs: The size of an observation, with the task's one-hot if there is one.
        actions: The size of an action.
        device: Where its networks are.
        seed: The run's seed, which decides the initial weights.
    """

    def __init__(
        self, config: LearnableConfig, inputs: int, actions: int, device: torch.device, seed: int
    ) -> None:
        with seeded(device, seed, "initial weights"):
            algo = config.create(str(device))
            _refuse_if_unfit(algo)
            if isinstance(algo, PRDC):
                algo._nbsr = copy.deepcopy(algo._nbsr)  # d3rlpy shares one among all instances.
            algo.create_impl((inputs,), actions)
        self.algo: Any = algo
        self.impl = cast(Any, algo.impl)
        self.optimisers = {
            field.removesuffix("optim").rstrip("_") or "actor": wrapper
            for field, wrapper in vars(self.impl.modules).items()
            if isinstance(wrapper, OptimizerWrapper)
        }
        self.tensors = self._tensors_by_optimiser()
        self._fresh = {name: copy.deepcopy(it.state_dict()) for name, it in self.optimisers.items()}
        self.step_number: int | None = None
        """The number of the update that is running, if one is."""

    def bind(self, name: str, views: list[Tensor]) -> None:
        """Make `tensors[name]` live in these views of a flat vector, with their values."""
        for tensor, view in zip(self.tensors[name], views, strict=True):
            tensor.data = view

    def begin_task(self, data: Callable[[], TorchMiniBatch]) -> None:
        """Start the optimisers afresh, and do what `fit` would do with this dataset."""
        for name, wrapper in self.optimisers.items():
            wrapper.load_state_dict(copy.deepcopy(self._fresh[name]))
        self.index(data)

    def index(self, rows: Callable[[], TorchMiniBatch]) -> None:
        """Give PRDC the rows among which it finds nearest neighbours. Others need none."""
        if isinstance(self.algo, PRDC):
            data = rows()
            assert isinstance(data.observations, Tensor)
            keys = torch.cat([self.algo.config.beta * data.observations, data.actions], dim=1)
            self.algo._nbsr.fit(keys.cpu().numpy())

    def update(self, batch: TorchMiniBatch, step: int, listener: Listener) -> dict[str, float]:
        """Run the algorithm's own update, with `listener` for its steps. Return its losses."""

        def intercept(name: str) -> None:
            parts = [torch.zeros_like(p) if p.grad is None else p.grad for p in self.tensors[name]]
            listener(name, torch.cat([part.flatten() for part in parts]))
            self.impl.modules.set_train()  # The listener may have asked for actions.

        # d3rlpy has no hook here, and PyTorch's own can neither skip a step nor precede clipping.
        for name, wrapper in self.optimisers.items():
            vars(wrapper)["step"] = partial(intercept, name)
        self.step_number = step
        try:
            with torch.enable_grad():
                losses: dict[str, float] = self.impl.update(batch, step)
        finally:
            self.step_number = None
            for wrapper in self.optimisers.values():
                del wrapper.step
        return losses

    def step(self, name: str, gradient: Tensor) -> None:
        """Take the optimiser's real step on this gradient, with its clipping and scheduler."""
        parameters, wrapper = self.tensors[name], self.optimisers[name]
        for parameter, part in zip(
            parameters, gradient.split([p.numel() for p in parameters]), strict=True
        ):
            parameter.grad = part.view_as(parameter).clone()
        type(wrapper).step(wrapper)

    def gradient_of(self, loss: Tensor, name: str, flat: Tensor) -> Tensor:
        """The gradient of a loss that may read these weights as modules, or as the flat vector."""
        direct, *parts = torch.autograd.grad(
            loss, [flat, *self.tensors[name]], materialize_grads=True
        )
        return direct + torch.cat([part.flatten() for part in parts])

    def call_with(self, name: str, views: list[Tensor], function: Callable[[], Tensor]) -> Tensor:
        """`function()`, while the modules read these tensors in place of `tensors[name]`."""
        holder = _Call(self.impl.modules.get_torch_modules())
        names: dict[Tensor, str] = {tensor: key for key, tensor in holder.named_parameters()}
        # A module may check that it holds a Parameter. `as_subclass` keeps the view's gradient.
        values: dict[str, Tensor] = {
            names[own]: view.as_subclass(nn.Parameter)
            for own, view in zip(self.tensors[name], views, strict=True)
        }
        result: Tensor = functional_call(holder, values, (function,))
        return result

    def optimiser_state(self) -> dict[str, Tensor]:
        """The optimisers' and schedulers' state, as tensors: JSON holds what is not one."""
        tensors: dict[str, Tensor] = {}

        def by_name(tensor: Tensor) -> dict[str, str]:
            tensors[name := f"stock.{len(tensors)}"] = tensor
            return {"tensor": name}

        states = {name: wrapper.state_dict() for name, wrapper in self.optimisers.items()}
        text = bytearray(json.dumps(states, default=by_name).encode())
        return tensors | {"stock.json": torch.frombuffer(text, dtype=torch.uint8)}

    def restore_optimisers(self, saved: Mapping[str, Tensor]) -> None:
        """Load what `optimiser_state` returned."""

        def rebuilt(node: dict[str, Any]) -> Any:
            if list(node) == ["tensor"]:
                return saved[node["tensor"]].clone()
            return {int(key) if key.isdecimal() else key: value for key, value in node.items()}

        states = json.loads(saved["stock.json"].numpy().tobytes(), object_hook=rebuilt)
        for name, wrapper in self.optimisers.items():
            wrapper.load_state_dict(states[name])

    def _tensors_by_optimiser(self) -> dict[str, list[Tensor]]:
        tensors = {
            name: [p for group in wrapper.optim.param_groups for p in group["params"]]
            for name, wrapper in self.optimisers.items()
        }
        trained = [tensor for own in tensors.values() for tensor in own]
        name = type(self.algo).__name__
        if not trained:
            raise UsageError(f"{name} has no optimiser in its `modules`, so it learns nothing.")
        if len(set(trained)) < len(trained):
            raise UsageError(
                f"Two of {name}'s optimisers train the same weights, so a strategy cannot tell "
                "them apart. Give each weight one optimiser."
            )
        modules = self.impl.modules.get_torch_modules().values()
        every = dict.fromkeys(t for m in modules for t in (*m.parameters(), *m.buffers()))
        known = set(trained)
        rest = [tensor for tensor in every if tensor not in known and tensor.is_floating_point()]
        return tensors | ({_UNTRAINED: rest} if rest else {})


def _refuse_if_unfit(algo: Any) -> None:
    name = type(algo).__name__
    base = TransformerAlgoBase if isinstance(algo, TransformerAlgoBase) else QLearningAlgoBase
    if not isinstance(algo, base):
        raise UsageError(f"{name} is neither a Q-learning nor a transformer algorithm of d3rlpy.")
    if algo.get_action_type() == ActionSpace.DISCRETE:
        raise UsageError(f"{name} takes discrete actions, and every task here has continuous ones.")
    if type(algo).__module__.endswith(".random_policy"):
        raise UsageError(f"{name} learns nothing. A run's first row is its untrained score.")
    for method in ("fit", "fitter", "update"):
        if getattr(type(algo), method, None) not in (getattr(base, method, None), PRDC.fit):
            raise UsageError(
                f"{name} overrides `{method}`, which cl-orl never calls. Move that code into its "
                "impl's `inner_update`."
            )
