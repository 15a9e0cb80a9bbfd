"""Making values again from what an `Encoder` stored.

Decoding imports nothing and calls no constructor of the stored classes: it fills bare instances.
"""

import random
from collections import OrderedDict, defaultdict, deque
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from cl_orl.core.learner import Learner
from cl_orl.training.checkpoint.classes import BUILT_IN, StoredClasses
from cl_orl.training.checkpoint.encoding import MODULE_PARTS, storage_bytes

_DTYPES = {str(value): value for value in vars(torch).values() if isinstance(value, torch.dtype)}


class Decoder:
    """The inverse of an `Encoder` that had the same arguments, given its `storages`."""

    def __init__(
        self,
        known: Mapping[str, object],
        classes: StoredClasses,
        built: Learner[Any],
        storages: Mapping[str, Tensor],
    ) -> None:
        self._classes, self._built, self._stored = classes, built, storages
        self._device = built.layout.device
        self._objects = dict(known)
        self._storages = {k: storage_bytes(v) for k, v in known.items() if isinstance(v, Tensor)}

    def decode(self, node: Any) -> Any:
        if not isinstance(node, dict):
            return node
        if node["kind"] != "same":
            self._objects[node["name"]] = self._build(node)
        return self._objects[node["name"]]

    def fill(self, holder: object, attributes: Mapping[str, Any]) -> None:
        """Give it these encoded attributes."""
        vars(holder).update(self._each(attributes))

    def _each(self, nodes: Mapping[str, Any]) -> dict[str, Any]:
        return {key: self.decode(node) for key, node in nodes.items()}

    def _build(self, node: dict[str, Any]) -> Any:
        value: Any
        match node["kind"]:
            case "tensor":
                return self._tensor(node)
            case "array":
                array = self.decode(node["tensor"]).cpu().numpy()
                return array[()] if node["scalar"] else array
            case "dict":
                value = OrderedDict() if node["ordered"] else {}
                value = defaultdict(BUILT_IN[node["default"]]) if node["default"] else value
                self._objects[node["name"]] = value  # Its items may refer back to it.
                value.update((self.decode(k), self.decode(v)) for k, v in node["items"])
            case "items" if self._class(node) is list:
                value = self._objects[node["name"]] = []
                value.extend(map(self.decode, node["items"]))
            case "items":
                cls, items = self._class(node), map(self.decode, node["items"])
                return cls(items) if cls in (set, frozenset) else tuple.__new__(cls, items)
            case "deque":
                return deque(map(self.decode, node["items"]), node["maxlen"])
            case "device":
                return self._place(node)
            case "dtype":
                return _DTYPES[node["text"]]
            case "path":
                return Path(node["text"])
            case "torch_stream":
                value = torch.Generator(node["device"])
                value.set_state(self.decode(node["state"]).cpu())
            case "numpy_stream":
                value = np.random.default_rng()
                value.bit_generator.state = node["state"]
            case "python_stream":
                value = random.Random()
                value.setstate(self.decode(node["state"]))
            case "learner":
                value = self._objects[node["name"]] = self._built.using(
                    self._each(node["networks"])
                )
                self.fill(value, node["attributes"])
            case _:
                value = self._object(node)
        return value

    def _object(self, node: dict[str, Any]) -> Any:
        value = self._objects[node["name"]] = object.__new__(self._class(node))
        if node["kind"] == "module":
            nn.Module.__init__(value)
            vars(value).update({f"_{part}": self._each(node[part]) for part in MODULE_PARTS})
        if node["kind"] == "optimiser":
            torch.optim.Optimizer.__setstate__(value, self._each(node["attributes"]))
        else:
            self.fill(value, node["attributes"])
        return value

    def _tensor(self, node: dict[str, Any]) -> Tensor:
        name, dtype, device = node["storage"], _DTYPES[node["dtype"]], self._place(node)
        if name is None:
            tensor = torch.empty(node["view"][0], dtype=dtype, device=device)
        else:
            if name not in self._storages:
                self._storages[name] = self._stored[name].to(device, copy=True)
            tensor = self._storages[name].view(dtype).as_strided(*node["view"]).detach()
        if node["parameter"]:
            return nn.Parameter(tensor, node["requires_grad"])
        return tensor.requires_grad_(node["requires_grad"])

    def _place(self, node: dict[str, Any]) -> torch.device:
        return self._device if node["device"] == "run" else torch.device(node["device"])

    def _class(self, node: dict[str, Any]) -> Any:
        return self._classes.find(node["class"])
