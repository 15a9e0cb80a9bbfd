"""Fitted dynamics ensembles, kept in the cache by their data, settings and seed."""

import contextlib
import hashlib
import json
import logging
import time
from collections.abc import Callable
from dataclasses import asdict
from pathlib import Path

import torch
from filelock import FileLock, Timeout
from torch import Tensor

from cl_orl.algos.dynamics.ensemble import Ensemble
from cl_orl.code.built_in import edits
from cl_orl.core.batch import Batch
from cl_orl.errors import UsageError
from cl_orl.files import cache_folder, remove_leftovers, unwritable_cache
from cl_orl.training.checkpoint.tensor_files import read_tensors, write_tensors
from cl_orl.training.dynamics.fitting import Fit

log = logging.getLogger(__name__)

# Raise it whenever the same data and settings would give another model.
_RECIPE = 2
_SECONDS_PER_NOTICE = 30


def fit_or_load(model: Ensemble, data: Batch, pause: Callable[[], None] = lambda: None) -> None:
    """Fit `model` to these raw rows. A fit that was stopped goes on from its last epoch."""
    path = cache_folder() / "dynamics" / f"{_key(model, data)}.safetensors"
    if _load(path, model.tensors):
        log.info("The dynamics model is in the cache.")
        return
    lock = FileLock(path.with_suffix(".lock"))
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        while not lock.is_locked:  # Another process may be fitting the same model.
            pause()
            with contextlib.suppress(Timeout):
                lock.acquire(timeout=1)
        if not _load(path, model.tensors):
            _fit(model, data, path, pause)
    except OSError as error:
        raise unwritable_cache(path.parent, error) from error
    finally:
        lock.release()


def _fit(model: Ensemble, data: Batch, path: Path, pause: Callable[[], None]) -> None:
    fit, progress = Fit(model, data), path.with_suffix(".progress")
    remove_leftovers(path.parent, f"{path.stem}.*")
    _load(progress, fit.state)
    noticed = -float("inf")
    while not fit.is_over:
        if time.monotonic() - noticed >= _SECONDS_PER_NOTICE:
            log.info("Fitting the dynamics model: epoch %d.", fit.epochs + 1)
            noticed = time.monotonic()
        fit.train_epoch(pause)
        write_tensors(progress, fit.state, {})
    fit.finish()
    write_tensors(path, model.tensors, {"epochs": fit.epochs})
    progress.unlink()
    log.info(
        "After %d epochs its hold-out error is %.3g, against %.3g for predicting no change.",
        fit.epochs,
        *model.holdout_errors,
    )


def _load(path: Path, tensors: dict[str, Tensor]) -> bool:
    if not path.exists():
        return False
    try:
        stored, _ = read_tensors(path)
    except UsageError:
        log.warning("%s cannot be read, so that model is fitted anew.", path)
        return False
    for name, tensor in tensors.items():
        tensor.copy_(stored[name])
    return True


def _key(model: Ensemble, data: Batch) -> str:
    """Another device or thread count rounds differently, and a cache must not change a result."""
    layout = model.network.layout
    arithmetic = torch.get_num_threads() if layout.device.type == "cpu" else layout.device.type
    shapes = [column.shape for column in data.columns.values()]
    described = [_RECIPE, asdict(model.config), layout.seed, layout.sizes, shapes, arithmetic]
    digest = hashlib.sha256(json.dumps([*described, torch.__version__]).encode())
    digest.update(edits(__name__).encode())
    for column in data.columns.values():
        digest.update(column.cpu().contiguous().numpy().data)
    return digest.hexdigest()[:24]
