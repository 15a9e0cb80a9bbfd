"""Counting the kept rows that a strategy reads while its hooks run.

The count looks at shapes only and runs no tensor operation, so a recording does not contain it.
"""

from collections import deque
from collections.abc import Hashable, Iterable, Iterator
from typing import Any
from weakref import WeakSet

from torch import Tensor, UntypedStorage, nn
from torch.overrides import TorchFunctionMode

from cl_orl.core.batch import Batch
from cl_orl.core.learner import Learner
from cl_orl.nets.parameters import Parameters
from cl_orl.strategies.base.task import Task
from cl_orl.training.checkpoint.encoding import is_stateless

_GATHERS = {"__getitem__", "index_select", "gather", "take", "take_along_dim", "embedding"}

Draws = dict[Hashable, int]
"""The number of rows in each draw."""


class RowCounter(TorchFunctionMode):
    """A context that adds to `draws` whenever kept states are read.

    Kept states are the observations of a `Batch`, and any other table as wide as an observation.
    Such a table may also be a statistic, so only indexing into it counts.
    """

    def __init__(self, task: Task, holders: Iterable[object]) -> None:
        """It watches what `holders` hold now. The current task's data is not rehearsal."""
        super().__init__()
        self.draws: Draws = {}
        self._width = task.data.observations.shape[1]
        # Weakly, so that a memory's old rows are freed as soon as it has grown.
        self._batches, self._tables = WeakSet[UntypedStorage](), WeakSet[UntypedStorage]()
        self._drawn: dict[UntypedStorage, Draws] = {}
        for held in _contents([*holders, task.earlier]):
            if isinstance(held, Batch):
                if held.task != task.index:
                    self._batches.add(held.observations.untyped_storage())
            elif held.shape[1:] == (self._width,) and task.count < len(held) != len(task.data):
                self._tables.add(held.untyped_storage())

    @property
    def has_rows(self) -> bool:
        return bool(self._batches or self._tables)

    def forget_draws(self) -> None:
        """Call this between two updates."""
        self._drawn.clear()

    def read(self, tensor: Tensor) -> None:
        """Count all of this tensor, if it shows kept states or was drawn from them."""
        storage = tensor.untyped_storage()
        if storage in self._batches:
            self.draws[_place(tensor)] = tensor.numel() // self._width
        elif storage in self._drawn:
            self.draws.update(self._drawn[storage])

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result = func(*args, **(kwargs or {}))
        if not isinstance(result, Tensor):
            return result
        for tensor in _tensors([*args, *(kwargs or {}).values()]):
            storage = tensor.untyped_storage()
            is_kept = storage in self._batches or storage in self._tables
            if not (is_kept or storage in self._drawn) or storage is result.untyped_storage():
                continue  # A view reads nothing yet, and a change in place is a write.
            name = func.__name__
            if is_kept and name in _GATHERS:
                # Columns that are drawn by the same indices are the same rows.
                indices = tuple(_place(other) for other in _tensors(args) if other is not tensor)
                draw: Draws = {indices or object(): result.numel() // self._width}
                self._drawn[result.untyped_storage()] = draw
                self.draws.update(draw)
            elif not (name.endswith("_like") or name.startswith("new_")):
                self.read(tensor)
        return result


def _place(tensor: Tensor) -> Hashable:
    return tensor.untyped_storage(), tensor.storage_offset(), tensor.numel(), tensor._version


def _tensors(arguments: Iterable[Any]) -> Iterator[Tensor]:
    for argument in arguments:
        if isinstance(argument, list | tuple):
            yield from _tensors(argument)
        elif isinstance(argument, Tensor) and not argument.is_sparse:
            yield argument


def _contents(holders: Iterable[object]) -> Iterator[Batch | Tensor]:
    """The batches and tensors in these objects, apart from networks' weights."""
    queue, seen = list(holders), set[int]()
    while queue:
        item = queue.pop()
        if id(item) in seen or isinstance(item, Learner | Parameters | nn.Parameter):
            continue
        seen.add(id(item))
        if isinstance(item, Batch | Tensor):
            yield item
        elif isinstance(item, dict):
            queue += item.values()
        elif isinstance(item, list | tuple | set | deque):
            queue += item
        elif not is_stateless(item):
            queue += getattr(item, "__dict__", {}).values()
