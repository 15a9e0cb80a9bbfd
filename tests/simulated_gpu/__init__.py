"""Two simulated GPUs, on which the code that is meant for CUDA runs with real values.

A tensor "on a GPU" is a CPU tensor whose storage is marked with a CUDA device. It reports that
device, and is held to CUDA's rules: `tensors.py` has those of operations, `generators.py` those
of random draws, and `graphs.py` those of streams and graphs.

The kernels and the random numbers are still the CPU's, and each kernel ends before the next one
starts. So this cannot show a GPU's speed, memory or rounding, or a race between streams.
"""

import threading
from contextlib import contextmanager

import pytest
import torch
from torch.autograd.function import BackwardCFunction

from cl_orl.training.capture import cuda_graphs
from tests.simulated_gpu import generators, graphs, tensors
from tests.simulated_gpu.state import GPUS, gpu_of


@contextmanager
def simulated_gpus(*, one_global_generator=False):
    """Within it PyTorch sees two GPUs, as does each thread that is started there.

    Each has a global generator of its own, so code that draws both there and on the host gets
    other numbers than on a CPU alone. With `one_global_generator` it gets the same.
    """
    cuda = {
        "is_available": lambda: True,
        "device_count": lambda: len(GPUS),
        "init": lambda: None,
        "get_device_name": lambda device=None: "Simulated GPU",
        **generators.stand_ins(one_global_generator),
        **graphs.STAND_INS,
    }
    with pytest.MonkeyPatch.context() as patch:
        for name, stand_in in cuda.items():
            patch.setattr(torch.cuda, name, stand_in)
        patch.setattr(torch, "Generator", generators.Generator)
        for name, report in tensors.REPORTS.items():
            patch.setattr(torch.Tensor, name, _unless_on_host(name, report), raising=False)
        patch.setattr(torch.UntypedStorage, "clone", tensors.clone_storage)
        # Modes are a thread's own, and PyTorch leaves a function mode during a backward pass.
        patch.setattr(threading.Thread, "run", _under_the_rules()(threading.Thread.run))
        patch.setattr(BackwardCFunction, "apply", _with_placement()(BackwardCFunction.apply))
        try:
            with _under_the_rules():
                yield
        finally:
            cuda_graphs._free_streams.cache_clear()


@contextmanager
def _under_the_rules():
    with tensors.Placement(), tensors.Operations():
        yield


@contextmanager
def _with_placement():
    with tensors.Placement():
        yield


def _unless_on_host(name, report):
    usual = getattr(torch.Tensor, name)

    def get(tensor):
        with torch._C.DisableTorchFunction():
            return report(gpu) if (gpu := gpu_of(tensor)) else usual.__get__(tensor)

    return property(get)
