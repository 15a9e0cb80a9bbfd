"""Which device a tensor is made on, and which devices an operation may mix."""

from functools import cache

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode
from torch.utils._device import _device_constructors
from torch.utils._python_dispatch import TorchDispatchMode, _disable_current_modes

from cl_orl.training.capture.recording import leaves
from tests.simulated_gpu.generators import call_drawing_from, source_of
from tests.simulated_gpu.graphs import synchronise
from tests.simulated_gpu.state import CPU, current, gpu_named, gpu_of

aten = torch.ops.aten
REPORTS = {"device": lambda gpu: gpu, "is_cuda": lambda gpu: True, "is_cpu": lambda gpu: False}
"""What a tensor on a GPU says of itself."""

_FACTORIES = _device_constructors() - {torch.as_tensor, torch.asarray, torch.tensor}
_INDEXING = {"index", "index_put", "_index_put_impl"}
_COPYING = {"copy", "_foreach_copy"}
# Beside the pointwise operations, these take a value as a 0-dim tensor on the host.
_TAKE_A_SCALAR = {"fill", "index_fill", "masked_fill", "index_put", "_index_put_impl"}
_READS_VALUES = {torch.Tag.data_dependent_output, torch.Tag.dynamic_output_shape}
_has_kernel_for = torch._C._dispatch_has_computed_kernel_for_dispatch_key
_clone_storage = torch.UntypedStorage.clone


def clone_storage(storage):
    """`copy.deepcopy` copies a tensor through this."""
    with _disable_current_modes():
        copy = _clone_storage(storage)
    copy.gpu = getattr(storage, "gpu", None)
    return copy


class Placement(TorchFunctionMode):
    """Gives PyTorch `cpu` for each `device` argument, and notes which device was meant."""

    def __torch_function__(self, func, types, args=(), kwargs=None):
        kwargs, name = kwargs or {}, getattr(func, "__name__", "")
        if name in ("numpy", "__array__") and (gpu := gpu_of(args[0])) and not kwargs.get("force"):
            raise TypeError(f"can't convert {gpu} device type tensor to numpy. Use Tensor.cpu()")
        if name == "tolist" and gpu_of(args[0]):
            synchronise()
        device, func, args, kwargs = _device_taken_out(func, name, args, kwargs)
        outer = current.origin
        current.origin = device or (CPU if func in _FACTORIES else (args, kwargs))
        try:
            result = func(*args, **kwargs)
            if device and gpu_of(result) != gpu_named(device):
                current.is_moving = True
                result = result.to(copy=True)
            return result
        finally:
            current.origin, current.is_moving = outer, False


def _device_taken_out(func, name, args, kwargs):
    """The device that a call's result is to be on, if it says so, and that call for a CPU."""
    if name in ("cpu", "cuda"):
        func, args, kwargs = Tensor.to, (args[0], next(iter(args[1:]), name)), {}
    if func is Tensor.to:
        copy = kwargs.get("copy", False)
        options = {key: value for key, value in kwargs.items() if key != "copy"}
        device, dtype, *_ = torch._C._nn._parse_to(*args[1:], **options)
        if args[1:] and isinstance(args[1], Tensor):
            device = args[1].device
        if device is None or device.type == "meta":
            return None, func, args, kwargs
        return device, func, args[:1], {"dtype": dtype, "copy": copy}
    device = kwargs.get("device")
    if device is None and name in ("type_as", "new_tensor"):
        return args[name == "type_as"].device, func, args, kwargs
    if device is None or name == "_parse_to" or str(device) == "meta":
        return None, func, args, kwargs
    return gpu_named(device) or CPU, func, args, kwargs | {"device": CPU}


class Operations(TorchDispatchMode):
    """Refuses what CUDA would, and marks each result with its GPU."""

    @classmethod
    def _should_skip_dynamo(cls):
        return False  # Importing the compiler takes seconds.

    def __torch_dispatch__(self, op, types, args=(), kwargs=None):
        with torch._C.DisableTorchFunction():
            return _launch(op, args, kwargs or {})


