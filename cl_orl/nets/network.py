"""A d3rlpy encoder as the shared trunk, under one linear head per task."""

import copy
from collections.abc import Iterator
from contextlib import contextmanager

import torch
from d3rlpy.models import EncoderFactory
from torch import Tensor, nn
from torch.func import functional_call

from cl_orl.nets.layout import Layout, MixedTasks, Tasks
from cl_orl.nets.relu_stack import Layer, ReluStack, Stack, activations

# Rows per pass when no gradient is needed, so that scoring a whole dataset stays small.
_CHUNK = 4096


class Network:
    """An ensemble of `members` networks, whose parameters are the one vector `weights`.

    The vector holds each of the encoder's tensors in turn as [members, ...], with matrices
    as [inputs, outputs], which multiplies faster. Then come the heads, as [members, heads,
    outputs, features + 1] with the bias last. Change it in place only: views depend on it.
    """

    def __init__(
        self, encoder: EncoderFactory, inputs: int, outputs: int, layout: Layout, members: int = 1
    ) -> None:
        self.layout, self.outputs, self.members = layout, outputs, members
        self.heads = layout.tasks if layout.heads == "per_task" else 1
        inputs += layout.tasks if layout.heads == "one_hot" else 0
        trunks = [encoder.create((inputs,)) for _ in range(members)]
        with torch.no_grad():
            features = trunks[0](torch.zeros(1, inputs)).shape[1]
            by_tensor = zip(*(trunk.parameters() for trunk in trunks), strict=True)
            blocks = [torch.stack([tensor.t() for tensor in tensors]) for tensors in by_tensor]
            heads = [nn.Linear(features, outputs) for _ in range(members * self.heads)]
            joined = torch.stack([torch.column_stack([head.weight, head.bias]) for head in heads])
            blocks.append(joined.view(members, self.heads, outputs, features + 1))
            self.weights = torch.cat([block.flatten() for block in blocks]).to(layout.device)
        self._shapes = [tuple(block.shape) for block in blocks]
        self._sizes = [block.numel() for block in blocks]
        self._trunk = trunks[0].to("meta")  # Only its structure: the values are in `weights`.
        self._plain_relu = _is_plain_relu(self._trunk)
        self._stacks: dict[tuple[int, int, int], Stack] = {}

    def __call__(self, inputs: Tensor, task: Tasks | Tensor, members: int | None = None) -> Tensor:
        """The outputs of the first `members` (all by default): [members, rows, outputs]."""
        members = members or self.members
        if isinstance(task, Tensor):
            task = MixedTasks(task.expand(len(inputs)), self.layout.tasks)
        if self.layout.heads == "one_hot":
            inputs = torch.cat([inputs, self._one_hot(task, len(inputs))], dim=1)
        if self.heads == 1:
            return self._through_heads(inputs, 0, 1, members)
        if not isinstance(task, MixedTasks):
            return self._through_heads(inputs, task, task + 1, members)
        # Every row passes every head in use and keeps its own: wasteful on paper, but one
        # matrix product instead of a loop over tasks.
        every = self._through_heads(inputs, 0, task.count, members)
        own = task.indices.view(1, -1, 1, 1).expand(members, -1, 1, self.outputs)
        return every.view(members, -1, task.count, self.outputs).gather(2, own).squeeze(2)

    def blocks(self, flat: Tensor) -> list[Tensor]:
        """Views of `weights`, or of a vector like it, tensor by tensor. The heads are last."""
        parts = flat.split(self._sizes)
        return [part.view(shape) for part, shape in zip(parts, self._shapes, strict=True)]

    def head_block(self, flat: Tensor) -> Tensor:
        """The last of `blocks(flat)`."""
        return flat[-self._sizes[-1] :].view(self._shapes[-1])

    def copy(self) -> "Network":
        """A frozen copy."""
        twin = copy.copy(self)
        twin.weights, twin._stacks = self.weights.detach().clone(), {}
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

    def task_tensors(self, task: int, member: int = 0) -> list[Tensor]:
        """One member's parameters for one task, in the order of the plain d3rlpy network."""
        *trunk, heads = self.blocks(self.weights.detach())
        trunk = [block[member].t() for block in trunk]
        if self.layout.heads == "one_hot":
            # For a fixed task the one-hot input is a constant, which the first bias absorbs.
            plain, by_task = trunk[0].tensor_split([-self.layout.tasks], dim=1)
            trunk[:2] = plain, trunk[1] + by_task[:, task]
        head = heads[member, task if self.heads > 1 else 0]
        return [*trunk, head[:, :-1], head[:, -1]]

    def _one_hot(self, task: Tasks, rows: int) -> Tensor:
        codes = torch.eye(self.layout.tasks, device=self.weights.device)
        return codes[task.indices] if isinstance(task, MixedTasks) else codes[task].expand(rows, -1)

    def _through_heads(self, inputs: Tensor, first: int, stop: int, members: int) -> Tensor:
        if not 0 <= first < stop <= self.heads:
            raise IndexError(f"there is no task {stop - 1}: tasks are 0 to {self.heads - 1}")
        tracked = torch.is_grad_enabled() and (self.weights.requires_grad or inputs.requires_grad)
        if not tracked and len(inputs) > _CHUNK:
            parts = [self._through_heads(x, first, stop, members) for x in inputs.split(_CHUNK)]
            return torch.cat(parts, dim=1)
        if not self._plain_relu:
            return self._through_encoder(inputs, first, stop, members)
        key = (first, stop, members)
        if key not in self._stacks:
            *trunk, heads = (block[:members] for block in self.blocks(self.weights.detach()))
            layers = map(Layer, trunk[::2], (bias.unsqueeze(1) for bias in trunk[1::2]))
            filled = sum(self._sizes[:-1]) if members == self.members else 0
            self._stacks[key] = Stack([*layers, _head_layer(heads, first, stop)], filled)
        if not tracked:
            return activations(inputs, self._stacks[key])[-1]
        outputs: Tensor = ReluStack.apply(inputs, self.weights, self._stacks[key])
        return outputs

    def _through_encoder(self, inputs: Tensor, first: int, stop: int, members: int) -> Tensor:
        """The pass for any encoder, through its own `forward` and autograd."""
        *trunk, heads = self.blocks(self.weights)
        names = [name for name, _ in self._trunk.named_parameters()]
        features = []
        for member in range(members):
            tensors = {name: block[member].t() for name, block in zip(names, trunk, strict=True)}
            features.append(functional_call(self._trunk, tensors, inputs))
        head = _head_layer(heads[:members], first, stop)
        return torch.baddbmm(head.bias, torch.stack(features), head.weight)


def _head_layer(heads: Tensor, first: int, stop: int) -> Layer:
    joined = heads[:, first:stop].flatten(1, 2)
    return Layer(joined[..., :-1].mT, joined[..., -1].unsqueeze(1))


def _is_plain_relu(trunk: nn.Module) -> bool:
    children = list(trunk.children())
    if len(children) != 1 or not isinstance(children[0], nn.Sequential):
        return False
    kinds = [type(module) for module in children[0]]
    return kinds == [nn.Linear, nn.ReLU] * (len(kinds) // 2)
