"""Losses and returns during training, written through d3rlpy's logger adapters."""

import shutil
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, closing, contextmanager
from importlib.util import find_spec
from pathlib import Path
from types import SimpleNamespace
from typing import Any
from urllib.parse import quote

from d3rlpy.logging import FileAdapter, LoggerAdapter, TensorboardAdapter, WanDBAdapter

from cl_orl.errors import UsageError

_PACKAGES = {"tensorboard": "tensorboardX", "wandb": "wandb"}
# The adapters can watch an algorithm's modules, and a learner's weights are not in modules.
_NOTHING_TO_WATCH: Any = SimpleNamespace(
    impl=SimpleNamespace(modules=SimpleNamespace(get_torch_modules=dict))
)


def check_installed(kinds: Sequence[str]) -> None:
    for kind in kinds:
        if kind in _PACKAGES and find_spec(_PACKAGES[kind]) is None:
            raise UsageError(f"logs={kind} needs an extra: pip install 'cl-orl[{kind}]'.")


class Logs:
    def __init__(self, adapters: Mapping[str, LoggerAdapter]) -> None:
        self._adapters = adapters

    def write(self, point: Mapping[str, Any]) -> None:
        """`point` is one of a record's `curves` or `losses`."""
        values = {f"{name}_loss": loss for name, loss in point.get("losses", {}).items()}
        for key in ("returns", "scores"):
            values |= {f"task_{j}_{key[:-1]}": x for j, x in enumerate(point.get(key, []))}
        updates = point["updates"]
        for kind, adapter in self._adapters.items():
            # TensorBoard's adapter plots against the epoch alone.
            epoch = updates if kind == "tensorboard" else point["task"] or 0
            for name, value in values.items():
                if value is not None:
                    adapter.write_metric(epoch, updates, quote(name.replace(" ", "_"), ""), value)


@contextmanager
def open_logs(kinds: Sequence[str], folder: Path, config: dict[str, Any]) -> Iterator[Logs]:
    """They start empty. A resumed run writes its history again, and so has no point twice."""
    with ExitStack() as stack:
        adapters = {kind: stack.enter_context(closing(_adapter(kind, folder))) for kind in kinds}
        for adapter in adapters.values():
            adapter.write_params(config)
        yield Logs(adapters)


def _adapter(kind: str, folder: Path) -> LoggerAdapter:
    run_name = folder.resolve().parent.name
    if kind == "wandb":
        import wandb

        try:
            return WanDBAdapter(_NOTHING_TO_WATCH, run_name, n_steps_per_epoch=1)
        except wandb.Error as error:
            raise UsageError(f"Weights & Biases: {error} Or set WANDB_MODE=offline.") from error
    shutil.rmtree(folder / kind, ignore_errors=True)
    (folder / kind).mkdir(parents=True)
    if kind == "csv":
        return FileAdapter(_NOTHING_TO_WATCH, str(folder / kind))
    return TensorboardAdapter(_NOTHING_TO_WATCH, str(folder / kind), run_name)