def _launch(op, args, kwargs):
    name, tags, written_at = _facts(op)
    inputs = leaves(Tensor, (args, kwargs))
    written = leaves(Tensor, [args[i] if i < len(args) else kwargs.get(k) for i, k in written_at])
    places = set(map(gpu_of, inputs))
    if current.is_moving or not inputs:
        gpu = _gpu_of_call()
    elif name == "set" and args[1:] and isinstance(args[1], torch.UntypedStorage):
        if (gpu := gpu_of(args[0])) != getattr(args[1], "gpu", None):
            raise RuntimeError("Attempted to set the storage of a tensor to one on another device.")
    else:
        gpu = next(iter(places)) if len(places) == 1 else _gpu_of_mixed(op, args, inputs, written)
    if gpu and op.namespace != "aten" and not _has_kernel_for(op.name(), "CUDA"):
        raise NotImplementedError(f"Could not run '{op}' with arguments from the 'CUDA' backend.")
    graph = current.graph
    if graph and (gpu or any(places)) and _waits(op, args, places | {gpu}):
        synchronise()
    is_random = torch.Tag.nondeterministic_seeded in tags
    source = source_of(kwargs.get("generator"), gpu) if is_random else None
    if is_captured := graph and gpu and torch.Tag.inplace_view not in tags:
        assert gpu == graph.stream.device, "A kernel ran on another GPU than the capture's."
        graph.prepare(written, source)
    result = call_drawing_from(source, op, args, kwargs)
    if gpu:
        known = [x.untyped_storage() for x in inputs]
        created = [x for x in leaves(Tensor, result) if x.untyped_storage() not in known]
        for tensor in created:
            tensor.untyped_storage().gpu = None if tensor.is_meta else gpu
        if is_captured and (created or written):
            graph.add(op, args, kwargs, source, created)
    return result


@cache
def _facts(op):
    """Its name, its tags, and the position and name of each argument that it writes to."""
    arguments = enumerate(op._schema.arguments)
    written = [(i, a.name) for i, a in arguments if a.alias_info and a.alias_info.is_write]
    return op.overloadpacket.__name__.rstrip("_"), set(op.tags), written


def _gpu_of_call():
    """PyTorch's own code, such as a backward pass, makes tensors beside those it was given."""
    if isinstance(current.origin, torch.device):
        return gpu_named(current.origin)
    return next(filter(None, map(gpu_of, leaves(Tensor, current.origin))), None)


def _gpu_of_mixed(op, args, inputs, written):
    """Where an operation on tensors of several devices runs, if it is allowed at all."""
    name, tags, _ = _facts(op)
    if name in _COPYING:
        return gpu_of(written[0])
    free = []
    if name in _INDEXING:
        free += [x for x in args[1] if x is not None and not gpu_of(x)]
    if torch.Tag.pointwise in tags or name in _TAKE_A_SCALAR or _is_pointwise(op):
        scalars = (x for x in inputs if x.ndim == 0 and not gpu_of(x))
        free += [x for x in scalars if not any(x is other for other in written)]
    places = {gpu_of(x) for x in inputs if not any(x is other for other in free)}
    if len(places) > 1:
        found = " and ".join(sorted(str(place or CPU) for place in places))
        raise RuntimeError(f"Expected all tensors to be on the same device: {op} got {found}")
    return places.pop()


def _is_pointwise(op):
    """PyTorch does not tag every overload."""
    packet = getattr(aten, _facts(op)[0], op.overloadpacket)
    return any(torch.Tag.pointwise in getattr(packet, name).tags for name in packet.overloads())


def _waits(op, args, places):
    """Whether the host has to wait for it: to copy values either way, or to learn a shape."""
    name, tags, _ = _facts(op)
    if name in _INDEXING:
        return any(x.dtype == torch.bool or not gpu_of(x) for x in args[1] if x is not None)
    if name == "normal":  # It checks that a tensor of deviations has no negative one.
        return isinstance(next(iter(args[1:]), None), Tensor)
    return bool(tags & _READS_VALUES) or (name in (*_COPYING, "_to_copy") and None in places)
