"""Which device, how many threads and which precision a run uses."""

import logging
import re
from collections.abc import Iterator
from contextlib import contextmanager

import torch

from cl_orl.envs.rollouts import usable_cores
from cl_orl.errors import UsageError
from cl_orl.kernels.launch import AVAILABLE, kernels_on
from cl_orl.kernels.routes import ROUTED, install

log = logging.getLogger(__name__)

# Layers a few hundred wide give more threads too little to share.
_MOST_THREADS = 4


def choose_device(name: str) -> torch.device:
    """`auto` is the first GPU that works, or else the CPU."""
    if (name := name.lower()) == "cpu":
        return torch.device("cpu")
    if name == "auto":
        return next(usable_gpus(), torch.device("cpu"))
    match = re.fullmatch(r"cuda(?::(\d+))?", name)
    if match is None:
        raise UsageError(f"Unknown device {name!r}. Use auto, cpu, cuda or cuda:N.")
    index, gpus = int(match[1] or 0), _gpu_count()
    if index >= gpus:
        found = f"sees {gpus or 'no'} GPU(s)" if torch.version.cuda else "was built without CUDA"
        raise UsageError(
            f"--device {name} needs a GPU that is not there: PyTorch {torch.__version__} "
            f"{found}. Use --device auto or --device cpu."
        )
    device = torch.device("cuda", index)
    if fault := _fault_of(device):
        raise UsageError(
            f"--device {name} cannot be used: {fault}. Install a build of PyTorch that supports "
            "this GPU, or use --device auto or --device cpu."
        )
    return device


def usable_gpus() -> Iterator[torch.device]:
    """Each visible GPU on which PyTorch can compute. Any other gets a notice."""
    for index in range(_gpu_count()):
        device = torch.device("cuda", index)
        if fault := _fault_of(device):
            log.warning("A GPU is left unused: %s.", fault)
        else:
            yield device


def _gpu_count() -> int:
    return torch.cuda.device_count() if torch.cuda.is_available() else 0


def _fault_of(device: torch.device) -> str:
    """Why a kernel fails there. PyTorch also counts cards that its build has no kernels for."""
    try:
        torch.ones(1, device=device).item()
    except RuntimeError as error:
        return f"PyTorch {torch.__version__} fails on {device} ({str(error).splitlines()[0]})"
    return ""


def default_threads() -> int:
    # PyTorch's own count follows OMP_NUM_THREADS.
    return min(usable_cores(), torch.get_num_threads(), _MOST_THREADS)


def choose_precision(name: str, device: torch.device, *, proven: bool) -> torch.dtype:
    """`auto` is bfloat16 on a CPU with instructions for it, if that is `proven` to score alike."""
    if name == "auto":
        faster = device.type == "cpu" and torch.cpu._is_avx512_bf16_supported()
        return torch.bfloat16 if faster and proven else torch.float32
    return {"float32": torch.float32, "bfloat16": torch.bfloat16}[name]


@contextmanager
def cpu_threads(count: int) -> Iterator[None]:
    """Compute on so many threads, with cl-orl's kernels if this machine can run them.

    PyTorch's own operations then stay on one thread. So OpenMP stalls no run that shares its
    cores, and no number depends on the count.
    """
    before = torch.get_num_threads()
    torch.set_num_threads(1 if AVAILABLE else count)
    if ROUTED:
        install()
    try:
        with kernels_on(count):
            yield
    finally:
        torch.set_num_threads(before)


@contextmanager
def full_precision() -> Iterator[None]:
    """Use true float32 products: importing d3rlpy switches a GPU to TF32."""
    before = torch.get_float32_matmul_precision()
    torch.set_float32_matmul_precision("highest")
    try:
        yield
    finally:
        torch.set_float32_matmul_precision(before)
