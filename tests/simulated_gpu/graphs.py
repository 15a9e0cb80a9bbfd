"""Streams and CUDA graphs, as "CUDA semantics" in PyTorch's manual describes them."""

import itertools
import weakref
from collections import defaultdict
from contextlib import contextmanager
from dataclasses import dataclass

import torch
from torch import Tensor
from torch.utils._python_dispatch import _disable_current_modes

from cl_orl.training.capture.recording import changed, leaves
from tests.simulated_gpu.generators import call_drawing_from, source_of
from tests.simulated_gpu.state import CPU, current, gpu_named, gpu_of

_STREAMS_PER_POOL = 32
_streams_dealt = defaultdict(itertools.count)


def synchronise(device=None):
    """The host waits for the GPU. That is an error during a capture, and spoils the capture."""
    if current.graph is not None:
        current.graph.is_spoiled = True
        raise RuntimeError("CUDA error: operation not permitted when stream is capturing")


@dataclass(frozen=True)
class _Stream:
    device: torch.device
    number: tuple[int, int] | None = None
    """Its priority and its place in that pool. None for the default stream."""

    def synchronize(self):
        synchronise()


def _new_stream(device="cuda", priority=0):
    gpu = gpu_named(device)
    return _Stream(gpu, (priority, next(_streams_dealt[gpu, priority]) % _STREAMS_PER_POOL))


def _current_stream(device="cuda"):
    gpu = gpu_named(device)
    return current.streams.get(gpu, _Stream(gpu))


@contextmanager
def _on_device(device):
    before, current.gpu = current.gpu, gpu_named(device)
    try:
        yield
    finally:
        current.gpu = before


@contextmanager
def _on_stream(stream):
    before, current.streams = current.streams, current.streams | {stream.device: stream}
    try:
        with _on_device(stream.device):
            yield
    finally:
        current.streams = before


@contextmanager
def _capturing(graph, pool=None, stream=None, capture_error_mode="global"):
    with _on_stream(stream or _new_stream()):
        graph.capture_begin()
        try:
            yield
        finally:
            graph.capture_end()


class _Address:
    """Where a tensor lay at capture. A graph does not keep that memory alive."""

    def __init__(self, tensor):
        self._storage, self._start = weakref.ref(tensor.untyped_storage()), tensor.data_ptr()
        self._dtype = tensor.dtype
        self._geometry = tensor.storage_offset(), tensor.shape, tensor.stride()

    def tensor(self):
        if (storage := self._storage()) is not None:
            tensor = torch.empty(0, dtype=self._dtype).set_(storage, *self._geometry)
            if tensor.data_ptr() == self._start:
                return tensor
        raise AssertionError("A graph was replayed on memory that has been freed.")


class CUDAGraph:
    """A capture has to run the kernels for their results' shapes, and undoes them at its end."""

    def __init__(self):
        self.stream, self.registered, self.is_spoiled = None, set(), False
        self._kernels, self._pool = [], []
        self._contents, self._positions = {}, {}
        """What the storages and the generators held before the capture."""

    def register_generator_state(self, generator):
        """It allocates the seed and the offset on the current device."""
        source = source_of(generator, current.gpu)
        assert source.device in (current.gpu, CPU), "A generator was registered on another GPU."
        self.registered.add(source)

    def capture_begin(self, pool=None, capture_error_mode="global"):
        self.stream = _current_stream()
        if self.stream.number is None:
            raise RuntimeError("CUDA graphs must be captured on a non-default stream.")
        self.registered.add(source_of(None, current.gpu))
        current.graph = self

    def prepare(self, written, source):
        """Call this before a kernel that changes these tensors, and may draw from `source`."""
        if source is not None:
            if source not in self.registered and torch.__version__ < "2.14":
                raise RuntimeError("The generator is not registered with the capturing graph.")
            self._positions.setdefault(source, source.get_state())
        for storage in (tensor.untyped_storage() for tensor in written):
            if storage not in self._contents:
                self._contents[storage] = storage.clone()

    def add(self, op, args, kwargs, source, created):
        """A scalar on the host is frozen into the kernel's arguments."""
        parts = changed(Tensor, lambda x: _Address(x) if gpu_of(x) else x.clone(), [args, kwargs])
        self._kernels.append((op, source, [*parts, list(map(_Address, created))]))
        self._pool += [tensor.untyped_storage() for tensor in created]

    def capture_end(self):
        current.graph = None
        with _bare():
            for storage, contents in self._contents.items():
                storage.copy_(contents)
            for storage in self._pool:
                storage.fill_(255)  # As floats, these bytes are NaN.
            for source, position in self._positions.items():
                source.set_state(position)
        self._contents, self._positions = {}, {}
        if self.is_spoiled:
            raise RuntimeError(
                "CUDA error: operation failed due to a previous error during capture"
            )

    def replay(self):
        with _bare():
            for op, source, parts in self._kernels:
                args, kwargs, created = changed(_Address, _Address.tensor, parts)
                results = leaves(Tensor, call_drawing_from(source, op, args, kwargs))
                for tensor, result in zip(created, results, strict=False):
                    tensor.copy_(result)


@contextmanager
def _bare():
    with _disable_current_modes(), torch._C.DisableTorchFunction(), torch.inference_mode():
        yield


STAND_INS = {
    "CUDAGraph": CUDAGraph,
    "Stream": _new_stream,
    "current_device": lambda: current.gpu.index,
    "current_stream": _current_stream,
    "device": _on_device,
    "graph": _capturing,
    "is_current_stream_capturing": lambda: current.graph is not None,
    "stream": _on_stream,
    "synchronize": synchronise,
}
"""For `torch.cuda`."""
