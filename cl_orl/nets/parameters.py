"""Trainable tensors, stored together as one flat vector."""

import copy
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from itertools import islice
from typing import TypeVar

import torch
from torch import Tensor

from cl_orl.nets.layout import Layout, MixedTasks, Tasks

Some = TypeVar("Some", bound="Parameters")


class Parameters:
    """What the engine trains and saves. Change `weights` in place only: views depend on it."""

    per_task = 1
    """How many of the last blocks are [members, heads, rows, columns]."""

    def __init__(self, blocks: Sequence[Tensor], layout: Layout) -> None:
        self.layout = layout
        self.heads = blocks[-1].shape[1] if self.per_task else 1
        self.weights = torch.cat([block.detach().flatten() for block in blocks]).to(layout.device)
        self.shapes = [tuple(block.shape) for block in blocks]
        self.sizes = [block.numel() for block in blocks]

    def blocks(self, flat: Tensor) -> list[Tensor]:
        """Views of `weights`, or of a vector like it, tensor by tensor. The heads are last."""
        parts = flat.split(self.sizes)
        return [part.view(shape) for part, shape in zip(parts, self.shapes, strict=True)]

    def head_block(self, flat: Tensor) -> Tensor:
        """The last of `blocks(flat)`."""
        return flat[-self.sizes[-1] :].view(self.shapes[-1])

    def head_blocks(self, flat: Tensor) -> list[Tensor]:
        """Those of `blocks(flat)` in which each head has a part of its own."""
        return self.blocks(flat)[len(self.sizes) - self.per_task :]

    def shared_tensors(self, flat: Tensor) -> list[Tensor]:
        """Views of each member's matrices and vectors that serve every task."""
        blocks = self.blocks(flat)
        trunk = [tensor for block in blocks[: -self.per_task] for tensor in block]
        if self.heads > 1:
            return trunk
        *constants, heads = blocks[-self.per_task :]
        return [*trunk, *(block.view(-1) for block in constants), *heads[:, 0]]

    def head_tensors(self, flat: Tensor, task: int) -> list[Tensor]:
        """Views of each member's tensors that serve this task alone."""
        blocks = self.head_blocks(flat) if self.heads > 1 else []
        return [member[task] for block in blocks for member in block]

    def copy(self: Some) -> Some:
        """A frozen copy."""
        twin = copy.copy(self)
        twin.weights = self.weights.detach().clone()
        return twin

    @contextmanager
    def trainable(self) -> Iterator[Tensor]:
        """Track gradients for `weights`. Otherwise a network is a constant to autograd."""
        before = self.weights.requires_grad
        self.weights.requires_grad_(True)
        try:
            yield self.weights
        finally:
            self.weights.requires_grad_(before)

    def gradient_sources(self) -> list[Tensor]:
        """The tensors with respect to which a loss is differentiated."""
        return [self.weights]

    def flat_gradient(self, gradients: Sequence[Tensor | None]) -> Tensor:
        """The gradient of `weights`, from those of the `gradient_sources`."""
        (gradient,) = gradients
        assert gradient is not None
        return gradient

    def frozen(self) -> Tensor | None:
        """Which of the weights are never trained, if any are."""
        return None

    def linear_layers(self) -> list[tuple[Tensor, Tensor]]:
        """Views of each layer's matrix, as [..., inputs, outputs], and of its bias."""
        return []

    def reinitialise(self) -> None:
        """Start every linear layer afresh: Kaiming normal, with zero biases."""
        for matrix, bias in self.linear_layers():
            matrix.normal_(0.0, (2 / matrix.shape[-2]) ** 0.5)
            bias.zero_()


def flat_gradients(
    loss: Tensor, networks: Sequence[Parameters], *, retain_graph: bool = False
) -> list[Tensor]:
    """The loss's gradient in each of these `trainable` networks. It must depend on the first."""
    sources = [network.gradient_sources() for network in networks]
    every = [source for own in sources for source in own]
    found = iter(torch.autograd.grad(loss, every, retain_graph=retain_graph, allow_unused=True))
    gradients = [list(islice(found, len(own))) for own in sources]
    if all(gradient is None for gradient in gradients[0]):
        raise ValueError("a group's loss does not depend on that group's network")
    return [network.flat_gradient(own) for network, own in zip(networks, gradients, strict=True)]


class Constants(Parameters):
    """A learned vector for each task, such as a temperature."""

    def __init__(self, initial: Tensor, layout: Layout) -> None:
        super().__init__([constant_block(initial, layout)], layout)

    def __call__(self, task: Tasks) -> Tensor:
        """[rows, size], or [1, size] if all rows have the same."""
        return own_constants(self.head_block(self.weights), task)


def constant_block(initial: Tensor, layout: Layout) -> Tensor:
    return initial.expand(1, layout.head_count, 1, -1)


def own_constants(block: Tensor, task: Tasks) -> Tensor:
    table = block.view(block.shape[1], -1)
    if len(table) == 1:
        return table
    if not isinstance(task, MixedTasks):
        return table[task, None]
    if table.is_cpu:
        return table.index_select(0, task.indices)
    # On a GPU, the backward pass of `index_select` adds up a task's rows in no fixed order.
    return task.members().T.to(table.dtype) @ table[: task.count]
