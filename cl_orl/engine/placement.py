"""Which device, how many threads and which precision a run uses."""

import re
from collections.abc import Iterator
from contextlib import contextmanager

import torch

from cl_orl.envs.rollouts import usable_cores
from cl_orl.errors import UsageError

# Layers a few hundred wide give more threads too little to share.
_MOST_THREADS = 4


def choose_device(name: str) -> torch.device:
    gpus = torch.cuda.device_count() if torch.cuda.is_available() else 0
    if name == "cpu" or (name == "auto" and gpus == 0):
        return torch.device("cpu")
    match = re.fullmatch(r"auto|cuda(?::(\d+))?", name)
    if match is None:
        raise UsageError(f"Unknown device {name!r}. Use auto, cpu, cuda or cuda:N.")
    index = int(match[1] or 0)
    if index >= gpus:
        found = f"sees {gpus or 'no'} GPU(s)" if torch.version.cuda else "was built without CUDA"
        raise UsageError(
            f"--device {name} needs a GPU that is not there: PyTorch {torch.__version__} "
            f"{found}. Use --device auto or --device cpu."
        )
    return torch.device("cuda", index)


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
def torch_threads(count: int) -> Iterator[None]:
    before = torch.get_num_threads()
    torch.set_num_threads(count)
    try:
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
