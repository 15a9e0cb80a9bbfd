"""Launching a fixed list of kernels on a GPU as one graph."""

from collections.abc import Callable, Sequence
from functools import cache

import torch


def as_graph(
    work: Callable[[], object], generators: Sequence[torch.Generator], device: torch.device
) -> Callable[[], None]:
    """A graph of `work`, which must have run before. Raises `RuntimeError` if there is none.

    Each launch reads the generators' seeds and offsets anew, and advances them as `work` does.
    """
    graph = _new_graph(generators)
    # A capture that fails does not restore the current stream, so the outer context does.
    with torch.cuda.device(device), torch.cuda.stream(torch.cuda.current_stream(device)):
        try:
            # Other runs' threads go on evaluating, which the default mode forbids.
            with torch.cuda.graph(graph, None, _capture_stream(device), "thread_local"):
                work()
        except RuntimeError:
            _release(generators, device)
            raise
    return graph.replay


def _release(generators: Sequence[torch.Generator], device: torch.device) -> None:
    """Before PyTorch 2.13, generators refuse to draw until a capture has ended well."""
    graph = _new_graph(generators)
    with torch.cuda.stream(_capture_stream(device)):
        graph.capture_begin(capture_error_mode="thread_local")
        torch.zeros(1, device=device)
        graph.capture_end()


def _new_graph(generators: Sequence[torch.Generator]) -> torch.cuda.CUDAGraph:
    graph = torch.cuda.CUDAGraph()
    for generator in generators:
        graph.register_generator_state(generator)
    return graph


@cache
def _capture_stream(device: torch.device) -> torch.cuda.Stream:
    # PyTorch deals streams out of one pool for each priority, so no run can be given this one.
    return torch.cuda.Stream(device, priority=-1)
