"""Capturing a step that is made over and over: as a CUDA graph, or on a CPU as bare kernels.

The rules are the same on both: fixed shapes, state changed in place, nothing read back, and no
Python value that varies. A step that breaks one runs eagerly.
"""

import logging
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass

import torch
from torch import Tensor

from cl_orl.errors import UsageError
from cl_orl.training.capture import thread_sharing
from cl_orl.training.capture.cuda_graphs import Graphs
from cl_orl.training.capture.kernels import Kernels, Pool
from cl_orl.training.capture.pacing import Pacer
from cl_orl.training.capture.python_state import PythonState, global_draws
from cl_orl.training.capture.recording import Recording, record

log = logging.getLogger(__name__)

Step = Callable[[], Tensor]
MISMATCH = "the recording gave other numbers than the step itself"
_FIRST_CHECK, _CHECK_GROWTH = 32, 8
_enabled = ContextVar("capture", default=True)


@contextmanager
def capturing(enabled: bool) -> Iterator[None]:
    """Unless `enabled`, every step that this thread starts within runs eagerly."""
    token = _enabled.set(enabled and capture_is_enabled())
    try:
        yield
    finally:
        _enabled.reset(token)


def capture_is_enabled() -> bool:
    return _enabled.get()


def warn_of_eager_updates(device: torch.device) -> None:
    """Warn that a run is not `capturable`, if it would otherwise use CUDA graphs."""
    if device.type == "cuda" and capture_is_enabled():
        log.warning(
            "Updates are not captured in CUDA graphs, and so run much slower: the learner, its "
            "sampler or the strategy is not `capturable`."
        )


@dataclass
class _Replay:
    launch: Step
    count: int = 0
    next_check: int = _FIRST_CHECK
    unchecked: Step | None = None
    """The latest step that it stood in for, unless that has been checked."""


