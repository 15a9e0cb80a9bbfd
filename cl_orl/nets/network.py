"""A d3rlpy encoder as the shared trunk, under one linear head per task."""

from functools import cached_property

import torch
from d3rlpy.models import EncoderFactory
from d3rlpy.torch_utility import Swish
from torch import Tensor, nn

from cl_orl.nets.adapters import AdaptedPass
from cl_orl.nets.encoders import encoded, layers_of, linear_layers_of
from cl_orl.nets.heads import TaskHeads, new_heads, with_one_hot
from cl_orl.nets.layer_stack import Layer, LayerStack, StackPass, forward_pass
from cl_orl.nets.layout import Layout, MixedTasks, Tasks
from cl_orl.nets.normalisation import Norm
from cl_orl.nets.parameters import Parameters, constant_block, own_constants

_BY_HAND = {nn.ReLU: "relu", Swish: "swish", nn.Tanh: "tanh", nn.GELU: "gelu"}

# Many rows pass in pieces. That bounds the memory for a whole dataset, and lets a CPU keep each
# layer's output in its cache for the next.
_CPU_CHUNK, _GPU_CHUNK = 1024, 65_536


class Network(Parameters):
    """An ensemble of `members` networks, whose parameters are the one vector `weights`.

    The vector holds each of the encoder's tensors in turn as [members, ...], with matrices
    as [inputs, outputs], which multiplies faster. Then come any `constants`, and last the
    heads, as [members, heads, outputs, features + 1].

    Args:
        encoder: d3rlpy's factory for the trunk, which all tasks share.
        inputs: The size of an input. With `heads=one_hot`, the task's one-hot is added to it.
        outputs: The size of each head's output.
        layout: The learner's.
        members: The size of the ensemble.
        constants: The initial value of a vector that each head learns beside its outputs.
    """

    def __init__(
        self,
        encoder: EncoderFactory,
        inputs: int,
        outputs: int,
        layout: Layout,
        members: int = 1,
        constants: Tensor | None = None,
    ) -> None:
        self.outputs, self.members = outputs, members
        inputs += layout.one_hot_size
        trunks = [encoder.create((inputs,)) for _ in range(members)]
        with torch.no_grad():
            features = trunks[0](torch.zeros(1, inputs)).shape[1]
            by_tensor = zip(*(trunk.parameters() for trunk in trunks), strict=True)
            blocks = [torch.stack([tensor.t() for tensor in tensors]) for tensors in by_tensor]
            if constants is not None:
                self.per_task = 2
                blocks.append(constant_block(constants, layout))
            super().__init__([*blocks, new_heads(features, outputs, layout, members)], layout)
        self.encoder = trunks[0].to("meta")  # Only its structure: the values are in `weights`.

    @cached_property
    def _activation(self) -> str | None:
        """Its name, if the hand-written passes know every layer of the encoder."""
        layers = layers_of(self.encoder)
        kinds = [type(layer) for layer in layers]
        if len(kinds) < 2 or getattr(layers[1], "approximate", "none") != "none":
            return None
        unit = [nn.Linear, kinds[1], *[nn.LayerNorm] * (nn.LayerNorm in kinds)]
        return _BY_HAND.get(kinds[1]) if kinds == unit * (len(kinds) // len(unit)) else None

    @cached_property
    def _stacks(self) -> dict[int, LayerStack]:
        """By the number of members that it has."""
        return {}

    @property
    def layer_sizes(self) -> list[tuple[int, int]]:
        """The numbers of inputs and outputs of each linear layer. The last is the head."""
        trunk = linear_layers_of(self.encoder) or super().layer_sizes
        return [*trunk, (self.shapes[-1][-1] - 1, self.outputs)]

    def __call__(self, inputs: Tensor, task: Tasks | Tensor, members: int | None = None) -> Tensor:
        """The outputs of the first `members` (all by default): [members, rows, outputs].

        `inputs` is [rows, size], or [members, rows, size] to give each member its own.
        """
        task = self.layout.tasks_of(task, inputs.shape[-2])
        inputs = with_one_hot(inputs, task, self.layout)
        if self.adapter is not None:
            return self._through_adapter(inputs, task)[:members]
        return self._outputs(inputs, task, members or self.members)

    def constants(self, task: Tasks) -> Tensor:
        """Return the learned constants of `task`: [rows, size], or [1, size] for one task."""
        stop = len(self.weights) - self.sizes[-1]
        block = self.weights[stop - self.sizes[-2] : stop].view(self.shapes[-2])
        return own_constants(block, task)

    def linear_layers(self) -> list[tuple[Tensor, Tensor]]:
        """Return views of each linear layer's matrices and biases. The last are the heads'."""
        trunk, heads = self._split(self.weights.detach())
        layers = [(block, trunk[i + 1]) for i, block in enumerate(trunk) if block.ndim == 3]
        return [*layers, (heads[..., :-1].mT, heads[..., -1])]

    def task_tensors(self, task: int, member: int = 0) -> list[Tensor]:
        """Return one `member`'s parameters for one `task`, in a plain d3rlpy network's order."""
        trunk, heads = self._split(self.weights.detach())
        trunk = [block[member].t() for block in trunk]
        if self.layout.heads == "one_hot":
            # For a fixed task the one-hot input is a constant, which the first bias absorbs.
            plain, by_task = trunk[0].tensor_split([-self.layout.tasks], dim=1)
            trunk[:2] = plain, trunk[1] + by_task[:, task]
        head = heads[member, task if self.heads > 1 else 0]
        return [*trunk, head[:, :-1], head[:, -1]]

    def _split(self, flat: Tensor, members: int | None = None) -> tuple[list[Tensor], Tensor]:
        """The trunk's blocks and the heads, of the first `members`."""
        blocks = self.blocks(flat)
        if members not in (None, self.members):
            blocks = [block[:members] for block in blocks]
        return blocks[: -self.per_task], blocks[-1]

    def _outputs(self, inputs: Tensor, task: Tasks, members: int) -> Tensor:
        if len(pieces := _pieces(inputs, task)) > 1:
            return torch.cat([self._outputs(*piece, members) for piece in pieces], dim=1)

        def by_autograd(inputs: Tensor, weights: Tensor) -> Tensor:
            trunk, block = self._split(weights, members)
            features = encoded(self.encoder, inputs.expand(members, -1, -1), iter(trunk))
            return TaskHeads(block, task)(features)

        if self._activation is None:
            return by_autograd(inputs, self.weights)
        if members not in self._stacks:
            self._stacks[members] = self._stack(self._activation, members)
        stack = self._stacks[members]
        heads = TaskHeads(stack.heads, task)
        if not (torch.is_grad_enabled() and (self.weights.requires_grad or inputs.requires_grad)):
            return forward_pass(inputs, stack, heads)[0]
        outputs: Tensor = StackPass.apply(inputs, self.weights, stack, heads, by_autograd)
        return outputs

    def _stack(self, activation: str, members: int) -> LayerStack:
        trunk, heads = self._split(self.weights.detach(), members)
        blocks, layers = (x if x.ndim == 3 else x.unsqueeze(1) for x in trunk), list[Layer]()
        for module in layers_of(self.encoder):
            if isinstance(module, nn.Linear):
                layers.append(Layer(next(blocks), next(blocks), None))
            elif isinstance(module, nn.LayerNorm):
                layers[-1] = layers[-1]._replace(norm=Norm(next(blocks), next(blocks), module.eps))
        filled = sum(self.sizes[: -self.per_task]) if members == self.members else 0
        return LayerStack(layers, activation, heads, filled)

    def _through_adapter(self, inputs: Tensor, task: Tasks) -> Tensor:
        """The pass of all members, since an adapter's parameters are made for all of them."""
        if len(pieces := _pieces(inputs, task)) > 1:
            return torch.cat([self._through_adapter(*piece) for piece in pieces], dim=1)
        adapt = AdaptedPass(self, task, lambda other: other._through_adapter(inputs, task))
        trunk, block = self._split(self.weights)
        features = encoded(self.encoder, inputs.expand(self.members, -1, -1), iter(trunk), adapt)
        return adapt(features, TaskHeads(block, task)(features))


def _pieces(inputs: Tensor, task: Tasks) -> list[tuple[Tensor, Tasks]]:
    rows, most = inputs.shape[-2], _CPU_CHUNK if inputs.is_cpu else _GPU_CHUNK
    if rows <= 2 * most:
        return [(inputs, task)]
    chunks = inputs.chunk(count := -(-rows // most), dim=-2)
    if not isinstance(task, MixedTasks):
        return [(chunk, task) for chunk in chunks]
    tasks = (MixedTasks(indices, task.count) for indices in task.indices.chunk(count))
    return list(zip(chunks, tasks, strict=True))
