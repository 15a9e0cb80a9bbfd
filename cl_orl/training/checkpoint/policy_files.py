"""The files of the policies that were scored, each named by a hash of its policy.

A policy that is only a learner's weights is stored as those, in one file for all tasks, and opens
without the strategy's code. Any other is stored whole, as a checkpoint stores a strategy's state.
"""

import json
from collections.abc import Iterable, Iterator, Sequence
from functools import cached_property
from pathlib import Path
from typing import Any

import torch
from d3rlpy.base import LearnableConfig

from cl_orl.core.learner import Learner
from cl_orl.core.policy import LearnerPolicy, Policy
from cl_orl.core.policy_hashes import policy_hashes, tensors_hash
from cl_orl.errors import UsageError
from cl_orl.nets.layout import Layout
from cl_orl.randomness import named_stream, seeded
from cl_orl.strategies.base.capabilities import is_built_in
from cl_orl.training.checkpoint.classes import StoredClasses
from cl_orl.training.checkpoint.decoding import Decoder
from cl_orl.training.checkpoint.encoding import Encoder
from cl_orl.training.checkpoint.learner_copies import additions, as_built
from cl_orl.training.checkpoint.tensor_files import (
    Saved,
    checksum,
    read_tensors,
    readable,
    write_tensors,
)
from cl_orl.training.scaling import Scaling


class PolicyFiles:
    """Writes and reads the policies of one run.

    Args:
        learner: The run's learner, before any hook has changed it.
        strategies: The classes of the strategy's parts, whose files may define a policy's classes.
        scaling: What normalises the run's observations.
    """

    def __init__(self, learner: Learner[Any], strategies: Iterable[type], scaling: Scaling) -> None:
        self._built, self._strategies = as_built(learner), strategies
        self.layout, self.scaling = learner.layout, scaling
        self._written: dict[Path, int] = {}
        """When each file was last changed, as of the moment it was known to be intact."""

    @classmethod
    def of_file(
        cls,
        path: Path,
        learner: type[Learner[Any]],
        config: LearnableConfig,
        strategies: Iterable[type],
        device: torch.device,
    ) -> "PolicyFiles":
        """The `PolicyFiles` of the finished run that wrote this policy file."""
        tensors, content = read_tensors(path)
        with readable(path):
            layout = Layout(**content["layout"], device=device)
            sizes = [layout.size_of(task)[0] for task in range(layout.tasks)]
            scaling = Scaling.none(sizes)
            if "mean" in tensors:  # In format 1, one row serves all tasks.
                means, stds = (tensors[x].expand(len(sizes), -1).numpy() for x in ("mean", "std"))
                scaling = Scaling(means, stds, sizes, content.get("scaling_reach", "none"))
            return cls(learner(config, layout), strategies, scaling)

    def own_learner(self, policy: Policy) -> Learner[Any] | None:
        """The policy's learner, if it has the networks that `build` made, without adapters."""
        if type(policy) is not LearnerPolicy:
            return None
        networks = policy.learner.networks
        has_adapters = any(network.adapter is not None for network in networks.values())
        return (
            None
            if has_adapters or networks.keys() != self._built.networks.keys()
            else policy.learner
        )

    def bare_learner(self, policy: Policy) -> Learner[Any] | None:
        """Its `own_learner`, if nothing but the weights of that has changed since `build`."""
        learner = self.own_learner(policy)
        return None if learner is None or additions(learner, self._built) else learner

    def described(self, policies: Sequence[Policy]) -> tuple[list[str], dict[str, Saved]]:
        """Each policy's file name, and a copy of the content of each of those files."""
        files = list(self._each_file(policies))
        return [name for name, _ in files], {name: x for name, x in files if x is not None}

    def save(self, folder: Path, policies: Sequence[Policy]) -> list[str]:
        """Write each of these policies that has no intact file yet, and return their names."""
        names = []
        for name, saved in self._each_file(policies):
            names.append(name)
            path = folder / name
            is_untouched = path.exists() and path.stat().st_mtime_ns == self._written.get(path)
            if saved is not None and not is_untouched:
                write_policy_files(folder, {name: saved})
                self._written[path] = path.stat().st_mtime_ns
        return names

    def load(self, path: Path, task: int) -> Policy:
        """This task's policy from a file, which must be the one whose hash is the file's name."""
        tensors, content = read_tensors(path)
        with readable(path):
            if "policy" not in content:
                targets = [name for name in self._built.networks if f"weights.{name}" in tensors]
                names = [*self._built.snapshot(), *targets]
                weights = {name: tensors[f"weights.{name}"] for name in names}
            # Format 1 does not record the hash, and has no checksum to vouch for the weights.
            if (content.get("fingerprint") or tensors_hash(weights.values())) != path.stem:
                raise ValueError("its weights do not match the hash in its name")
            if "policy" not in content:
                return LearnerPolicy(self._built.copy(weights), task)
        self._check_classes(content["own_classes"])
        with readable(path):
            decoder = Decoder(self._known, self._classes, self._built, tensors)
            policy: Policy = decoder.decode(content["policy"])
        return policy

    @cached_property
    def _classes(self) -> StoredClasses:
        """Made only when needed, so that a bare learner opens without the strategy's code."""
        return StoredClasses([*self._strategies, type(self._built)])

    @property
    def _known(self) -> dict[str, object]:
        return {"config": self._built.config}

    def _each_file(self, policies: Sequence[Policy]) -> Iterator[tuple[str, Saved | None]]:
        """Each policy's file name, with the content unless an earlier policy has given that."""
        names: dict[object, str] = {}
        for policy in policies:
            learner = policy.learner if type(policy) is LearnerPolicy else None
            if name := names.get(learner) or names.get(policy):
                yield name, None
                continue
            source = self.bare_learner(policy) or policy
            stem, (tensors, content) = self._content(source)
            tensors |= {"mean": torch.tensor(self.scaling.means)}
            tensors |= {"std": torch.tensor(self.scaling.stds)}
            content |= {"scaling_reach": self.scaling.reach}
            names[source] = f"{stem}.safetensors"
            content |= {"layout": self.layout.portable(), "fingerprint": stem}
            yield names[source], (tensors, content)

    def _content(self, source: Learner[Any] | Policy) -> tuple[str, Saved]:
        if isinstance(source, Learner):
            weights = {f"weights.{name}": x.cpu() for name, x in _acting_weights(source).items()}
            return tensors_hash(weights.values()), (weights, {})
        encoder = Encoder(self._known, self._classes, self._built)
        content = {"policy": encoder.encode(source, "The policy")}
        content["own_classes"] = sorted(encoder.own_classes)
        tensors = {name: x.to("cpu", copy=True) for name, x in encoder.storages.items()}
        return policy_hashes([source])[0], (tensors, content)

    def _check_classes(self, names: list[str]) -> None:
        for name in names:
            try:
                self._classes.find(f"own:{name}")
            except ValueError:
                raise UsageError(
                    f"This policy needs your class {name}, whose code is not in the run's folder. "
                    "Give the strategy again, with --replay or `load_run(folder, replay=...)`."
                ) from None


