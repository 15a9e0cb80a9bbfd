"""Capturing a step that is made over and over: as a CUDA graph, or on a CPU as bare kernels.

The rules are the same on both: fixed shapes, state changed in place, and nothing read back.
"""

import logging
from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Iterator
from contextlib import contextmanager

import torch
from torch import Tensor

from cl_orl.engine import turns
from cl_orl.engine.cuda_graphs import as_graph
from cl_orl.engine.kernels import Kernels, Pool
from cl_orl.engine.recording import Recording, record

log = logging.getLogger(__name__)

Step = Callable[[], Tensor]
MISMATCH = "the recording gave other numbers than the step itself"


class Repeater:
    """Runs steps of a few kinds over and over, and captures each kind once it has settled.

    The first step of a kind may set things up. The second is recorded. The third runs both ways
    from the same state, which shows a recording that has frozen a Python number or a branch.
    """

    def __init__(self, what: str, device: torch.device, *, records: bool = True) -> None:
        """`what` names the steps, in the plural."""
        self._what, self._device, self.records = what, device, records
        self.replays: dict[Hashable, Step] = {}
        self.obstacle = ""
        self._seen: Counter[Hashable] = Counter()
        self._recordings: dict[Hashable, Recording] = {}
        self._pool: Pool = defaultdict(list)

    def run(self, kind: Hashable, step: Step) -> Tensor:
        if not self.records:
            return step()
        if (replay := self.replays.get(kind)) is not None:
            return replay()
        self._seen[kind] += 1
        if self._seen[kind] == 1:
            return step()
        if self._seen[kind] == 2:
            result, self._recordings[kind] = record(step, self._device)
            self.obstacle = self._recordings[kind].obstacle
        else:
            with turns.held():
                result = self._capture(kind, step)
        if self.obstacle:
            log.warning("%s cannot be recorded, and so run slower: %s.", self._what, self.obstacle)
            self.records, self.replays = False, {}
        return result

    def _capture(self, kind: Hashable, step: Step) -> Tensor:
        """Make the step, and keep its replay if that does the same."""
        recording = self._recordings.pop(kind)
        state, generators = recording.state(), recording.generators()
        try:
            replay = self._replay_of(recording)
            with _undone(state, generators):
                replayed = [replay(), *(tensor.clone() for tensor in state)]
                replayed += [generator.get_state() for generator in generators]
        except RuntimeError as error:
            self.obstacle = str(error).splitlines()[0]
            return step()
        result = step()
        eager = [result, *state, *(generator.get_state() for generator in generators)]
        if all(map(_agree, replayed, eager)):
            self.replays[kind] = replay
        else:
            self.obstacle = MISMATCH
        return result

    def _replay_of(self, recording: Recording) -> Step:
        kernels = Kernels(recording, self._pool)
        launch: Callable[[], None] = kernels
        if self._device.type == "cuda":
            with _undone(recording.state(), recording.generators()):
                kernels()  # Libraries set themselves up at first use, which a graph forbids.
            launch = as_graph(kernels, recording.generators(), self._device)

        def replay() -> Tensor:
            launch()
            return kernels.output.clone()

        return replay


@contextmanager
def _undone(state: list[Tensor], generators: list[torch.Generator]) -> Iterator[None]:
    values, positions = [x.clone() for x in state], [x.get_state() for x in generators]
    try:
        yield
    finally:
        for tensor, value in zip(state, values, strict=True):
            tensor.copy_(value)
        for generator, position in zip(generators, positions, strict=True):
            generator.set_state(position)


def _agree(one: Tensor, other: Tensor) -> bool:
    """A CPU repeats itself exactly. Some of a GPU's sums are taken in no fixed order."""
    if one.shape != other.shape or one.dtype != other.dtype:
        return False
    if torch.equal(one, other):
        return True
    slack = 0.0 if one.is_cpu or not one.is_floating_point() else 1e-5
    return torch.allclose(one, other, rtol=10 * slack, atol=slack, equal_nan=True)
