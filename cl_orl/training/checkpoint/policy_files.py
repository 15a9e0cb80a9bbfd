"""The policies that were scored, stored so that they open without the strategy's code."""

import hashlib
import json
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch
from d3rlpy.base import LearnableConfig
from d3rlpy.preprocessing import MinMaxActionScaler, StandardObservationScaler
from torch import Tensor

from cl_orl.core.learner import Learner
from cl_orl.errors import UsageError
from cl_orl.nets.layout import Layout
from cl_orl.training.checkpoint.tensor_files import checksum, read_tensors, readable, write_tensors
from cl_orl.training.inputs import Scaler


def fingerprint(weights: Iterable[Tensor]) -> str:
    digest = hashlib.sha256()
    for tensor in weights:
        digest.update(tensor.cpu().numpy().data)
    return digest.hexdigest()[:16]


def policy_name(learner: Learner[Any]) -> str:
    """The name of its file, which is a hash of its weights."""
    return f"{fingerprint(learner.snapshot().values())}.safetensors"


def is_policy(path: Path, learner: Learner[Any]) -> bool:
    """Whether this file is, or was, the learner's. Another processor may have rounded it."""
    if path.name == policy_name(learner) or not path.exists():
        return path.name == policy_name(learner)
    stored, _ = read_tensors(path)
    with readable(path):
        own = learner.snapshot().items()
        return all(torch.allclose(stored[f"weights.{k}"], x.cpu(), atol=1e-6) for k, x in own)


def save_policy(folder: Path, learner: Learner[Any], scaler: Scaler) -> str:
    """Write these weights unless an intact file has them already, and return the file's name."""
    weights = {name: tensor.cpu() for name, tensor in learner.snapshot().items()}
    path = folder / f"{fingerprint(weights.values())}.safetensors"
    tensors = {f"weights.{name}": tensor for name, tensor in weights.items()}
    if scaler is not None:
        tensors |= {"mean": torch.as_tensor(scaler.mean), "std": torch.as_tensor(scaler.std)}
    layout = learner.layout.portable()
    if not _holds(path, tensors, layout):
        folder.mkdir(exist_ok=True)
        write_tensors(path, tensors, {"layout": layout, "fingerprint": path.stem})
    return path.name


def _holds(path: Path, tensors: dict[str, Tensor], layout: dict[str, Any]) -> bool:
    try:
        stored, content = read_tensors(path)
    except UsageError:
        return False
    same_layout = json.dumps(content.get("layout")) == json.dumps(layout)
    return same_layout and checksum(stored) == checksum(tensors)


def load_policy(
    path: Path, cls: type[Learner[Any]], config: LearnableConfig, device: torch.device
) -> tuple[Learner[Any], Scaler]:
    """The policy in a file, which must be the one whose hash is the file's name."""
    tensors, content = read_tensors(path)
    with readable(path):
        learner = cls(config, Layout(**content["layout"], device=device))
        weights = {name: tensors[f"weights.{name}"] for name in learner.snapshot()}
        # Format 1 does not record the hash, and has no checksum to vouch for the weights.
        if (content.get("fingerprint") or fingerprint(weights.values())) != path.stem:
            raise ValueError("its weights do not match the hash in its name")
        learner.load(weights)
        if "mean" not in tensors:
            return learner, None
        mean, std = tensors["mean"].numpy(), tensors["std"].numpy()
    return learner, StandardObservationScaler(mean, std, eps=0.0)


def action_scaler(bounds: Sequence[Any]) -> MinMaxActionScaler | None:
    """What turns a policy's actions in [-1, 1] into those of a task with these bounds."""
    low, high = map(np.array, bounds)
    if (low == -1).all() and (high == 1).all():
        return None
    # d3rlpy divides by the range, which an action with equal bounds lacks.
    margin = np.where(high > low, 0, 2**-20 * np.maximum(np.abs(low), 1))
    return MinMaxActionScaler(low - margin, high + margin)
