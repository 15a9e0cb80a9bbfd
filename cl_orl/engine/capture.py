"""Record the kernels of a step once, then call them again without the Python around them.

This does on a CPU what a CUDA graph does on a GPU, under the same rules: fixed shapes,
state changed in place, and nothing read back. Views, allocations and autograd's graph are
settled at recording time; on small networks they are a quarter of an update.
"""

import logging
from collections import defaultdict
from collections.abc import Callable, Hashable
from functools import cache, partial
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch._ops import OpOverload
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves, tree_map_only

log = logging.getLogger(__name__)

_aten = torch.ops.aten
_FACTORY_OPTIONS = {"dtype", "layout", "device", "pin_memory"}
# Functions of `torch` that take exactly the arguments of the operators with their names.
_BOUND_ALIKE = {
    *("abs", "add", "addcmul", "amin", "baddbmm", "bmm", "cat", "clamp", "div", "gather"),
    *("index_select", "mul", "neg", "reciprocal", "relu_", "stack", "sub", "tanh", "where"),
}

Pool = defaultdict[int, list[Tensor]]
"""Free buffers by size. Steps that never run at once can share one, and so share the cache."""


class Repeater:
    """Runs steps of a few kinds over and over, and records each kind once it has settled."""

    def __init__(self, *, records: bool) -> None:
        self.records = records
        self.replays: dict[Hashable, Callable[[], Tensor] | None] = {}
        self._pool: Pool = defaultdict(list)

    def run(self, kind: Hashable, step: Callable[[], Tensor]) -> Tensor:
        if not self.records:
            return step()
        if kind not in self.replays:
            # The first step of each kind may set things up, and must not be repeated.
            self.replays[kind] = None
            return step()
        if (replay := self.replays[kind]) is not None:
            return replay().clone()
        result, self.replays[kind], obstacle = capture(step, self._pool)
        if obstacle:
            log.warning("Updates cannot be recorded, and so run slower: %s.", obstacle)
            self.records = False
        return result


class Captured(NamedTuple):
    """`replay()` repeats the step. Its result is overwritten by the pool's next replay."""

    first_result: Tensor
    replay: Callable[[], Tensor] | None
    """None if the step broke the rules, which `obstacle` then names."""
    obstacle: str = ""


def capture(step: Callable[[], Tensor], pool: Pool) -> Captured:
    """Run `step` once, for real, and return a way to run it again."""
    with _Recorder() as recorder:
        result = step()
    if recorder.obstacle:
        return Captured(result, None, recorder.obstacle)
    kernels, output = _bind(_without_constants(recorder.calls), _Place.of(result), pool)

    def replay() -> Tensor:
        with torch.inference_mode():
            for kernel in kernels:
                kernel()
        return output

    return Captured(result, replay)


class _Place:
    """Where a tensor lay at one moment. Holding its storage keeps that address unique."""

    def __init__(self, tensor: Tensor) -> None:
        self.storage, self.dtype = tensor.untyped_storage(), tensor.dtype
        self.address = self.storage.data_ptr()
        self.geometry = (tensor.storage_offset(), tensor.shape, tensor.stride())

    @classmethod
    def of(cls, tree: Any) -> Any:
        return tree_map_only(Tensor, cls, tree)

    @classmethod
    def within(cls, tree: Any) -> list["_Place"]:
        return [leaf for leaf in tree_leaves(tree) if isinstance(leaf, cls)]


class _Call(NamedTuple):
    op: OpOverload
    args: tuple[Any, ...]
    kwargs: dict[str, Any]
    created: list[_Place]