@torch.no_grad()
def _acting_weights(learner: Learner[Any]) -> dict[str, torch.Tensor]:
    """Its snapshot, and its target networks too if it is a user's and acts with those."""
    snapshot, layout = learner.snapshot(), learner.layout
    if is_built_in(learner) or not learner.target_links():
        return snapshot

    def actions(acting: Learner[Any]) -> torch.Tensor:
        with seeded(layout.device, "probes"):
            probes = torch.randn(8, layout.observation_size, device=layout.device)
            noise = named_stream(layout.device, "probes")
            return torch.cat([acting.act(probes, task, noise) for task in range(layout.tasks)])

    if torch.equal(actions(learner.copy()), actions(learner.copy(snapshot))):
        return snapshot
    return snapshot | {name: net.weights.clone() for name, net in learner.networks.items()}


def write_policy_files(folder: Path, files: dict[str, Saved]) -> None:
    """Write those of these files that the folder does not hold intact."""
    for name, (tensors, content) in files.items():
        if not _holds(folder / name, tensors, content["layout"]):
            folder.mkdir(exist_ok=True)
            write_tensors(folder / name, tensors, content)


def _holds(path: Path, tensors: dict[str, torch.Tensor], layout: dict[str, Any]) -> bool:
    try:
        stored, content = read_tensors(path)
    except UsageError:
        return False
    same_layout = json.dumps(content.get("layout")) == json.dumps(layout)
    return same_layout and checksum(stored) == checksum(tensors)
