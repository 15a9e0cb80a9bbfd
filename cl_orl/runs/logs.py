"""Losses and returns during training, written as d3rlpy's logger adapters do."""

import json
import re
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, closing, contextmanager
from importlib.util import find_spec
from pathlib import Path
from types import SimpleNamespace
from typing import Any, Protocol
from urllib.parse import quote

from d3rlpy.logging import FileAdapter, WanDBAdapter

from cl_orl.errors import UsageError

_PACKAGES = {"tensorboard": "tensorboardX", "wandb": "wandb"}
_METRIC = re.compile(r".+_loss|task_\d+_(return|score)")
"""The names that every run logs, beside its diagnostics."""
_MARK = "Written by cl-orl."
_RUN_KEYS = {"dataset", "tasks", "algo", "replay", "seed"}
# The adapters can watch an algorithm's modules, and a learner's weights are not in modules.
_NOTHING_TO_WATCH: Any = SimpleNamespace(
    impl=SimpleNamespace(modules=SimpleNamespace(get_torch_modules=dict))
)


def check_installed(kinds: Sequence[str]) -> None:
    for kind in kinds:
        if kind in _PACKAGES and find_spec(_PACKAGES[kind]) is None:
            raise UsageError(f"logs={kind} needs an extra: pip install 'cl-orl[{kind}]'.")


class Adapter(Protocol):
    """As much of d3rlpy's `LoggerAdapter` as a run uses."""

    def write_params(self, params: dict[str, Any]) -> None: ...

    def write_metric(self, epoch: int, step: int, name: str, value: float) -> None: ...

    def close(self) -> None: ...


class Logs:
    """Writes a run's losses and evaluations to each of d3rlpy's log adapters."""

    def __init__(self, adapters: Sequence[Adapter]) -> None:
        self._adapters = adapters

    def write(self, point: Mapping[str, Any]) -> None:
        """`point` is one of a record's `curves` or `losses`."""
        values = {f"{name}_loss": loss for name, loss in point.get("losses", {}).items()}
        values |= point.get("diagnostics", {})
        for key in ("returns", "scores"):
            values |= {f"task_{j}_{key[:-1]}": x for j, x in enumerate(point.get(key, []))}
        epoch, updates = point["task"] or 0, point["updates"]
        for adapter in self._adapters:
            for name, value in values.items():
                if value is not None:
                    adapter.write_metric(epoch, updates, quote(name.replace(" ", "_"), ""), value)


class _CsvAdapter(FileAdapter):
    """Starts each file afresh with its first point, and touches no other file in the folder."""

    def __init__(self, folder: Path) -> None:
        params = folder / "params.json"
        clashes = [path for path in folder.glob("*.csv") if _METRIC.fullmatch(path.stem)]
        if (clashes or params.exists()) and not _describes_a_run(params):
            raise UsageError(
                f"{folder} holds files that no run of cl-orl wrote, which its logs would replace. "
                "Move them, use another --out, or add --set logs=none."
            )
        folder.mkdir(parents=True, exist_ok=True)
        super().__init__(_NOTHING_TO_WATCH, str(folder))
        self._started: set[str] = set()

    def write_metric(self, epoch: int, step: int, name: str, value: float) -> None:
        if name not in self._started:
            self._started.add(name)
            Path(self.logdir, f"{name}.csv").unlink(missing_ok=True)
        super().write_metric(epoch, step, name, value)


class _TensorboardAdapter:
    """Writes each event at once. d3rlpy's leaves that to a thread, which a full disk kills."""

    def __init__(self, folder: Path, run_name: str) -> None:
        from tensorboardX.event_file_writer import EventsWriter

        for path in folder.glob("runs/*/events.out.tfevents.*"):
            if _holds_a_run_s_events(path):
                path.unlink()
        (own := folder / "runs" / run_name).mkdir(parents=True, exist_ok=True)
        self._writer = EventsWriter(str(own / "events"))

    def write_params(self, params: dict[str, Any]) -> None:
        """TensorBoard is given only the metrics, and a mark by which a later run knows its file."""
        from tensorboardX.proto.event_pb2 import Event, LogMessage

        self._writer.write_event(Event(log_message=LogMessage(message=_MARK)))

    def write_metric(self, epoch: int, step: int, name: str, value: float) -> None:
        from tensorboardX.proto.event_pb2 import Event
        from tensorboardX.summary import scalar

        summary = scalar(f"metrics/{name}", value)
        self._writer.write_event(Event(wall_time=time.time(), step=step, summary=summary))
        self._writer.flush()

    def close(self) -> None:
        self._writer.close()


@contextmanager
def open_logs(kinds: Sequence[str], folder: Path, config: dict[str, Any]) -> Iterator[Logs]:
    """They start empty. A resumed run writes its history again, and so has no point twice."""
    with ExitStack() as stack:
        adapters = [
            stack.enter_context(closing(_adapter(kind, folder))) for kind in dict.fromkeys(kinds)
        ]
        for adapter in adapters:
            adapter.write_params(config)
        yield Logs(adapters)


def _adapter(kind: str, folder: Path) -> Adapter:
    run_name = folder.resolve().parent.name
    if kind == "wandb":
        import wandb

        try:
            return WanDBAdapter(_NOTHING_TO_WATCH, run_name, n_steps_per_epoch=1)
        except wandb.Error as error:
            raise UsageError(f"Weights & Biases: {error} Or set WANDB_MODE=offline.") from error
    if kind == "csv":
        return _CsvAdapter(folder / kind)
    return _TensorboardAdapter(folder / kind, run_name)


def _describes_a_run(params: Path) -> bool:
    """Whether a run wrote this params.json. A kill or a full disk may have left it empty."""
    try:
        content = params.read_bytes()
        return not content or json.loads(content).keys() >= _RUN_KEYS
    except (FileNotFoundError, ValueError, AttributeError):
        return False


def _holds_a_run_s_events(path: Path) -> bool:
    """Whether a run wrote this TensorBoard file: it has our mark, or only a run's usual metrics."""
    content = path.read_bytes()
    # In an event, the byte 0x15 parts a scalar's tag from its value.
    tags = set(re.findall(rb"metrics/([\w%.~-]+)\x15", content))
    is_marked = _MARK.encode() in content
    return is_marked or (bool(tags) and all(_METRIC.fullmatch(tag.decode()) for tag in tags))