class Repeater:
    """Runs steps of a few kinds over and over, and captures each kind once it has settled.

    The first step of a kind may set things up. The second is recorded. The third is recorded too,
    and also replayed from the same state: both have to agree exactly. Later ones are replayed,
    for as long as no Python value that they can reach changes.
    """

    def __init__(
        self, what: str, device: torch.device, *, records: bool = True, reads: Sequence[object] = ()
    ) -> None:
        """`what` names the steps, in the plural. `reads` are the objects whose code they run."""
        self._what, self._device, self._reads = what, device, reads
        self.records = records and capture_is_enabled()
        self.obstacle = ""
        self._seen: set[Hashable] = set()
        self._python = PythonState(())
        self.replays: dict[Hashable, _Replay] = {}
        self._recordings: dict[Hashable, Recording] = {}
        self._pool: Pool = defaultdict(list)
        self._graphs: Graphs | None = None
        self._pacer = Pacer()

    def run(self, kind: Hashable, step: Step) -> Tensor:
        if self.records and kind in self._seen and self._python.has_users_code:
            self._stop_if_python_changed()
        if not self.records:
            return self._pacer.run(step)
        if (replay := self.replays.get(kind)) is not None:
            if replay.count == replay.next_check and self._python.has_users_code:
                replay.next_check *= _CHECK_GROWTH
                self.check()
            replay.count, replay.unchecked = replay.count + 1, step
            return self._pacer.run(replay.launch)
        with thread_sharing.held():
            if kind not in self._seen:
                return self._set_up(kind, step)
            if kind in self._recordings:
                result, obstacle = self._capture(kind, step)
            else:
                result, self._recordings[kind], obstacle = self._record(step)
        if obstacle:
            self._stop(obstacle)
        return result

    def check(self) -> None:
        """Raise `UsageError` unless the latest replays did what their steps would do now.

        It finds what varies out of `PythonState`'s sight, such as the time. Call it before the
        steps' results are saved or shown. It changes nothing.
        """
        if any(replay.unchecked for replay in self.replays.values()):
            self._stop_if_python_changed()
        for kind, replay in self.replays.items():
            step, replay.unchecked, first = replay.unchecked, None, self._recordings[kind]
            if step is None:
                continue
            with thread_sharing.held(), _undone(first.state(), first.generators()):
                _, again, obstacle = self._record(step, is_late=True)
            if obstacle or again.program != first.program:
                raise UsageError(
                    f"{self._what} were replayed from a recording that no longer matches them: "
                    f"{obstacle or 'their operations have changed'}. Their numbers may be wrong, "
                    "and have not been saved. Remove `capturable = True` from the class that "
                    "varies, or add --set capture=false."
                )

    def _set_up(self, kind: Hashable, step: Step) -> Tensor:
        """Make the first step of a kind. If it changes a Python value, the others start over."""
        if not self._python.change():
            self.check()
        self._seen.add(kind)
        result = step()
        if len(self._seen) == 1 or self._python.change():
            self.forget()
            self._python = PythonState(self._reads)
        return result

    def _record(self, step: Step, *, is_late: bool = False) -> tuple[Tensor, Recording, str]:
        """Make the step. Give its result, its recording, and any reason not to replay that."""
        draws = global_draws()
        result, recording = record(step, self._device)
        obstacle = recording.obstacle or self._python_obstacle()
        # Another thread may have drawn, as a Dask worker's do. That must not fail a late check,
        # in which a step's own draw shows in its operations anyway.
        may_draw = self._python.has_users_code and not is_late
        if not obstacle and may_draw and global_draws() != draws:
            obstacle = "they draw from NumPy's or Python's random generator"
        return result, recording, obstacle

    def _capture(self, kind: Hashable, step: Step) -> tuple[Tensor, str]:
        """Make the step, and keep its replay if that does the same."""
        recording = self._recordings[kind]
        state, generators = recording.state(), recording.generators()
        try:
            launch = self._replay_of(recording)
            with _undone(state, generators):
                replayed = [launch(), *(tensor.clone() for tensor in state)]
                replayed += [generator.get_state() for generator in generators]
        except RuntimeError as error:
            return step(), str(error).splitlines()[0]
        result, again, obstacle = self._record(step)
        eager = [result, *state, *(generator.get_state() for generator in generators)]
        if obstacle or again.program != recording.program or not all(map(_same, replayed, eager)):
            return result, obstacle or MISMATCH
        self.replays[kind] = _Replay(launch)
        return result, ""

    def _replay_of(self, recording: Recording) -> Step:
        kernels = Kernels(recording, self._pool)
        launch: Callable[[], None] = kernels
        if self._device.type == "cuda":
            with _undone(recording.state(), recording.generators()):
                kernels()  # Libraries set themselves up at first use, which a graph forbids.
            self._graphs = self._graphs or Graphs(self._device)
            launch = self._graphs.add(kernels, recording.generators())

        def replay() -> Tensor:
            launch()
            return kernels.output.clone()

        return replay

    def _python_obstacle(self) -> str:
        if name := self._python.change():
            return f"`{name}` changes, and a recording would freeze it"
        return self._python.blind_spot

    def _stop_if_python_changed(self) -> None:
        if obstacle := self._python_obstacle():
            self._stop(obstacle)

    def _stop(self, obstacle: str) -> None:
        log.warning("%s cannot be recorded, and so run slower: %s.", self._what, obstacle)
        self.records, self.obstacle, self._python = False, obstacle, PythonState(())
        self.forget()

    def forget(self) -> None:
        """Drop the recordings, and with them their hold on the tensors that the steps read."""
        self.replays, self._recordings, self._graphs = {}, {}, None
        self._pool.clear()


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


def _same(one: Tensor, other: Tensor) -> bool:
    if one.shape != other.shape or one.dtype != other.dtype:
        return False
    return torch.equal(one, other) or torch.allclose(one, other, rtol=0, atol=0, equal_nan=True)
