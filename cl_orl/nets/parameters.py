"""Trainable tensors, stored together as one flat vector."""

import copy
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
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
        self._shapes = [tuple(block.shape) for block in blocks]
        self._sizes = [block.numel() for block in blocks]

    def blocks(self, flat: Tensor) -> list[Tensor]:
        """Views of `weights`, or of a vector like it, tensor by tensor. The heads are last."""
        parts = flat.split(self._sizes)
        return [part.view(shape) for part, shape in zip(parts, self._shapes, strict=True)]

    def head_block(self, flat: Tensor) -> Tensor:
        """The last of `blocks(flat)`."""
        return flat[-self._sizes[-1] :].view(self._shapes[-1])

    def head_blocks(self, flat: Tensor) -> list[Tensor]:
        """Those of `blocks(flat)` in which each head has a part of its own."""
        return self.blocks(flat)[len(self._sizes) - self.per_task :]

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

    def linear_layers(self) -> list[tuple[Tensor, Tensor]]:
        """Views of each layer's matrix, as [..., inputs, outputs], and of its bias."""
        return []

    def reinitialise(self) -> None:
        """Start every linear layer afresh: Kaiming normal, with zero biases."""
        for matrix, bias in self.linear_layers():
            matrix.normal_(0.0, (2 / matrix.shape[-2]) ** 0.5)
            bias.zero_()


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
