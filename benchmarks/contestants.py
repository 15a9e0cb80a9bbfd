"""Who makes TD3+BC updates in the race. Each is set up in a process of its own.

The imports lie within the functions, so that each pays for its own libraries alone.
"""

from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from typing import Any

import numpy as np
from race import Work

from cl_orl.tasks.plan import make_plan
from cl_orl.tasks.sequence import prepare

DATASET = "cheetah_dir_medium"


def arrays(task: int) -> dict[str, np.ndarray]:
    """A task's data, for the peers."""
    data = prepare(make_plan(DATASET))[task].load()
    names = ("observations", "actions", "rewards", "next_observations", "terminals", "timeouts")
    return {name: getattr(data, name) for name in names}


def _agent(device: str, threads: int | None, algo: str = "td3_plus_bc", **settings: Any) -> Any:
    import torch
    from timing import start, stay_as_in_a_run

    stay_as_in_a_run(threads)
    return start(algo, "none", prepare(make_plan(DATASET)), torch.device(device), settings)


def _size(device: str) -> int:
    """The updates in one piece of work."""
    return 100 if device == "cpu" else 1000


def ours(device: str, threads: int | None, *, recorded: bool = True, **settings: Any) -> Work:
    from timing import our_updates

    return our_updates(_agent(device, threads, **settings), recorded, _size(device))


def ours_in_turns(device: str, threads: int | None, seeds: int) -> Work:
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


def ours_batched(device: str, threads: int | None, seeds: int) -> Work:
    import batched_seeds
    import torch
    from timing import stay_as_in_a_run

    stay_as_in_a_run(threads)
    return batched_seeds.updates(arrays(1), _size(device), seeds, torch.device(device))


def stock_d3rlpy(device: str, threads: int | None, *, compile_graph: bool = False) -> Work:
    import d3rlpy
    import torch
    from d3rlpy_peer import COLUMNS, SILENT
    from timing import quieten

    torch.set_num_threads(threads or torch.get_num_threads())
    quieten()
    data = arrays(1)
    buffer = d3rlpy.dataset.MDPDataset(*(data[name] for name in COLUMNS))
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


def jax(device: str, threads: int | None, seeds: int = 1, precision: str = "float32") -> Work:
    """It has no setting for threads, and takes the cores that its process may use."""
    import jax_peer

    jax_peer.use(device)
    return jax_peer.updates(arrays(1), _size(device), seeds, precision)
