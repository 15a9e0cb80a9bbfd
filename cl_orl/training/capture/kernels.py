"""A recording as a list of kernels with fixed arguments, to call without the Python around them.

Views, allocations and autograd's graph are then settled: on small networks they are a quarter
of an update on a CPU.
"""

from collections import defaultdict
from collections.abc import Callable
from dataclasses import replace
from functools import cache, partial
from typing import Any

import torch
from torch import Tensor
from torch._ops import OpOverload

from cl_orl.kernels.routes import bound
from cl_orl.training.capture.recording import Block, Call, Place, Recording, changed, leaves

_aten = torch.ops.aten
_FACTORY_OPTIONS = {"dtype", "layout", "device", "pin_memory"}
# Functions of `torch` that take exactly the arguments of the operators with their names.
_BOUND_ALIKE = {
    *("abs", "add", "addcmul", "amin", "baddbmm", "bmm", "cat", "clamp", "div", "gather"),
    *("index_select", "mul", "neg", "reciprocal", "relu_", "stack", "sub", "tanh", "where"),
}

_READ_ONLY_SHAPES = (_aten.ones_like, _aten.zeros_like, _aten.full_like)

Pool = defaultdict[int, list[Tensor]]
"""Free buffers by size. Steps that never run at once can share one, and so share the cache."""


class Kernels:
    """Calling it repeats the step into `output`, which the pool's next step may overwrite."""

    def __init__(self, recording: Recording, pool: Pool) -> None:
        self._device, self._buffers = recording.device, dict[Block, Tensor]()
        constant, changing = _split_off_constants(recording.calls)
        for call in constant:
            for kernel in self._bound(call, defaultdict(list)):
                kernel()
        # A temporary has a buffer for as long as it is needed.
        temporaries = {place.block for call in changing for place in call.created}
        last_use = {block: call for call in changing for block in call.blocks}
        self._kernels: list[Callable[[], Any]] = []
        for call in changing:
            self._kernels += self._bound(call, pool)
            for block in call.blocks:
                is_done = last_use[block] is call and block is not recording.result.block
                if is_done and block in temporaries:
                    pool[block.nbytes].append(self._buffers[block])
        self.output = self._tensor(recording.result)

    def __call__(self) -> None:
        with torch.inference_mode():
            for kernel in self._kernels:
                kernel()

    def _bound(self, call: Call, pool: Pool) -> list[Callable[[], Any]]:
        for block in (place.block for place in call.created):
            free, new = pool[block.nbytes], partial(torch.empty, block.nbytes, dtype=torch.uint8)
            self._buffers[block] = free.pop() if free else new(device=self._device)
        if call.op.__name__.startswith(("empty", "new_empty")):
            return []
        return [
            _kernel(call.op, *changed(Place, self._tensor, [call.args, call.kwargs, call.created]))
        ]

    def _tensor(self, place: Place) -> Tensor:
        storage = place.block.storage
        if storage is None:
            storage = self._buffers[place.block].untyped_storage()
        return torch.empty(0, dtype=place.dtype, device=self._device).set_(storage, *place.geometry)


def _split_off_constants(calls: list[Call]) -> tuple[list[Call], list[Call]]:
    """The calls that always give the same tensor, and the others."""
    written = {place.block for call in calls for place in call.written}
    constants: set[Block] = set()
    constant, changing = [], []
    for call in calls:
        shape_only = call.op.overloadpacket in _READ_ONLY_SHAPES
        read = set() if shape_only else {place.block for place in call.read}
        created = {place.block for place in call.created}
        if created and read <= constants and not created & written and not call.is_random:
            constants |= created
            # What it takes a shape from may have no buffer yet, and its own result will do.
            own_shape = replace(call, args=[*call.created, *call.args[1:]])
            constant.append(own_shape if shape_only else call)
        else:
            changing.append(call)
    return constant, changing


def _kernel(op: OpOverload, args: Any, kwargs: Any, outputs: list[Tensor]) -> Callable[[], Any]:
    if launch := bound(op, args, kwargs, outputs):
        return launch
    if not outputs:
        return partial(_entry(op), *args, **kwargs)
    if op in (_aten._to_copy.default, _aten.clone.default):
        return partial(outputs[0].copy_, args[0])
    variant = _out_variant(op)
    if variant is not None and len(outputs) == 1:
        *accepted, out = (argument.name for argument in variant._schema.arguments)
        kept = {name: value for name, value in kwargs.items() if name in accepted}
        return partial(_entry(variant), *args, **kept, **{out: outputs[0]})

    def compute_and_copy() -> None:
        for output, value in zip(outputs, leaves(Tensor, op(*args, **kwargs)), strict=True):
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
