"""Reading the checkpoints of format 1, which name cl-orl 0.1.0's modules and private attributes.

This is the only place that knows those names.
"""

import sys
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from cl_orl.core.learner import Learner
from cl_orl.training.checkpoint.classes import StoredClasses
from cl_orl.training.checkpoint.encoding import MODULE_MACHINERY, MODULE_PARTS
from cl_orl.training.checkpoint.tensor_files import Saved, read_tensors, readable

Node = dict[str, Any]

_CLASSES = {
    ("cl_orl.algos.stock.learner", "Stock"): "D3rlpyLearner",
    ("cl_orl.algos.stock.learner", "ModuleWeights"): "AlgorithmWeights",
    ("cl_orl.algos.generative.sampler", "Sampler"): "Solver",
}
_ATTRIBUTES = {
    "Ensemble": {"_errors": "errors"},
    "Generative": {"sampler": "solver"},
    "KeepsRows": {"_labellers": "labellers"},
    "Memory": {"_sizes": "draw_sizes", "_starts": "draw_starts"},
    "PackNet": {"_current": "current_task", "_pruned_at": "pruned_at"},
    "Parameters": {"_shapes": "shapes", "_sizes": "sizes", "_trunk": "encoder"},
    "Penalty": {"_slopes": "penalty_slopes"},
}
"""The attributes that have new names, by the class that owns them."""
_LIBRARIES = ("cl_orl", "abc", "builtins", "typing", "torch")
_NO_EXTRAS = {"name": "added", "kind": "dict", "ordered": False, "default": None, "items": []}


def migrated(
    saved: Saved, holders: Mapping[str, object], learner: Learner[Any], classes: StoredClasses
) -> Saved:
    """A checkpoint as today's format has it. `holders` are what its state is for, by role."""
    tensors, content = saved
    if content["format"] != 1:
        return saved
    state = _State(content["state"], holders, learner, classes)
    converted = {
        role: state.each(_renamed(own, type(holders.get(role))))
        for role, own in content["state"].items()
    }
    renamed = {
        f"sampler.{name.removeprefix('feed.')}" if name.startswith("feed.") else name: tensor
        for name, tensor in tensors.items()
    }
    return renamed, content | {"state": converted}


def has_weights(path: Path, snapshot: Mapping[str, Tensor]) -> bool:
    """Whether this policy file holds these weights, as another processor may have rounded them.

    A checkpoint of format 1 does not name its run, so its untrained policy has to identify it.
    """
    if not path.exists():
        return False
    stored, _ = read_tensors(path)
    with readable(path):
        own = snapshot.items()
        return all(torch.allclose(stored[f"weights.{k}"], x.cpu(), atol=1e-6) for k, x in own)


class _State:
    """Converts the nodes of one checkpoint, in the order in which a `Decoder` will read them."""

    def __init__(
        self,
        state: Node,
        holders: Mapping[str, object],
        learner: Learner[Any],
        classes: StoredClasses,
    ) -> None:
        modules = (cls.__module__ for holder in holders.values() for cls in type(holder).__mro__)
        self._own_modules = [name for name in modules if name.split(".")[0] not in _LIBRARIES]
        self._learner, self._classes = learner, classes
        self._definitions = {node["name"]: node for node in _definitions(state)}
        self._done: set[str] = set()

    def each(self, nodes: Node) -> Node:
        return {key: self._convert(node) for key, node in nodes.items()}

    def _convert(self, node: Any) -> Any:
        if isinstance(node, list):
            return list(map(self._convert, node))
        if not isinstance(node, dict) or "kind" not in node:
            return node
        # What was first stored within an attribute that is dropped moves to its next mention.
        if node["name"] in self._done or node["name"] not in self._definitions:
            return {"kind": "same", "name": node["name"]}
        self._done.add(node["name"])
        node = dict(self._definitions[node["name"]])
        if "class" in node:
            node["class"] = self._class_name(*node["class"])
        return self._object(node) if node["kind"] == "object" else self.each(node)

    def _class_name(self, module: str | int, name: str) -> str:
        if isinstance(module, int):
            cls = vars(sys.modules[self._own_modules[module]]).get(name)
            return (isinstance(cls, type) and self._classes.name_of(cls)) or f"own:{name}"
        return f"{module.partition('.')[0]}:{_CLASSES.get((module, name), name)}"

    def _object(self, node: Node) -> Node:
        cls = self._classes.find(node["class"])
        attributes = _renamed(node.pop("attributes"), cls)
        if cls is type(self._learner):
            node |= {"kind": "learner", "networks": {}}
        elif issubclass(cls, torch.nn.Module):
            node["kind"] = "module"
            node |= {x: self.each(dict(attributes[f"_{x}"]["items"])) for x in MODULE_PARTS}
            attributes = {k: x for k, x in attributes.items() if k not in MODULE_MACHINERY}
        elif issubclass(cls, torch.optim.Optimizer):
            node["kind"] = "optimiser"
            attributes = {key: attributes[key] for key in ("defaults", "state", "param_groups")}
        elif "Parameters" in _lineage(cls):
            attributes = {k: x for k, x in attributes.items() if not k.startswith("_")}
        added = {"extras": _NO_EXTRAS} if "Batch" in _lineage(cls) else {}
        return node | {"attributes": added | self.each(attributes)}


def _definitions(node: Any) -> Iterator[Node]:
    if isinstance(node, dict) and isinstance(node.get("kind"), str) and "name" in node:
        yield from [node] if node["kind"] != "same" else []
    if isinstance(node, dict | list):
        for child in node.values() if isinstance(node, dict) else node:
            yield from _definitions(child)


def _lineage(cls: type) -> list[str]:
    """The names of those of cl-orl's classes that it is or extends."""
    return [base.__name__ for base in cls.__mro__ if base.__module__.startswith("cl_orl.")]


def _renamed(attributes: Node, cls: type) -> Node:
    names = {old: new for x in _lineage(cls) for old, new in _ATTRIBUTES.get(x, {}).items()}
    return {names.get(key, key): node for key, node in attributes.items()}
