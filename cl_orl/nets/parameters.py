"""Trainable tensors, stored together as one flat vector."""

import copy
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from itertools import islice
from typing import TypeVar

import torch
from torch import Tensor, nn

from cl_orl.errors import UnsupportedError
from cl_orl.nets.layout import Layout, MixedTasks, Tasks

Some = TypeVar("Some", bound="Parameters")


class Parameters:
    """A network's weights, as the one flat vector `weights` that is trained and saved.

    Change that vector in place only, since the layers are views of it.

    Args:
        blocks: The initial tensors, in the order in which the vector holds them.
        layout: The tasks, heads and device that the network is built for.
    """

    members = 1
    """The size of the ensemble."""
    adapter: nn.Module | None = None
    """A strategy's module that changes the layers' outputs: see `Strategy.adapters`."""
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

    @property
    def shared(self) -> Tensor:
        """For each of `weights`, whether it serves every task and not one task's head alone."""
        if "_shared" not in vars(self):
            self._shared = torch.zeros_like(self.weights, dtype=torch.bool)
            for tensor in self.shared_tensors(self._shared):
                tensor.fill_(True)
        return self._shared

    @property
    def layer_sizes(self) -> list[tuple[int, int]]:
        """The numbers of inputs and outputs of each linear layer that an adapter can change."""
        raise UnsupportedError(
            "The strategy needs adapters, which only cl-orl's own networks with `vector` encoders "
            "can have. Choose another learner or encoder."
        )

    def with_adapter(self: Some, adapter: nn.Module | None) -> Some:
        """This very network, whose layers' outputs then go through the adapter."""
        twin = copy.copy(self)
        twin.adapter = adapter
        return twin

    def copy(self: Some) -> Some:
        """A frozen copy."""
        twin = copy.copy(self)
        vars(twin).pop("_stacks", None)  # They are views of the old weights.
        twin.weights = self.weights.detach().clone()
        if self.adapter is not None:
            twin.adapter = copy.deepcopy(self.adapter)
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
