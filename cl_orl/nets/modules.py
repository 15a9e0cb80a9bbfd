"""An ordinary PyTorch module, trained as one flat vector like any other network."""

import copy
from collections.abc import Sequence

import torch
from torch import Tensor, nn

from cl_orl.errors import UsageError
from cl_orl.nets.parameters import Parameters


class ModuleWeights(Parameters):
    """The parameters and float buffers of `module`, which become views of the vector `weights`.

    The module is called as usual. It has no per-task heads. Buffers, and parameters that do not
    require gradients, are saved and copied with the others but never trained.
    """

    per_task = 0

    def __init__(self, module: nn.Module) -> None:
        self.module, self.heads = module, 1
        tensors = self._tensors()
        if not tensors or any(tensor.dtype != torch.float32 for tensor in tensors):
            raise UsageError(f"{type(module).__name__} must have parameters, all in float32.")
        self.shapes = [tuple(tensor.shape) for tensor in tensors]
        self.sizes = [tensor.numel() for tensor in tensors]
        self.weights = tensors[0].new_empty(0).set_(tensors[0].untyped_storage())
        if not self.is_bound():
            self.weights = torch.cat([tensor.detach().flatten() for tensor in tensors])
            for tensor, view in zip(tensors, self.blocks(self.weights), strict=True):
                tensor.data = view

    def __eq__(self, other: object) -> bool:
        return isinstance(other, ModuleWeights) and other.module is self.module

    def __hash__(self) -> int:
        return id(self.module)

    def is_bound(self) -> bool:
        """Whether the module's tensors are views of `weights`. Another vector may take them."""
        if len(self.weights) != sum(self.sizes):
            return False
        pairs = zip(self._tensors(), self.blocks(self.weights.detach()), strict=True)
        return all(own.data_ptr() == view.data_ptr() and own.is_contiguous() for own, view in pairs)

    def copy(self) -> "ModuleWeights":
        return ModuleWeights(copy.deepcopy(self.module))

    def shared_tensors(self, flat: Tensor) -> list[Tensor]:
        return self.blocks(flat)

    def gradient_sources(self) -> list[Tensor]:
        return [self.weights, *(tensor for tensor in self._tensors() if tensor.requires_grad)]

    def flat_gradient(self, gradients: Sequence[Tensor | None]) -> Tensor:
        direct, *others = gradients
        total = torch.zeros_like(self.weights) if direct is None else direct.clone()
        pairs = zip(self._tensors(), self.blocks(total), strict=True)
        views = [view for tensor, view in pairs if tensor.requires_grad]
        for view, gradient in zip(views, others, strict=True):
            if gradient is not None:
                view += gradient
        return total

    def frozen(self) -> Tensor | None:
        flags = [torch.full_like(x, not x.requires_grad, dtype=torch.bool) for x in self._tensors()]
        is_all_trained = all(tensor.requires_grad for tensor in self._tensors())
        return None if is_all_trained else torch.cat([flag.flatten() for flag in flags])

    def linear_layers(self) -> list[tuple[Tensor, Tensor]]:
        layers = [layer for layer in self.module.modules() if isinstance(layer, nn.Linear)]
        return [(x.weight.data.T, x.bias.data) for x in layers if x.bias is not None]

    def _tensors(self) -> list[Tensor]:
        buffers = [buffer for buffer in self.module.buffers() if buffer.dtype == torch.float32]
        return [*self.module.parameters(), *buffers]


def as_network(network: Parameters | nn.Module) -> Parameters:
    """The network itself, or the `ModuleWeights` of a PyTorch module."""
    return ModuleWeights(network) if isinstance(network, nn.Module) else network
