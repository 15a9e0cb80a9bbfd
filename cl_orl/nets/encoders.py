"""A pass through one of d3rlpy's encoders, whose weights are blocks of a flat vector."""

from collections.abc import Callable, Iterator

import torch
from d3rlpy.models.torch import VectorEncoder
from d3rlpy.torch_utility import Swish
from torch import Tensor, nn
from torch.func import functional_call
from torch.nn.functional import silu

from cl_orl.nets.normalisation import Norm
from cl_orl.nets.precision import inner_type
from cl_orl.nets.products import affine


def encoded(
    encoder: nn.Module,
    values: Tensor,
    blocks: Iterator[Tensor],
    adapt: Callable[[Tensor, Tensor], Tensor] = lambda inputs, outputs: outputs,
) -> Tensor:
    """The features of `values`, which are [members, rows, size], through autograd.

    It takes the encoder's tensors from `blocks`. A vector encoder's members all go at once.
    """
    if not (layers := layers_of(encoder)):
        own = {name: next(blocks) for name, _ in encoder.named_parameters()}
        features = [
            functional_call(encoder, {name: x[member].t() for name, x in own.items()}, inputs)
            for member, inputs in enumerate(values)
        ]
        return torch.stack(features)
    for layer in layers:
        if isinstance(layer, nn.Linear):
            matrix, bias = next(blocks), next(blocks).unsqueeze(1)
            dtype = None if layer is layers[0] else inner_type(matrix)
            values = adapt(values, affine(bias, values, matrix, dtype))
        elif isinstance(layer, nn.LayerNorm):
            gain, bias = next(blocks).unsqueeze(1), next(blocks).unsqueeze(1)
            values = Norm(gain, bias, layer.eps).through_autograd(values)
        else:
            values = silu(values) if isinstance(layer, Swish) else layer(values)
    return values


def layers_of(encoder: nn.Module) -> list[nn.Module]:
    """A vector encoder's layers in order, and nothing for any other encoder."""
    return list(*encoder.children()) if type(encoder) is VectorEncoder else []


def linear_layers_of(encoder: nn.Module) -> list[tuple[int, int]]:
    """The numbers of inputs and outputs of the linear ones among its `layers_of`."""
    return [(x.in_features, x.out_features) for x in layers_of(encoder) if isinstance(x, nn.Linear)]
