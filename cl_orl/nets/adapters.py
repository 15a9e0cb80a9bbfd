"""How a strategy's module changes the outputs of a network's layers."""

from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn
from torch.func import functional_call

from cl_orl.errors import UsageError
from cl_orl.nets.layout import Tasks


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
    """

    index: int
    inputs: Tensor
    outputs: Tensor
    task: Tasks
    scratch: dict[Any, Any]


class AdaptedPass:
    """Takes each linear layer of one forward pass, in turn, through an adapter.

    The adapter's parameters get gradients only if the pass `is_trained`, as a network's do.
    """

    def __init__(self, adapter: nn.Module, task: Tasks, *, is_trained: bool) -> None:
        self._adapter, self._task, self._index = adapter, task, 0
        self._scratch: dict[Any, Any] = {}
        self._constants = {}
        if torch.is_grad_enabled() and not is_trained:
            self._constants = {name: x.detach() for name, x in adapter.named_parameters()}

    def __call__(self, inputs: Tensor, outputs: Tensor) -> Tensor:
        layer = LayerPass(self._index, inputs, outputs, self._task, self._scratch)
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
