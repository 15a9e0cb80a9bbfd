"""The mixture of anchors that `subspace` trains on one task."""

import torch
from torch import Tensor, nn

from cl_orl.core.batch import Batch
from cl_orl.nets.parameters import Parameters

_NOISE = 0.1


class Mixture(nn.Module):
    """Shares alpha = softmax(n (tanh(z) + 0.1 noise)) of n anchors, of which the last is trained.

    The network itself holds the mixed weights, so a pass costs no more than without anchors. The
    gradients in z and in the last anchor follow from the network's by the chain rule.
    """

    def __init__(self, anchors: Tensor) -> None:
        super().__init__()
        self.anchors, self.old_lengths = anchors, anchors[:-1].norm(dim=1)
        self.z = nn.Parameter(anchors.new_zeros(len(anchors)))
        self.noise, self.slopes = anchors.new_zeros(len(anchors)), anchors.new_zeros(len(anchors))
        """`slopes` is the latest gradient of the learner's loss in the shares."""

    def shares(self, *, noisy: bool = True) -> Tensor:
        logits = self.z.tanh() + _NOISE * self.noise if noisy else self.z.tanh()
        return (len(self.anchors) * logits).softmax(0)

    @torch.no_grad()
    def weights(self) -> Tensor:
        return self.shares() @ self.anchors

    def loss(self, rows: Batch) -> Tensor:
        """A loss with the same gradient in z as the learner's had."""
        return (self.shares() * self.slopes).sum().expand_as(rows.rewards)

    @torch.no_grad()
    def anchor_gradient(self, gradient: Tensor, diversity: float) -> Tensor:
        """From the gradient in the mixed weights to that in the last anchor. It sets `slopes`.

        That includes the gradient of diversity * mean_i cos^2(last anchor, anchor i).
        """
        self.slopes.copy_(self.anchors @ gradient)
        old, new = self.anchors[:-1], self.anchors[-1]
        length = new.dot(new).sqrt()
        cosines = old @ new / (self.old_lengths * length)
        spread = (cosines / self.old_lengths) @ old - new * (cosines.dot(cosines) / length)
        return torch.add(self.shares()[-1] * gradient, spread * (2 * diversity / len(old) / length))


def read_own(network: Parameters, flat: Tensor, task: int) -> Tensor:
    """The entries of a vector like the network's weights that serve this task."""
    return torch.cat([tensor.flatten() for tensor in _own(network, flat, task)])


def write_own(network: Parameters, flat: Tensor, task: int, values: Tensor) -> None:
    """Set the entries that `read_own` gives."""
    tensors = _own(network, flat, task)
    for tensor, own in zip(tensors, values.split([x.numel() for x in tensors]), strict=True):
        tensor.copy_(own.view_as(tensor))


def _own(network: Parameters, flat: Tensor, task: int) -> list[Tensor]:
    """All that lies before the heads is one piece, which is quicker to copy than its tensors."""
    if network.heads == 1:
        return [flat]
    return [flat[: sum(network.sizes[: -network.per_task])], *network.head_tensors(flat, task)]
