"""Who makes TD3+BC updates in the race. Each is set up in a process of its own.

The imports lie within the functions, so that each pays for its own libraries alone.
"""

import os
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np

from cl_orl.tasks.plan import make_plan
from cl_orl.tasks.sequence import prepare

Work = Callable[[], int]
DATASET = "cheetah_dir_medium"


def _agent(device: str, threads: int, algo: str = "td3_plus_bc", **settings: Any) -> Any:
    import torch
    from timing import start

    torch.set_num_threads(threads)
    torch.set_float32_matmul_precision("highest")
    return start(algo, "none", prepare(make_plan(DATASET)), torch.device(device), settings)


def _size(device: str) -> int:
    """The updates in one piece of work."""
    return 100 if device == "cpu" else 1000


def ours(device: str, threads: int, *, recorded: bool = True, **settings: Any) -> Work:
    from timing import our_updates

    return our_updates(_agent(device, threads, **settings), recorded, _size(device))


def ours_in_turns(device: str, threads: int, seeds: int) -> Work:
    """Several runs in one process, each in its thread, as a sweep puts them on a GPU."""
    import torch

    from cl_orl.training.capture import thread_sharing

    lanes, contexts = [ThreadPoolExecutor(1) for _ in range(seeds)], ExitStack()

    def begin() -> Work:
        contexts.enter_context(thread_sharing.sharing(torch.device(device)))
        work = ours(device, threads)
        contexts.enter_context(thread_sharing.aside())
        return thread_sharing.held()(work)

    works = [lane.submit(begin).result() for lane in lanes]

    def together(keep: ExitStack = contexts) -> int:
        futures = [lane.submit(work) for lane, work in zip(lanes, works, strict=True)]
        return sum(future.result() for future in futures)

    return together


def products(device: str, threads: int, **settings: Any) -> Work:
    """The matrix products of cl-orl's updates, in their shapes and types, and nothing else."""
    import torch

    from cl_orl.training.capture.cuda_graphs import as_graph
    from cl_orl.training.capture.recording import record

    trainer, place = _agent(device, threads, **settings).trainer(0), torch.device(device)
    trainer.repeater.records = False
    _, recording = record(lambda: trainer.train_together(range(trainer.period)), place)

    @cache
    def buffer(role: str, size: int, dtype: torch.dtype) -> torch.Tensor:
        """Products share them, so that no time goes to fetching operands from memory."""
        return torch.randn(size, dtype=dtype, device=place)

    operands = []
    for call in recording.calls:
        if call.op.overloadpacket.__name__ in ("bmm", "baddbmm"):
            left, right = (
                buffer(role, own.block.nbytes // own.dtype.itemsize, own.dtype)
                .as_strided(*own.geometry[1:], own.geometry[0])
                for role, own in zip(("left", "right"), call.args[-2:], strict=True)
            )  # fmt: skip
            shape = (left @ right).shape
            operands.append((left, right, buffer("out", shape.numel(), left.dtype).view(shape)))

    def period() -> None:
        for left, right, out in operands:
            torch.bmm(left, right, out=out)

    launch = period if device == "cpu" else as_graph(period, [], place)

    def work() -> int:
        for _ in range(_size(device) // trainer.period):
            launch()
        operands[-1][-1].sum().item()  # This waits for a GPU.
        return _size(device)

    return work


def stock_d3rlpy(device: str, threads: int, *, compile_graph: bool = False) -> Work:
    import d3rlpy
    import torch
    from d3rlpy_peer import COLUMNS, SILENT
    from timing import quieten

    torch.set_num_threads(threads)
    quieten()
    data = prepare(make_plan(DATASET))[1].load()
    buffer = d3rlpy.dataset.MDPDataset(*(getattr(data, name) for name in COLUMNS))
    scaler = d3rlpy.preprocessing.StandardObservationScaler()
    config = d3rlpy.algos.TD3PlusBCConfig(
        alpha=1.0, observation_scaler=scaler, compile_graph=compile_graph
    )
    # One long `fit` in short epochs, so that what it does as it starts is not counted again.
    size = _size(device) // 2
    epochs = config.create(device).fitter(buffer, 10**9, size, **SILENT)

    def work() -> int:
        next(epochs)
        return size

    return work


def jax(device: str, threads: int, seeds: int = 1) -> Work:
    """It has no setting for threads, and takes the cores that its process may use."""
    os.environ["XLA_PYTHON_CLIENT_PREALLOCATE"] = "false"
    os.environ["JAX_PLATFORMS"] = device.partition(":")[0]
    import jax_peer

    data = prepare(make_plan(DATASET))[1].load()
    mean, std = data.observations.mean(0), data.observations.std(0) + 1e-3
    now, then = ((x - mean) / std for x in (data.observations, data.next_observations))
    return jax_peer.updates(
        (now, data.actions, data.rewards, then, data.terminals), _size(device), seeds
    )


def write_arrays(folder: Path) -> list[Path]:
    """Each task's data, as the files that `d3rlpy_peer.py` reads."""
    from d3rlpy_peer import COLUMNS

    paths = []
    for index, task in enumerate(prepare(make_plan(DATASET))):
        paths.append(folder / f"{index}.npz")
        np.savez(paths[-1], **{name: getattr(task.load(), name) for name in COLUMNS})
    return paths
