"""One linear output layer per task, as a block [members, heads, outputs, features + 1]."""

import torch
from torch import Tensor, nn

from cl_orl.nets.layout import Layout, MixedTasks, Tasks
from cl_orl.nets.relu_stack import Layer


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


def head_layer(heads: Tensor, first: int, stop: int) -> Layer:
    """These heads side by side.

    Every row passes every head in use and keeps its own: wasteful on paper, but one matrix
    product instead of a loop over tasks.
    """
    joined = heads[:, first:stop].flatten(1, 2)
    return Layer(joined[..., :-1].mT, joined[..., -1].unsqueeze(1))


def own_outputs(every: Tensor, task: Tasks, outputs: int) -> Tensor:
    """Each row's own head's part of what `head_layer` gave: [members, rows, outputs]."""
    members, rows, width = every.shape
    if width == outputs or not isinstance(task, MixedTasks):
        return every
    own = task.indices.view(1, -1, 1, 1).expand(members, -1, 1, outputs)
    return every.view(members, rows, -1, outputs).gather(2, own).squeeze(2)


def with_one_hot(inputs: Tensor, task: Tasks, layout: Layout) -> Tensor:
    """The inputs, followed by each row's task if the layout tells it that way."""
    if layout.heads != "one_hot":
        return inputs
    codes = torch.eye(layout.tasks, device=inputs.device)
    own = codes[task.indices if isinstance(task, MixedTasks) else task]
    return torch.cat([inputs, own.expand(*inputs.shape[:-1], -1)], dim=-1)
