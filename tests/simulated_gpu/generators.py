"""Generators on a simulated GPU. They draw what a CPU's do from the same seed."""

from weakref import WeakValueDictionary

import torch

from tests.simulated_gpu.state import GPUS, gpu_named

_Real = torch.Generator
_on_gpus = WeakValueDictionary()
"""By address, since an operation is given another Python object for the same generator."""


class _AnyGenerator(type(_Real)):
    def __instancecheck__(cls, value):
        return isinstance(value, _Real)

    def __call__(cls, device="cpu"):
        return super().__call__(device) if gpu_named(device) else _Real(device)


class Generator(_Real, metaclass=_AnyGenerator):
    """Stands in for `torch.Generator`."""

    device = None

    def __new__(cls, device):
        return super().__new__(cls)

    def __init__(self, device):
        self.device, _on_gpus[self._cdata] = gpu_named(device), self


class _DefaultGenerator:
    """A GPU's global generator, which can be pointed at another generator's state."""

    def __init__(self, gpu, source):
        self.device, self._source = gpu, source

    def graphsafe_get_state(self):
        return self._source

    def graphsafe_set_state(self, other):
        self._source = other

    def __getattr__(self, name):
        return getattr(self._source, name)


def stand_ins(one_global_generator):
    """For `torch.cuda`."""
    defaults = tuple(
        _DefaultGenerator(gpu, torch.default_generator if one_global_generator else Generator(gpu))
        for gpu in GPUS
    )
    return {
        "default_generators": defaults,
        "manual_seed_all": lambda seed: [generator.manual_seed(seed) for generator in defaults],
    }


def source_of(generator, gpu):
    """The generator whose state a draw on this GPU advances. None for a draw on the host.

    As in `at::check_generator`, only the type of the generator's device has to fit.
    """
    if generator is None:
        return gpu and torch.cuda.default_generators[gpu.index].graphsafe_get_state()
    if isinstance(generator, _DefaultGenerator):
        return generator.graphsafe_get_state()
    source = _on_gpus.get(generator._cdata)
    if (source is None) != (gpu is None):
        wanted, found = ("cuda", "cpu") if gpu else ("cpu", "cuda")
        raise RuntimeError(f"Expected a '{wanted}' device type for generator but found '{found}'")
    return source


def call_drawing_from(source, op, args, kwargs):
    """Not every random operation takes a generator, so `source` may stand in for the CPU's."""
    usual = torch.default_generator
    if source is None or source is usual or kwargs.get("generator") is not None:
        return op(*args, **kwargs)
    before = usual.get_state()
    usual.set_state(source.get_state())
    try:
        return op(*args, **kwargs)
    finally:
        source.set_state(usual.get_state())
        usual.set_state(before)
