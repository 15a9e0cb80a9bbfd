"""Turning whatever a strategy keeps into JSON and plain tensors, and back.

Nothing is pickled. Decoding imports nothing and calls no constructor: it fills bare
instances of classes that are already loaded, from a short list of modules.
"""

import logging
import random
import sys
from collections import OrderedDict, defaultdict, deque
from collections.abc import Iterable, Iterator, Mapping, Sequence
from io import IOBase
from pathlib import Path
from types import ModuleType
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from cl_orl.core.batch import Batch
from cl_orl.core.learner import Learner
from cl_orl.errors import UsageError
from cl_orl.nets.parameters import Parameters

_LIBRARY_MODULES = (
    "cl_orl.algos.",
    "cl_orl.core.",
    "cl_orl.nets.",
    "cl_orl.strategies.",
    "d3rlpy.algos.",
    "d3rlpy.models.",
    "d3rlpy.optimizers.",
    "torch.nn.modules.",
    "torch.optim.",
)
_BUILT_IN = {t.__name__: t for t in (int, float, list, tuple, set, frozenset, dict, OrderedDict)}
_DTYPES = {str(value): value for value in vars(torch).values() if isinstance(value, torch.dtype)}


def is_stateless(value: object) -> bool:
    """Whether a value that `__init__` made can simply be made again."""
    return isinstance(value, type | ModuleType | logging.Logger | IOBase) or (
        callable(value) and not isinstance(value, nn.Module) and hasattr(value, "__name__")
    )


class Encoder:
    """Keeps objects that are shared, and tensors that are views of one another, that way."""

    def __init__(
        self, known: Mapping[str, object], own_modules: Sequence[str], device: torch.device
    ) -> None:
        """`known` objects are saved by name, and the classes of `own_modules` are allowed."""
        self.storages: dict[str, Tensor] = {}
        self.batches: list[Batch] = []
        self._own_modules, self._device = list(own_modules), device
        self._names = {id(value): name for name, value in known.items()}
        self._storage_names = {
            _address(value): name for name, value in known.items() if isinstance(value, Tensor)
        }
        self._alive: list[object] = []  # so that no id or address is used twice
        self._tensors: list[tuple[str, Tensor]] = []
        self._extras: set[str] = set()
        self._numbers: list[float] = []
        self._among_shapes = False

    @property
    def rows(self) -> int:
        """The transitions in the `batches` met."""
        return sum(map(len, self.batches))

    @property
    def nbytes(self) -> int:
        """The size of the data met. A view counts for the whole storage that it keeps alive."""
        return 8 * len(self._numbers) + sum(map(len, self.storages.values()))

    def data(self) -> Iterator[Tensor]:
        """Every number met, but for the learner's `extras`. Wide tables come transposed too."""
        yield torch.tensor([number for number in self._numbers if abs(number) < 2**63])
        for name, dtype in dict.fromkeys((name, tensor.dtype) for name, tensor in self._tensors):
            if name not in self._extras:
                storage = self.storages[name]
                yield storage[: len(storage) - len(storage) % dtype.itemsize].view(dtype)
        yield from (x.mT for _, x in self._tensors if x.ndim > 1 and x.shape[-1] > x.shape[-2])

    def encode(self, value: Any, path: str) -> Any:
        if value is None or type(value) in (bool, int, float, str):
            return value
        if id(value) in self._names:
            return {"kind": "same", "name": self._names[id(value)]}
        name = self._names[id(value)] = str(len(self._alive))
        self._alive.append(value)
        return {"name": name, **self._describe(value, path)}

    def _describe(self, value: Any, path: str) -> dict[str, Any]:
        kind = tuple if isinstance(value, torch.Size) else type(value)
        if kind in (Tensor, nn.Parameter) and value.layout == torch.strided:
            return self._tensor(value)
        if isinstance(value, np.ndarray | np.generic) and value.dtype.kind in "biuf":
            tensor = self.encode(_as_tensor(value), path)
            return {"kind": "array", "tensor": tensor, "scalar": isinstance(value, np.generic)}
        if kind in (dict, OrderedDict, defaultdict):
            factory = getattr(value, "default_factory", None)
            if factory is None or factory in _BUILT_IN.values():
                self._count(kind, [*value, *value.values()])
                pairs = [
                    [self.encode(k, path), self.encode(v, f"{path}[{k!r:.20}]")]
                    for k, v in value.items()
                ]
                default = factory and factory.__name__
                return {
                    "kind": "dict",
                    "ordered": kind is OrderedDict,
                    "default": default,
                    "items": pairs,
                }
        if kind in (list, set, frozenset, deque) or isinstance(value, tuple):
            self._count(kind, value)
            items = [self.encode(item, f"{path}[{i}]") for i, item in enumerate(value)]
            if kind is deque:
                return {"kind": "deque", "items": items, "maxlen": value.maxlen}
            return {"kind": "items", "items": items, "class": self._class(kind, path)}
        if isinstance(value, torch.device):
            return {"kind": "device", "device": self._place(value)}
        if isinstance(value, torch.dtype | Path):
            return {"kind": "path" if isinstance(value, Path) else "dtype", "text": str(value)}
        if isinstance(value, torch.Generator):
            state = self.encode(value.get_state(), path)
            return {"kind": "torch_stream", "device": str(value.device), "state": state}
        if kind is np.random.Generator and type(value.bit_generator) is np.random.PCG64:
            return {"kind": "numpy_stream", "state": value.bit_generator.state}
        if kind is random.Random:
            return {"kind": "python_stream", "state": self.encode(value.getstate(), path)}
        name = self._class(kind, path) if hasattr(value, "__dict__") else _refuse(kind, path)
        return {"kind": "object", "class": name, "attributes": self._object(value, path)}

    def _object(self, value: object, path: str) -> dict[str, Any]:
        if type(value).__module__ in self._own_modules:
            self._count(type(value), vars(value).values())
        outside = self._among_shapes
        self._among_shapes = outside or isinstance(value, Batch | Learner | Parameters)
        attributes = self.attributes(value, path)
        self._among_shapes = outside
        if isinstance(value, Batch):
            self.batches.append(value)
            self._extras |= {
                self._storage_names.get(_address(x), "") for x in value.extras.values()
            }
        return attributes

    def _count(self, container: type, items: Iterable[object]) -> None:
        """Note the Python numbers among these. In a network or a batch, tuples hold shapes."""
        if container is list or not self._among_shapes:
            self._numbers += [
                x for x in items if isinstance(x, int | float) and type(x) in (int, float)
            ]

    def attributes(self, holder: object, path: str) -> dict[str, Any]:
        return {key: self.encode(value, f"{path}.{key}") for key, value in vars(holder).items()}

    def _tensor(self, tensor: Tensor) -> dict[str, Any]:
        name = None
        if not tensor.is_meta and tensor.numel() > 0:
            if _address(tensor) not in self._storage_names:
                name = self._storage_names[_address(tensor)] = f"storage.{len(self.storages)}"
                self.storages[name] = _bytes(tensor)
            name = self._storage_names[_address(tensor)]
            if name in self.storages:
                self._tensors.append((name, tensor))
        return {
            "kind": "tensor",
            "storage": name,
            "dtype": str(tensor.dtype),
            "view": [list(tensor.shape), list(tensor.stride()), tensor.storage_offset()],
            "device": self._place(tensor.device),
            "parameter": isinstance(tensor, nn.Parameter),
            "requires_grad": tensor.requires_grad and tensor.is_leaf,
        }

    def _place(self, device: torch.device) -> str:
        return "run" if device.type == self._device.type else device.type

    def _class(self, cls: type, path: str) -> list[Any]:
        module = cls.__module__
        own = module in self._own_modules  # by position, since a file's module has no fixed name
        name = [self._own_modules.index(module) if own else module, cls.__name__]
        return name if _find_class(name, self._own_modules) is cls else _refuse(cls, path)


