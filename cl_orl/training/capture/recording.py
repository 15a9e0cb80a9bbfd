"""The tensor operations of one step, written down while it runs."""

from collections.abc import Callable
from contextvars import ContextVar
from dataclasses import dataclass
from functools import cache, cached_property
from typing import Any, TypeVar
from weakref import WeakKeyDictionary

import torch
from torch import Tensor
from torch._ops import OpOverload
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode

from cl_orl.randomness import global_generator

T = TypeVar("T")
_aten = torch.ops.aten
_TREES, _NUMBERS = (dict, list, tuple), {int, float, bool}
_recorder: ContextVar["_Recorder | None"] = ContextVar("recorder", default=None)


@dataclass(eq=False)
class Block:
    """The memory behind some tensors."""

    nbytes: int
    device: torch.device
    storage: torch.UntypedStorage | None
    """None for a temporary, which the step itself makes. Holding those would take gigabytes."""


@dataclass(frozen=True)
class Place:
    """Where a tensor lay at one moment."""

    block: Block
    dtype: torch.dtype
    geometry: tuple[Any, ...]
    """Its offset, shape and strides."""


def leaves(kind: type[T], tree: Any) -> list[T]:
    """Those of this kind in an operation's arguments. PyTorch's own takes five times as long."""
    if not isinstance(tree, _TREES):
        return [tree] if isinstance(tree, kind) else []
    found: list[T] = []
    for branch in tree.values() if isinstance(tree, dict) else tree:
        if isinstance(branch, _TREES):
            found += leaves(kind, branch)
        elif isinstance(branch, kind):
            found.append(branch)
    return found


def changed(kind: type | tuple[type, ...], change: Callable[[Any], Any], tree: Any) -> Any:
    """The same arguments, with each of those `leaves` changed."""
    if not isinstance(tree, _TREES):
        return change(tree) if isinstance(tree, kind) else tree
    if isinstance(tree, dict):
        return {key: changed(kind, change, branch) for key, branch in tree.items()}
    return [x if type(x) in _NUMBERS else changed(kind, change, x) for x in tree]


@dataclass(frozen=True, eq=False)
class Call:
    """One recorded operation, with its arguments and the tensors that it creates."""

    op: OpOverload
    args: list[Any]
    kwargs: dict[str, Any]
    created: list[Place]

    @cached_property
    def read(self) -> list[Place]:
        return leaves(Place, (self.args, self.kwargs))

    @cached_property
    def blocks(self) -> list[Block]:
        """Each that it touches, once."""
        return list(dict.fromkeys(place.block for place in self.read + self.created))

    @property
    def is_random(self) -> bool:
        return torch.Tag.nondeterministic_seeded in self.op.tags

    @cached_property
    def written(self) -> list[Place]:
        """The arguments that it changes in place."""
        if not self.op._schema.is_mutable:
            return []
        schema = self.op._schema.arguments
        given = dict(zip((argument.name for argument in schema), self.args, strict=False))
        names = (a.name for a in schema if a.alias_info and a.alias_info.is_write)
        return leaves(Place, [(given | self.kwargs).get(name) for name in names])


@dataclass(frozen=True)
class Recording:
    """The operations of one step, in order."""

    calls: list[Call]
    result: Place
    device: torch.device
    obstacle: str
    """Why the calls cannot stand in for the step. It is empty if they can."""

    @cached_property
    def program(self) -> list[str]:
        """Each call with its exact arguments. Two recordings that do the same have equal ones."""
        numbers: dict[Block, int] = {}

        def named(own: Any) -> Any:
            if not isinstance(own, Place):
                return own._cdata
            storage, number = own.block.storage, numbers.setdefault(own.block, len(numbers))
            return number, None if storage is None else storage._cdata, own.dtype, own.geometry

        calls = [[call.op, call.args, call.kwargs, call.created] for call in self.calls]
        return list(map(repr, changed((Place, torch.Generator), named, [*calls, self.result])))

    def state(self) -> list[Tensor]:
        """All that the step changes and that outlasts it."""
        types = {place.block: place.dtype for call in self.calls for place in call.written}
        return [
            torch.empty(0, dtype=dtype, device=self.device).set_(block.storage)
            for block, dtype in types.items()
            if block.storage is not None
        ]

    def generators(self) -> list[torch.Generator]:
        """Those that the step draws from."""
        usual = global_generator(self.device)
        return list({c.kwargs.get("generator") or usual for c in self.calls if c.is_random})


def record(step: Callable[[], Tensor], device: torch.device) -> tuple[Tensor, Recording]:
    """Run `step` once, for real."""
    token = _recorder.set(recorder := _Recorder(device))
    try:
        with _HostReads(), recorder:
            result = step()
    finally:
        _recorder.reset(token)
    return result, Recording(recorder.calls, recorder.place(result), device, recorder.obstacle)


def refuse(obstacle: str) -> None:
    """If a step is being recorded, note why its calls cannot stand in for it."""
    if (recorder := _recorder.get()) is not None:
        recorder.obstacle = recorder.obstacle or obstacle


class _HostReads(TorchFunctionMode):
    """Notices the methods that read a CPU's tensor without calling any operation."""

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        name = getattr(func, "__name__", "")
        if name in ("tolist", "numpy", "__array__", "__dlpack__", "__repr__"):
            refuse(f"Tensor.{name} moves values to Python")
        return func(*args, **(kwargs or {}))


class _Recorder(TorchDispatchMode):
    def __init__(self, device: torch.device) -> None:
        super().__init__()
        self.calls: list[Call] = []
        self.obstacle = ""
        self._device, self._blocks = device, WeakKeyDictionary[torch.UntypedStorage, Block]()

    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        return False  # Nothing is compiled here, and importing the compiler takes seconds.

    def __torch_dispatch__(self, op: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        placed, placed_by_name = changed(Tensor, self.place, (args, kwargs or {}))
        result = op(*args, **(kwargs or {}))
        fresh = [x for x in leaves(Tensor, result) if x.untyped_storage() not in self._blocks]
        created = [self.place(output, temporary=True) for output in fresh]
        call = Call(op, placed, placed_by_name, created)
        if _involves_host(op, args):
            self.obstacle = self.obstacle or f"{op} moves values to or from Python"
        if call.created or (op._schema.is_mutable and torch.Tag.inplace_view not in op.tags):
            self.calls.append(call)
            if any(block.device != self._device for block in call.blocks):
                self.obstacle = self.obstacle or f"{op} uses a tensor that is not on {self._device}"
        return result

    def place(self, tensor: Tensor, *, temporary: bool = False) -> Place:
        storage = tensor.untyped_storage()
        if (block := self._blocks.get(storage)) is None:
            block = self._blocks[storage] = Block(0, tensor.device, None if temporary else storage)
        block.nbytes = storage.nbytes()  # An `out` argument may have grown.
        return Place(block, tensor.dtype, (tensor.storage_offset(), tensor.shape, tensor.stride()))


def _involves_host(op: OpOverload, args: Any) -> bool:
    if op.overloadpacket in (_aten.index, _aten.index_put, _aten.index_put_):
        return any(index is not None and index.dtype == torch.bool for index in args[1])
    return _reads_values(op)


@cache
def _reads_values(op: OpOverload) -> bool:
    reads = {torch.Tag.data_dependent_output, torch.Tag.dynamic_output_shape} & set(op.tags)
    return bool(reads) or op is _aten.lift_fresh.default
