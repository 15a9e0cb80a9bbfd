"""The policies that were scored, stored so that they open without the strategy's code."""

import hashlib
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch
from d3rlpy.base import LearnableConfig
from d3rlpy.preprocessing import MinMaxActionScaler, StandardObservationScaler
from torch import Tensor

from cl_orl.algos.learner import Learner
from cl_orl.engine.inputs import Scaler
from cl_orl.engine.tensor_files import read_tensors, readable, write_tensors
from cl_orl.nets.layout import Layout


def fingerprint(weights: Iterable[Tensor]) -> str:
    digest = hashlib.sha256()
    for tensor in weights:
        digest.update(tensor.cpu().numpy().data)
    return digest.hexdigest()[:16]


def save_policy(folder: Path, learner: Learner[Any], scaler: Scaler) -> str:
    """Write these weights unless they are there already, and return the file's name."""
    weights = {name: tensor.cpu() for name, tensor in learner.snapshot().items()}
    path = folder / f"{fingerprint(weights.values())}.safetensors"
    if not path.exists():
        tensors = {f"weights.{name}": tensor for name, tensor in weights.items()}
        if scaler is not None:
            tensors |= {"mean": torch.as_tensor(scaler.mean), "std": torch.as_tensor(scaler.std)}
        folder.mkdir(exist_ok=True)
        write_tensors(path, tensors, {"layout": learner.layout.portable()})
    return path.name


def load_policy(
    path: Path, cls: type[Learner[Any]], config: LearnableConfig, device: torch.device
) -> tuple[Learner[Any], Scaler]:
    tensors, content = read_tensors(path)
    with readable(path):
        learner = cls(config, Layout(**content["layout"], device=device))
        learner.load({name: tensors[f"weights.{name}"] for name in learner.snapshot()})
        if "mean" not in tensors:
            return learner, None
        mean, std = tensors["mean"].numpy(), tensors["std"].numpy()
    return learner, StandardObservationScaler(mean, std, eps=0.0)


def action_scaler(bounds: Sequence[Any]) -> MinMaxActionScaler | None:
    """What turns a policy's actions in [-1, 1] into those of a task with these bounds."""
    low, high = map(np.array, bounds)
    return None if (low == -1).all() and (high == 1).all() else MinMaxActionScaler(low, high)