class Decoder:
    """The inverse of an `Encoder` that had the same `known` names and `own_modules`."""

    def __init__(
        self,
        known: Mapping[str, object],
        own_modules: Sequence[str],
        device: torch.device,
        storages: Mapping[str, Tensor],
    ) -> None:
        self._own_modules, self._device, self._stored = own_modules, device, storages
        self._objects = dict(known)
        self._storages = {k: _bytes(v) for k, v in known.items() if isinstance(v, Tensor)}

    def decode(self, node: Any) -> Any:
        if not isinstance(node, dict):
            return node
        if node["kind"] != "same":
            self._objects[node["name"]] = self._build(node)
        return self._objects[node["name"]]

    def fill(self, holder: object, attributes: Mapping[str, Any]) -> None:
        vars(holder).update({key: self.decode(node) for key, node in attributes.items()})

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
                value = defaultdict(_BUILT_IN[node["default"]]) if node["default"] else value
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
            case _:
                value = self._objects[node["name"]] = object.__new__(self._class(node))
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
        cls = _find_class(node["class"], self._own_modules)
        if cls is None:
            raise ValueError(f"it names the class {node['class']}, which is not allowed")
        return cls


def _find_class(name: Sequence[Any], own_modules: Sequence[str]) -> type | None:
    module, bare = name
    if module == "builtins":
        return _BUILT_IN.get(bare)
    if isinstance(module, int):
        module = own_modules[module]
    elif not module.startswith(_LIBRARY_MODULES):
        return None
    cls = vars(sys.modules[module]).get(bare) if module in sys.modules else None
    defined_there = isinstance(cls, type) and cls.__module__ == module
    return cls if defined_there and not hasattr(cls, "__del__") else None


def _refuse(cls: type, path: str) -> Any:
    raise UsageError(
        f"{path} is a {cls.__name__}, which cannot be checkpointed. Keep tensors, arrays, numbers, "
        "containers of them, PyTorch modules, or classes defined at the top of your own file."
    )


def _as_tensor(value: np.ndarray[Any, Any] | np.generic) -> Tensor:
    """A tensor that keeps alive the same memory as this array. Failing that, a copy."""
    array = root = np.asarray(value)
    while isinstance(root.base, np.ndarray):
        root = root.base
    view = torch.from_numpy(np.empty(0, array.dtype))
    if isinstance(root.base, Tensor):
        whole = _bytes(root.base)
    elif root.flags.writeable and root.flags.forc:
        whole = torch.from_numpy(root.reshape(-1, order="A").view(np.uint8))
    else:
        return torch.from_numpy(np.array(array))
    steps = [array.ctypes.data - whole.data_ptr(), *array.strides]
    if any(step < 0 or step % array.itemsize for step in (*steps, len(whole))):
        return torch.from_numpy(np.array(array))
    offset, *strides = (step // array.itemsize for step in steps)
    return view.set_(whole.untyped_storage(), offset, array.shape, strides)


def _address(tensor: Tensor) -> tuple[int, int]:
    """With its size, since tensors made from slices of one array can start at the same place."""
    storage = tensor.untyped_storage()
    return storage.data_ptr(), storage.nbytes()


def _bytes(tensor: Tensor) -> Tensor:
    return torch.empty(0, dtype=torch.uint8, device=tensor.device).set_(tensor.untyped_storage())
