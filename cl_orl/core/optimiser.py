"""Adam on one group's flat weights."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import torch
from d3rlpy.optimizers import AdamFactory, AdamWFactory
from torch import Tensor

from cl_orl.core.batch import Batch
from cl_orl.core.groups import Group
from cl_orl.errors import UsageError
from cl_orl.kernels import elementwise
from cl_orl.kernels.launch import takes
from cl_orl.kernels.rowwise import restore_idle_heads


class Optimiser:
    """d3rlpy's Adam or AdamW as one fused kernel. It leaves idle heads where they are.

    Where cl-orl's kernel does not serve, it calls the one behind `torch.optim.Adam(fused=True)`.
    That class's bookkeeping would take as long again, and its first use imports the compiler.
    """

    def __init__(
        self, group: Group, *, one_task_only: bool, steps: int = 1, tasks: int | None = None
    ) -> None:
        """Only the first `tasks` heads get gradients, and with `one_task_only` just one of them.

        A learning rate that decays does so over this many `steps`.
        """
        self.group, self._network = group, group.network
        self._angle = math.pi / 2 / max(1, steps) if group.cosine_decay else 0.0
        """After n steps, the learning rate has decayed by the factor cos^2(n * angle)."""
        self._weights = group.network.weights.detach()
        self._heads = self._network.head_blocks(self._weights)
        factory = group.optimiser
        if not isinstance(factory, AdamFactory | AdamWFactory) or factory.lr_scheduler_factory:
            raise UsageError(f"The group {group.name!r} must use Adam or AdamW, at a fixed rate.")
        decays = factory.weight_decay > 0 or group.weight_decay is not None
        self._heads_can_drift = self._network.heads > 1 and (decays or not one_task_only)
        self._frozen = self._network.frozen() if decays else None
        self._at_risk = slice(None if decays else tasks)
        moments = ["mean", "square", "largest_square"] if factory.amsgrad else ["mean", "square"]
        self.state = {name: torch.zeros_like(self._weights) for name in moments}
        self.state["steps"] = torch.zeros((), device=self._weights.device)
        self._kernel = (
            torch._fused_adamw_ if isinstance(factory, AdamWFactory) else torch._fused_adam_
        )
        self._settings: dict[str, Any] = {
            "lr": group.learning_rate,
            "beta1": factory.betas[0],
            "beta2": factory.betas[1],
            "weight_decay": factory.weight_decay,
            "eps": factory.eps,
            "amsgrad": factory.amsgrad,
            "maximize": False,
        }
        self._plain_settings = None
        """Those of cl-orl's own kernel, which has neither weight decay nor AMSGrad."""
        if not (factory.weight_decay or factory.amsgrad):
            settings = [group.learning_rate, self._angle, factory.eps]
            settings += [1 - beta for beta in factory.betas]
            self._plain_settings = torch.tensor(settings, dtype=torch.float32)

    def step(self, gradient: Tensor) -> None:
        if not self._heads_can_drift:
            self._adam(gradient)
            return
        # Momentum and weight decay move weights that have no gradient: put such heads back.
        own = self._network.head_block(gradient)[:, self._at_risk]
        at_risk = [heads[:, self._at_risk] for heads in self._heads]
        before = [heads.clone() for heads in at_risk]
        self._adam(gradient)
        for heads, old in zip(at_risk, before, strict=True):
            if takes(own, heads) and gradient.is_contiguous():
                restore_idle_heads([own.flatten(2), old.flatten(2)], [heads.flatten(2)])
            else:
                torch.where(own.any((0, 2, 3), keepdim=True), heads, old, out=heads)

    def step_head(self, gradient: Tensor, head: int) -> None:
        """Move only this head. The moments follow every weight, and so are ready for the rest."""
        kept = self._weights.clone()
        self._adam(gradient)
        for old, new in zip(self._network.head_blocks(kept), self._heads, strict=True):
            old[:, head] = new[:, head]
        self._weights.copy_(kept)

    def drop_vanishing_moments(self) -> None:
        """Zero the moments of dead units before they decay into slow, subnormal floats."""
        for name, least in (("mean", 1e-25), ("square", 1e-30)):
            self.state[name].masked_fill_(self.state[name].abs() < least, 0.0)

    def _adam(self, gradient: Tensor) -> None:
        group, state = self.group, self.state
        if clip := group.optimiser.clip_grad_norm:
            gradient = gradient * (clip / (gradient.norm() + 1e-6)).clamp_max(1.0)
        if group.weight_decay is not None:
            gradient = torch.addcmul(gradient, group.weight_decay, self._weights)
        before = None if self._frozen is None else self._weights.clone()
        state["steps"].add_(1)
        self._move(gradient.contiguous())
        if before is not None and self._frozen is not None:  # Weight decay has moved them.
            torch.where(self._frozen, before, self._weights, out=self._weights)

    def _move(self, gradient: Tensor) -> None:
        state, weights = self.state, self._weights
        if self._plain_settings is not None and takes(weights, gradient.view_as(weights)):
            reads = [gradient, state["steps"], self._plain_settings]
            elementwise.adam(reads, [weights, state["mean"], state["square"]])
            return
        before = weights.clone() if self._angle else None
        self._kernel(
            pieces := _pieces(weights),
            _pieces(gradient),
            _pieces(state["mean"]),
            _pieces(state["square"]),
            _pieces(state["largest_square"]) if "largest_square" in state else [],
            [state["steps"]] * len(pieces),
            **self._settings,
        )
        if before is not None:
            # A recorded kernel keeps its rate. So a share of its step is taken back, which
            # follows from the count on the device.
            weights.lerp_(before, ((state["steps"] - 1) * self._angle).sin().square())


def _pieces(flat: Tensor) -> list[Tensor]:
    """A GPU gives each tensor one block of threads per 65,536 numbers, which would leave most of
    it idle. One launch takes up to 30 tensors, and reads four numbers at a time."""
    return [flat] if flat.is_cpu else list(flat.split(4 * math.ceil(len(flat) / (4 * 30))))


def descend(groups: Sequence[Group], draw: Callable[[], Batch], steps: int) -> None:
    """Train helper networks between tasks, each step on a batch from `draw`."""
    optimisers = {group: Optimiser(group, one_task_only=False, steps=steps) for group in groups}
    for step in range(steps):
        batch = draw()
        for group, optimiser in optimisers.items():
            optimiser.step(group.gradient(batch))
            if step % 100 == 0:
                optimiser.drop_vanishing_moments()