class _Recorder(TorchDispatchMode):
    def __init__(self) -> None:
        super().__init__()
        self.calls: list[_Call] = []
        self.obstacle = ""

    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        return False  # Nothing is compiled here, and importing the compiler takes seconds.

    def __torch_dispatch__(self, op: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        inputs = _Place.of((args, kwargs or {}))
        result = op(*args, **(kwargs or {}))
        if _involves_host(op, args):
            self.obstacle = self.obstacle or f"{op} moves values to or from Python"
        addresses = {place.address for place in _Place.within(inputs)}
        created = [p for p in _Place.within(_Place.of(result)) if p.address not in addresses]
        if created or (op._schema.is_mutable and torch.Tag.inplace_view not in op.tags):
            self.calls.append(_Call(op, inputs[0], inputs[1], created))
        return result


def _involves_host(op: OpOverload, args: Any) -> bool:
    if op is _aten.index.Tensor:
        return any(index is not None and index.dtype == torch.bool for index in args[1])
    reads = {torch.Tag.data_dependent_output, torch.Tag.dynamic_output_shape} & set(op.tags)
    return bool(reads) or op is _aten.lift_fresh.default


def _without_constants(calls: list[_Call]) -> list[_Call]:
    """Drop the calls that always give the same tensor, whose recorded result then stays."""
    written = {
        place.address
        for call in calls
        if call.op._schema.is_mutable
        for place in _Place.within((call.args, call.kwargs))
    }
    constants: set[int] = set()
    kept = []
    for call in calls:
        shape_only = call.op.overloadpacket in (_aten.ones_like, _aten.zeros_like, _aten.full_like)
        read = set() if shape_only else {p.address for p in _Place.within((call.args, call.kwargs))}
        created = {place.address for place in call.created}
        random = torch.Tag.nondeterministic_seeded in call.op.tags
        if created and read <= constants and not created & written and not random:
            constants |= created
        else:
            kept.append(call)
    return kept


def _bind(calls: list[_Call], result: _Place, pool: Pool) -> tuple[list[Callable[[], Any]], Tensor]:
    """Give each temporary a buffer for as long as it is needed, and fix every argument."""
    last_use = {p.address: i for i, call in enumerate(calls) for p in _Place.within(call)}
    buffers: dict[int, Tensor] = {}

    def tensor(place: _Place) -> Tensor:
        buffer = buffers.get(place.address)
        storage = place.storage if buffer is None else buffer.untyped_storage()
        return torch.empty(0, dtype=place.dtype).set_(storage, *place.geometry)

    kernels = []
    for i, call in enumerate(calls):
        for place in call.created:
            size = place.storage.nbytes()
            free = pool[size]
            buffers[place.address] = free.pop() if free else torch.empty(size, dtype=torch.uint8)
        args, kwargs, outputs = tree_map_only(_Place, tensor, call[1:])
        if not call.op.__name__.startswith(("empty", "new_empty")):
            kernels.append(_kernel(call.op, args, kwargs, outputs))
        for address in dict.fromkeys(place.address for place in _Place.within(call)):
            if last_use[address] == i and address in buffers and address != result.address:
                pool[len(buffers[address])].append(buffers[address])
    return kernels, tensor(result)


def _kernel(op: OpOverload, args: Any, kwargs: Any, outputs: list[Tensor]) -> Callable[[], Any]:
    if not outputs:
        return partial(_entry(op), *args, **kwargs)
    variant = _out_variant(op)
    if variant is not None and len(outputs) == 1:
        *accepted, out = (argument.name for argument in variant._schema.arguments)
        kept = {name: value for name, value in kwargs.items() if name in accepted}
        return partial(_entry(variant), *args, **kept, **{out: outputs[0]})

    def compute_and_copy() -> None:
        results = [leaf for leaf in tree_leaves(op(*args, **kwargs)) if isinstance(leaf, Tensor)]
        for output, value in zip(outputs, results, strict=True):
            output.copy_(value)

    return compute_and_copy


def _entry(op: OpOverload) -> Callable[..., Any]:
    """The cheapest way to call `op`. PyTorch's own bindings skip a generic argument parser."""
    name = op.overloadpacket.__name__
    entry: Callable[..., Any] = getattr(torch, name) if name in _BOUND_ALIKE else op._op
    return entry


@cache
def _out_variant(op: OpOverload) -> OpOverload | None:
    """The overload of `op` that takes the same arguments and writes into one more."""
    wanted = [(argument.name, str(argument.type)) for argument in op._schema.arguments]
    without_options = [argument for argument in wanted if argument[0] not in _FACTORY_OPTIONS]
    for name in op.overloadpacket.overloads():
        variant: OpOverload = getattr(op.overloadpacket, name)
        *arguments, last = variant._schema.arguments
        signature = [(argument.name, str(argument.type)) for argument in arguments]
        if last.is_out and signature in (wanted, without_options):
            return variant
    return None
