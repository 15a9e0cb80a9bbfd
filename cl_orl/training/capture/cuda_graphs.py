"""Launching a fixed list of kernels on a GPU as one graph."""

import weakref
from collections.abc import Callable, Sequence
from functools import cache

import torch

_STREAMS_PER_PRIORITY = 32


class Graphs:
    """CUDA graphs that never run at once, and that are freed together.

    A graph keeps the address of its capture stream's cuBLAS workspace, and PyTorch may free that
    workspace along with any graph of the stream (pytorch#193402). So these have a stream to
    themselves for as long as they live.
    """

    def __init__(self, device: torch.device) -> None:
        free = _free_streams(device)
        if not free:
            raise RuntimeError(f"too many runs share {device}")
        self._device, self._stream = device, free.pop()
        self._graphs: list[torch.cuda.CUDAGraph] = []
        weakref.finalize(self, _retire, self._graphs, self._stream, free)

    def add(
        self, work: Callable[[], object], generators: Sequence[torch.Generator]
    ) -> Callable[[], None]:
        """A graph of `work`, which must have run before. Raises `RuntimeError` if there is none.

        Each launch reads the generators' seeds and offsets anew, and advances them as `work` does.
        """
        device, number = self._device, len(self._graphs)
        # A capture that fails does not restore the current stream, so the outer context does.
        with torch.cuda.device(device), torch.cuda.stream(torch.cuda.current_stream(device)):
            graph = self._new_graph(generators)
            try:
                # Other runs' threads go on evaluating, which the default mode forbids.
                with torch.cuda.graph(graph, None, self._stream, "thread_local"):
                    work()
            except RuntimeError:
                self._release(generators)
                raise
        return lambda: self._graphs[number].replay()

    def _release(self, generators: Sequence[torch.Generator]) -> None:
        """Before PyTorch 2.13, generators refuse to draw until a capture has ended well."""
        graph = self._new_graph(generators)
        with torch.cuda.stream(self._stream):
            graph.capture_begin(capture_error_mode="thread_local")
            torch.zeros(1, device=self._device)
            graph.capture_end()

    def _new_graph(self, generators: Sequence[torch.Generator]) -> torch.cuda.CUDAGraph:
        """Registering a generator puts its seed and offset on the current device."""
        self._graphs.append(graph := torch.cuda.CUDAGraph())
        if torch.__version__ < "2.14":  # From then on, a generator's first draw registers it.
            for generator in generators:
                graph.register_generator_state(generator)
        return graph


def _retire(
    graphs: list[torch.cuda.CUDAGraph], stream: torch.cuda.Stream, free: list[torch.cuda.Stream]
) -> None:
    graphs.clear()
    free.append(stream)


@cache
def _free_streams(device: torch.device) -> list[torch.cuda.Stream]:
    """PyTorch deals streams in turn out of one pool for each priority. Runs use priority 0."""
    priorities = [-2, -1] * _STREAMS_PER_PRIORITY
    return list(dict.fromkeys(torch.cuda.Stream(device, priority=p) for p in sorted(priorities)))
