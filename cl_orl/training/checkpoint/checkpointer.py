"""What a run resumes from: its learner and its strategy."""

import copy
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from torch import Tensor

from cl_orl.algos.dynamics.world import World
from cl_orl.core.learner import Learner
from cl_orl.strategies.base.hooks import Strategy
from cl_orl.strategies.base.stack import Stack, keeper_of
from cl_orl.training.checkpoint.classes import StoredClasses
from cl_orl.training.checkpoint.decoding import Decoder
from cl_orl.training.checkpoint.encoding import Encoder, is_stateless
from cl_orl.training.checkpoint.learner_copies import held_networks
from cl_orl.training.checkpoint.migration import migrated
from cl_orl.training.checkpoint.tensor_files import Saved, read_tensors, readable, write_tensors


class Checkpointer:
    """Saves and restores a learner and a strategy. Make it before any of the hooks has run."""

    def __init__(
        self, learner: Learner[Any], strategy: Strategy, world: World | None = None
    ) -> None:
        self._built = copy.copy(learner)
        self._weights = {f"weights.{k}": net.weights for k, net in learner.networks.items()}
        self._holders: dict[str, object] = {"strategy": strategy}
        if isinstance(strategy, Stack):
            self._holders |= {f"part {i}": part for i, part in enumerate(strategy.parts)}
        if (selector := getattr(keeper_of(strategy) or strategy, "selector", None)) is not None:
            self._holders["selector"] = selector
        self._known = {
            "learner": learner,
            "config": learner.config,
            "world": world,
            **self._holders,
            **self._weights,
        }
        self._known |= {f"network.{name}": net for name, net in held_networks(learner).items()}
        for role, holder in self._holders.items():
            made = {f"{role}.{name}": value for name, value in vars(holder).items()}
            self._known |= {name: value for name, value in made.items() if is_stateless(value)}
        self._classes = StoredClasses(map(type, [*self._holders.values(), learner]))

    def measure(self, more: Sequence[Tensor] = ()) -> Encoder:
        """What the strategy keeps, with `more`: see the result's `nbytes`, `rows` and `data`."""
        encoder = self._encode()[0]
        encoder.encode(list(more), "more")
        return encoder

    def save(self, path: Path, tensors: Mapping[str, Tensor], content: Mapping[str, Any]) -> None:
        """Write both, and the caller's own tensors and JSON with them."""
        encoder, state = self._encode()
        stored = {**self._weights, **encoder.storages, **tensors}
        write_tensors(path, stored, {**content, "state": state})

    def load(self, path: Path) -> Saved:
        """Restore both, and return what `save` was given."""
        return self._load(path, self._holders, kept=())

    def adopt(self, path: Path, *, with_strategy: bool) -> Saved:
        """As `load`, from a run whose weights of retention and whose selector may differ."""
        roles = {role: it for role, it in self._holders.items() if role != "selector"}
        return self._load(path, roles if with_strategy else {}, kept=("alpha", "selector"))

    def _load(self, path: Path, holders: Mapping[str, object], kept: Sequence[str]) -> Saved:
        saved = read_tensors(path)
        with readable(path):
            tensors, content = migrated(saved, self._holders, self._built, self._classes)
            if ("selector" in content["state"]) != ("selector" in self._holders):
                # `random_transition` is an object only where `--select` names it.
                holders = {role: it for role, it in holders.items() if role != "selector"}
                kept = (*kept, "selector")
            for name, weights in self._weights.items():
                weights.copy_(tensors.pop(name))
            decoder = Decoder(self._known, self._classes, self._built, tensors)
            for role, holder in holders.items():
                for name in vars(holder).keys() - kept:
                    # A plain value that the checkpoint lacks is a setting newer than it, and stays.
                    if not isinstance(vars(holder)[name], int | float | str | None):
                        del vars(holder)[name]
                decoder.fill(
                    holder, {k: v for k, v in content["state"][role].items() if k not in kept}
                )
        return {k: v for k, v in tensors.items() if not k.startswith("storage.")}, content

    def _encode(self) -> tuple[Encoder, dict[str, Any]]:
        encoder = Encoder(self._known, self._classes, self._built)
        holders = self._holders.items()
        return encoder, {role: encoder.attributes(it, type(it).__name__) for role, it in holders}
