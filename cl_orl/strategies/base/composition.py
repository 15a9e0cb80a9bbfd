"""How `compose` weights the earlier policies, and mixes their features into a new one."""

import torch
from torch import Tensor, nn
from torch.nn.functional import gelu

from cl_orl.nets.adapters import LayerPass
from cl_orl.nets.parameters import Parameters
from cl_orl.strategies.base.growing import Frozen, MemberLinear
from cl_orl.strategies.base.quadratic import least_nonnegative

_RIDGE, _TEXT_TEMPERATURE = 1e-3, 0.1


def attention(
    actions: list[Tensor], wanted: Tensor, cosines: list[Tensor], most: int
) -> dict[int, float]:
    """Weights that sum to 1, by each policy's place, for the `most` policies that have the largest.

    They bring the weighted mean of the policies' `actions` closest to the `wanted` ones. Given the
    `cosines` of the tasks' descriptions, they are averaged with a softmax of those.
    """
    errors = (torch.stack(actions) - wanted).flatten(1).double().cpu()
    products = errors @ errors.T
    products = products / products.diagonal().mean().clamp_min(1e-30)
    # The least w'Mw among such weights is in proportion to the least x'Mx / 2 - sum(x), x >= 0.
    ones = products.new_ones(len(errors))
    weights = least_nonnegative(products + _RIDGE * ones.diag(), -ones)
    weights = weights / weights.sum()
    if cosines:
        weights = weights + (torch.stack(cosines) / _TEXT_TEMPERATURE).softmax(0)
    largest, places = weights.topk(min(most, int(weights.count_nonzero())))
    return dict(zip(places.tolist(), (largest / largest.sum()).tolist(), strict=True))


class Decoder(nn.Module):
    """From a policy's own features and the earlier policies' to a change of its head's output.

    Args:
        shares: The weight of each earlier task's features, by that task.
    """

    def __init__(self, network: Parameters, width: int, shares: dict[int, float]) -> None:
        super().__init__()
        (features, outputs), self.shares = network.layer_sizes[-1], shares
        self.inner, self.norm = (
            MemberLinear(network.members, 2 * features, width),
            nn.LayerNorm(width),
        )
        self.outer = MemberLinear(network.members, width, outputs, 0.0)
        self.to(network.weights.device)

    def forward(self, own: Tensor, earlier: list[Tensor]) -> Tensor:
        first, *others = (x * share for x, share in zip(earlier, self.shares.values(), strict=True))
        hidden = self.inner(torch.cat([own, sum(others, first)], dim=2))
        change: Tensor = self.outer(self.norm(gelu(hidden)))
        return change


class Composition(nn.Module):
    """The adapter of a task: any of its `own`, and at the head a decoder of `sources`' features."""

    def __init__(self, own: nn.Module | None, decoder: Decoder, sources: list[Frozen]) -> None:
        super().__init__()
        self.own, self.decoder, self.sources = own, decoder, sources
        self.head = len(sources[0].network.layer_sizes) - 1

    def forward(self, layer: LayerPass) -> Tensor:
        outputs = layer.outputs if self.own is None else self.own(layer)
        if layer.index < self.head:
            return outputs
        earlier = [layer.inputs_of(source.network)[-1] for source in self.sources]
        return torch.add(outputs, self.decoder(layer.inputs, earlier))
