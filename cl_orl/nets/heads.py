"""One linear output layer per task, as a block [members, heads, outputs, features + 1]."""

from typing import Any

import torch
from torch import Tensor, nn

from cl_orl.kernels import rowwise
from cl_orl.kernels.launch import ABSENT
from cl_orl.nets.layout import Layout, MixedTasks, Tasks
from cl_orl.nets.products import affine, powered, product
from cl_orl.nets.second_order import differentiable_gradients


def new_heads(features: int, outputs: int, layout: Layout, members: int) -> Tensor:
    """Each starts as PyTorch's linear layer does. The bias is the last column."""
    heads = [nn.Linear(features, outputs) for _ in range(members * layout.head_count)]
    joined = torch.stack([torch.column_stack([head.weight, head.bias]) for head in heads])
    return joined.view(members, layout.head_count, outputs, features + 1)


def heads_in_use(task: Tasks, heads: int) -> tuple[int, int]:
    """The first head that these rows need, and one past the last."""
    if heads == 1:
        return 0, 1
    first, stop = (0, task.count) if isinstance(task, MixedTasks) else (task, task + 1)
    if not 0 <= first < stop <= heads:
        raise IndexError(f"there is no task {stop - 1}: tasks are 0 to {heads - 1}")
    return first, stop


class TaskHeads:
    """The heads that some rows need, of a `block` [members, heads, outputs, features + 1].

    cl-orl's kernels take each row through its own head. Elsewhere every row passes every head in
    use and keeps its own: wasteful on paper, but one matrix product instead of a loop over tasks.
    """

    def __init__(self, block: Tensor, task: Tasks) -> None:
        first, stop = heads_in_use(task, block.shape[1])
        self.joined: Tensor = block[:, first:stop].flatten(1, 2)
        """Those heads side by side: [members, heads * outputs, features + 1]."""
        self._outputs = block.shape[2]
        self._tasks = task.indices if isinstance(task, MixedTasks) and stop > 1 else None

    def __call__(self, features: Tensor) -> Tensor:
        """The outputs, through autograd: [members, rows, outputs]."""
        if self._goes_by_row(features):
            outputs: Tensor = _ByRow.apply(features, self.joined, self)
            return outputs
        return self.by_product(features, self.joined)

    def by_product(self, features: Tensor, joined: Tensor) -> Tensor:
        """The same, from a matrix product with these `joined` heads."""
        return self._own(affine(self._bias(joined), features, joined[..., :-1].mT))

    def forward(self, features: Tensor) -> Tensor:
        """The outputs, for code that is not differentiated."""
        if not self._goes_by_row(features):
            return self._own(product(features, self.joined[..., :-1].mT, self._bias(self.joined)))
        out = features.new_empty(*features.shape[:2], self._outputs)
        rowwise.own_head([features, *self._for_kernels()], [out], features.shape[2])
        return out

    def backward(
        self,
        delta: Tensor,
        features: Tensor,
        into: Tensor | None,
        *,
        gated: bool = False,
        power: int | None = None,
    ) -> Tensor:
        """The gradient in `features`, or if `gated` in the input of the ReLU that gave them.

        That in `joined` is written `into` a tensor of zeros, if there is one. With a `power`, it
        is the sum of that power of each row's gradient.
        """
        if power is None and self._goes_by_row(features):
            reads = [delta, features, *self._for_kernels()]
            writes = [out := torch.empty_like(features), ABSENT if into is None else into]
            rowwise.own_head_backward(reads, writes, features.shape[2], gated)
            return out
        if self._tasks is not None:
            every = delta.new_zeros(*delta.shape[:2], self.joined.shape[1])
            delta = self._by_head(every).scatter_(2, self._index(), delta.unsqueeze(2)).flatten(2)
        if into is not None:
            by_row = powered(delta, power)
            product(by_row.mT, powered(features, power), out=into[..., :-1])
            torch.sum(by_row, 1, keepdim=True, out=self._bias(into))
        return product(delta, self.joined[..., :-1], gate=features if gated else None)

    def _goes_by_row(self, features: Tensor) -> bool:
        """With one head and several outputs, a matrix product is faster."""
        fits = self._outputs == 1 if self._tasks is None else len(self._tasks) == features.shape[1]
        return fits and rowwise.takes_rows(features)

    def _for_kernels(self) -> tuple[Tensor, Tensor]:
        return self.joined, ABSENT if self._tasks is None else self._tasks.long()

    def _own(self, every: Tensor) -> Tensor:
        if self._tasks is None:
            return every
        return self._by_head(every).gather(2, self._index()).squeeze(2)

    def _by_head(self, every: Tensor) -> Tensor:
        return torch.unflatten(every, 2, (-1, self._outputs))

    def _index(self) -> Tensor:
        assert self._tasks is not None
        return self._tasks.view(1, -1, 1, 1).expand(len(self.joined), -1, 1, self._outputs)

    @staticmethod
    def _bias(joined: Tensor) -> Tensor:
        return joined[..., -1].unsqueeze(1)


class _ByRow(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, features: Tensor, joined: Tensor, heads: TaskHeads) -> Tensor:
        ctx.save_for_backward(features, joined)
        ctx.heads = heads
        return heads.forward(features)

    @staticmethod
    def backward(ctx: Any, delta: Tensor) -> tuple[Tensor | None, ...]:
        features, joined = ctx.saved_tensors
        if torch.is_grad_enabled():
            return differentiable_gradients(ctx, ctx.heads.by_product, [features, joined], delta)
        into = joined.new_zeros(joined.shape) if ctx.needs_input_grad[1] else None
        return ctx.heads.backward(delta, features, into), into, None


def with_one_hot(inputs: Tensor, task: Tasks, layout: Layout) -> Tensor:
    """The inputs, followed by each row's task if the layout tells it that way."""
    if layout.heads != "one_hot":
        return inputs
    codes = torch.eye(layout.tasks, device=inputs.device)
    own = codes[task.indices if isinstance(task, MixedTasks) else task]
    return torch.cat([inputs, own.expand(*inputs.shape[:-1], -1)], dim=-1)
