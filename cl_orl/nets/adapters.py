"""How a strategy's module changes the outputs of a network's layers."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn
from torch.func import functional_call

from cl_orl.errors import UsageError
from cl_orl.nets.layout import Tasks
from cl_orl.nets.parameters import Parameters

Rerun = Callable[[Any], object]
"""Takes another network of the same shape through the pass that is under way."""


@dataclass(frozen=True)
class LayerPass:
    """One linear layer's part in a forward pass. An adapter gets it, and returns new outputs.

    Attributes:
        index: The layer's place in `network.layer_sizes`. The last layer is the head.
        inputs: What the layer was given: [members, rows, inputs].
        outputs: What it made of them, before any normalisation or activation:
            [members, rows, outputs].
        task: The task of all rows, or a `MixedTasks` with each row's in `indices`.
        scratch: Lasts for this pass, so that an adapter can carry values from layer to layer.
        inputs_of: Takes another network of the same shape, with any adapter of its own, through
            this same pass. It returns the `inputs` of each of that network's linear layers.
    """

    index: int
    inputs: Tensor
    outputs: Tensor
    task: Tasks
    scratch: dict[Any, Any]
    inputs_of: Callable[[Parameters], list[Tensor]]


class AdaptedPass:
    """Takes each linear layer of one forward pass, in turn, through an adapter.

    The adapter's parameters get gradients only while the network's do.
    """

    def __init__(self, network: Parameters, task: Tasks, rerun: Rerun) -> None:
        assert network.adapter is not None
        self._adapter, self._task, self._index = network.adapter, task, 0
        self._scratch: dict[Any, Any] = {}
        self._inputs_of = partial(_layer_inputs, rerun, {})
        self._constants = {}
        if torch.is_grad_enabled() and not network.weights.requires_grad:
            self._constants = {name: x.detach() for name, x in self._adapter.named_parameters()}

    def __call__(self, inputs: Tensor, outputs: Tensor, task: Tasks | None = None) -> Tensor:
        """The layer's new outputs. `task` is that of its rows, if they are not the network's."""
        task = self._task if task is None else task
        layer = LayerPass(self._index, inputs, outputs, task, self._scratch, self._inputs_of)
        self._index += 1
        if self._constants:
            changed = functional_call(self._adapter, self._constants, (layer,))
        else:
            changed = self._adapter(layer)
        if not isinstance(changed, Tensor) or changed.shape != outputs.shape:
            raise UsageError(
                f"{type(self._adapter).__name__}.forward must return a tensor like `outputs`, "
                f"{list(outputs.shape)}, for layer {layer.index}."
            )
        return changed


class _Watcher(nn.Module):
    """An adapter that gives each layer to a function."""

    def __init__(self, see: Callable[[LayerPass], Tensor]) -> None:
        super().__init__()
        self.forward = see


def _layer_inputs(
    rerun: Rerun,
    known: dict[Parameters, list[Tensor]],
    network: Parameters,
) -> list[Tensor]:
    """`LayerPass.inputs_of`. Each network is run once, even if the others' adapters ask for it."""

    def see(layer: LayerPass) -> Tensor:
        known[network].append(layer.inputs)
        if network.adapter is None:
            return layer.outputs
        shared = partial(_layer_inputs, rerun, known)
        outputs: Tensor = network.adapter(replace(layer, inputs_of=shared))
        return outputs

    if network not in known:
        known[network] = []
        rerun(network.with_adapter(_Watcher(see)))
    return known[network]
