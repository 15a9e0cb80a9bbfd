"""F(x, t, s): the one network of the generative policies."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import Annotated, Literal

import torch
from d3rlpy.serializable_config import DynamicConfig
from pydantic import Field
from torch import Tensor, nn

from cl_orl.nets.activations import ACTIVATIONS
from cl_orl.nets.adapters import AdaptedPass
from cl_orl.nets.heads import TaskHeads, new_heads, with_one_hot
from cl_orl.nets.layout import Layout, MixedTasks, Tasks, repeated
from cl_orl.nets.parameters import Parameters
from cl_orl.nets.precision import inner_type
from cl_orl.nets.products import affine


@dataclass
class DenoiserConfig(DynamicConfig):
    """The sizes and the activation of a denoising network."""

    hidden_units: Sequence[int] = (256, 256, 256)
    activation: Annotated[Literal["mish", "swish", "gelu", "relu"], Field()] = "mish"
    time_size: Annotated[int, Field(ge=4, le=1024, multiple_of=2)] = 32


def time_features(times: Tensor, size: int) -> Tensor:
    """Sines and cosines of each of these times in [0, 1]: [times, size]."""
    frequencies = torch.logspace(3, -1, size // 2, device=times.device)  # 1000 * 10000^(-j/(n-1))
    angles = times.reshape(-1, 1) * frequencies
    return torch.cat([angles.sin(), angles.cos()], dim=1)


class Denoiser(Parameters):
    """A perceptron on x, an embedding of t, and s, under one linear head per task.

    Its blocks are laid out as those of a `Network` with one member. The first two layers embed t.
    """

    def __init__(self, config: DenoiserConfig, layout: Layout, outputs: int | None = None) -> None:
        """By default it has as many outputs as x has entries."""
        self.config, self.outputs = config, outputs or layout.action_size
        time = config.time_size
        self.input_sizes = (layout.action_size, time, layout.observation_size + layout.one_hot_size)
        widths = (sum(self.input_sizes), *config.hidden_units)
        shapes = [(time, 2 * time), (2 * time, time), *pairwise(widths)]
        layers = [nn.Linear(*shape) for shape in shapes]
        blocks = [tensor[None] for layer in layers for tensor in (layer.weight.T, layer.bias)]
        super().__init__([*blocks, new_heads(widths[-1], self.outputs, layout, 1)], layout)

    @property
    def layer_sizes(self) -> list[tuple[int, int]]:
        """To an adapter, the first layer's inputs are x and s. The time is left out."""
        x, _, state = self.input_sizes
        return list(pairwise((x + state, *self.config.hidden_units, self.outputs)))

    def given(self, observations: Tensor, task: Tasks) -> "Conditioned":
        return Conditioned(self, observations, task)

    def __call__(self, x: Tensor, times: Tensor, observations: Tensor, task: Tasks) -> Tensor:
        """One pass. `x` is [rows, copies, size], and `times` [rows or 1, copies or 1]."""
        conditioned = self.given(observations, task)
        return conditioned(x, times, conditioned.time_terms(times))


class Conditioned:
    """The network for fixed states. What they add to the first layer is computed once."""

    def __init__(self, network: Denoiser, observations: Tensor, task: Tasks) -> None:
        self._network, self._observations, self._task = network, observations, task
        self._activate = ACTIVATIONS[network.config.activation]
        *trunk, self._heads = network.blocks(network.weights)
        trunk = [block.squeeze(0) for block in trunk]
        layers = list(zip(trunk[::2], trunk[1::2], strict=True))
        self._embedding, (first, bias), self._hidden = layers[:2], layers[2], layers[3:]
        by_input: tuple[Tensor, ...] = first.split(list(network.input_sizes))
        self._from_x, self._from_time, from_state = by_input
        self._states = states = with_one_hot(observations, task, network.layout)
        self._state_terms = torch.addmm(bias, states, from_state).unsqueeze(1)

    def time_terms(self, times: Tensor) -> Tensor:
        """What each of these times adds to the first layer: [..., width]."""
        (inner, inner_bias), (outer, outer_bias) = self._embedding
        hidden = torch.addmm(inner_bias, time_features(times, len(inner)), inner)
        embedded = torch.addmm(outer_bias, self._activate(hidden), outer)
        return (embedded @ self._from_time).view(*times.shape, -1)

    def __call__(self, x: Tensor, times: Tensor, time_term: Tensor) -> Tensor:
        """[rows, copies, outputs], for `x` [rows, copies, size] and the `time_terms` of `times`."""
        adapt = self._adapter(x, times)
        features = self._activate(self._before_activations(x, time_term, adapt)[-1])
        own = TaskHeads(self._heads, repeated(self._task, copies := x.shape[1]))(features[None])
        outputs = adapt(features[None], own) if adapt else own
        return outputs.reshape(-1, copies, self._network.outputs)

    def slope(self, x: Tensor, times: Tensor, time_term: Tensor) -> Tensor:
        """The gradient of a single output in `x`. Unlike autograd's, it can be exported."""
        if self._network.adapter is not None:
            with torch.enable_grad():
                x = x.detach().requires_grad_()
                return torch.autograd.grad(self(x, times, time_term).sum(), x)[0]
        *earlier, last = self._before_activations(x, time_term, None)
        task = repeated(self._task, x.shape[1])
        delta = TaskHeads(self._heads, task).joined[0, :, :-1]
        if isinstance(task, MixedTasks) and len(delta) > 1:
            delta = delta[task.indices]
        delta = self._activate.backward(delta.expand_as(last), last)
        for (matrix, _), seen in zip(self._hidden[::-1], earlier[::-1], strict=True):
            delta = self._activate.backward(delta @ matrix.T, seen)
        return (delta @ self._from_x.T).view_as(x)

    def _adapter(self, x: Tensor, times: Tensor) -> AdaptedPass | None:
        if self._network.adapter is None:
            return None
        inputs = x, times, self._observations, self._task
        task = repeated(self._task, x.shape[1])
        return AdaptedPass(self._network, task, lambda other: other(*inputs))

    def _before_activations(
        self, x: Tensor, time_term: Tensor, adapt: AdaptedPass | None
    ) -> list[Tensor]:
        # `@` makes a strided x into a `bmm`, which a GPU must not get with an inner size of 1.
        x = x if x.is_cpu else x.contiguous()
        values = [(x @ self._from_x + (self._state_terms + time_term)).flatten(0, 1)]
        if adapt:
            inputs = torch.cat([x, self._states.unsqueeze(1).expand(-1, x.shape[1], -1)], dim=2)
            values[0] = adapt(inputs.flatten(0, 1)[None], values[0][None])[0]
        for matrix, bias in self._hidden:
            inputs = self._activate(values[-1])[None]
            outputs = affine(bias[None, None], inputs, matrix[None], inner_type(matrix))
            values.append((adapt(inputs, outputs) if adapt else outputs).squeeze(0))
        return values
