"""Turning whatever a strategy or a policy keeps into JSON and plain tensors. Nothing is pickled."""

import logging
import random
from collections import OrderedDict, defaultdict, deque
from collections.abc import Iterable, Iterator, Mapping
from io import IOBase
from pathlib import Path
from types import ModuleType
from typing import Any, NoReturn

import numpy as np
import torch
from torch import Tensor, nn

from cl_orl.core.batch import Batch
from cl_orl.core.contents import contents
from cl_orl.core.learner import Learner
from cl_orl.errors import UsageError
from cl_orl.nets.parameters import Parameters
from cl_orl.training.checkpoint.classes import BUILT_IN, StoredClasses
from cl_orl.training.checkpoint.learner_copies import additions, held_networks

MODULE_PARTS = ("parameters", "buffers", "modules")
"""What a PyTorch module holds in the attributes `_parameters`, `_buffers` and `_modules`."""
MODULE_MACHINERY = vars(nn.Module()).keys() - {"training"}
"""The attributes that every module has. They differ between versions of PyTorch."""


def is_stateless(value: object) -> bool:
    """Whether a value that `__init__` made can simply be made again."""
    return isinstance(value, type | ModuleType | logging.Logger | IOBase) or (
        callable(value) and not isinstance(value, nn.Module) and hasattr(value, "__name__")
    )


class Encoder:
    """Describes values as JSON, and gathers their tensors' memory in `storages`.

    Objects that are shared, and tensors that are views of one another, stay that way.

    Args:
        known: Objects that whoever decodes will have too. Only their names are stored.
        classes: The classes whose instances may be stored.
        built: The learner as `build` made it. A copy is stored as its differences from that.
    """

    def __init__(
        self, known: Mapping[str, object], classes: StoredClasses, built: Learner[Any]
    ) -> None:
        self.storages: dict[str, Tensor] = {}
        self.batches: list[Batch] = []
        self.own_classes: set[str] = set()
        """The names of the user's classes that were met."""
        self._classes, self._built, self._device = classes, built, built.layout.device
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

    @property
    def parameters(self) -> int:
        """How many floating-point numbers the tensors met have, apart from those of `batches`."""
        of_rows = {
            self._storage_names.get(_address(x))
            for batch in self.batches
            for _, x in contents(batch)
            if isinstance(x, Tensor)
        }
        floats = {name: x.element_size() for name, x in self._tensors if x.is_floating_point()}
        return sum(len(self.storages[x]) // size for x, size in floats.items() if x not in of_rows)

    def data(self) -> Iterator[Tensor]:
        """Every number met, but for the learner's `extras`. Wide tables come transposed too."""
        yield torch.tensor([number for number in self._numbers if abs(number) < 2**63])
        for name, dtype in dict.fromkeys((name, tensor.dtype) for name, tensor in self._tensors):
            if name not in self._extras:
                storage = self.storages[name]
                yield storage[: len(storage) - len(storage) % dtype.itemsize].view(dtype)
        tables = (x for name, x in self._tensors if x.ndim > 1 and name not in self._extras)
        yield from (x.mT for x in tables if x.shape[-1] > x.shape[-2])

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
            if factory is None or factory in BUILT_IN.values():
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
        outside = self._among_shapes
        self._among_shapes = outside or isinstance(value, Batch | Learner | Parameters)
        described = self._object(value, path)
        self._among_shapes = outside
        return described

    def _object(self, value: object, path: str) -> dict[str, Any]:
        if isinstance(value, Learner) and type(value) is type(self._built):
            networks, added = held_networks(value), additions(value, self._built)
            parts = {"networks": networks, "attributes": added}
            return {"kind": "learner", **{k: self._each(x, path) for k, x in parts.items()}}
        if not hasattr(value, "__dict__"):
            _refuse(type(value), path)
        described: dict[str, Any] = {"kind": "object", "class": self._class(type(value), path)}
        attributes = dict(vars(value))
        if isinstance(value, nn.Module):
            described["kind"] = "module"
            for part in MODULE_PARTS:
                described[part] = self._each(attributes[f"_{part}"], path)
            if any(attributes[name] for name in MODULE_MACHINERY if name.endswith("_hooks")):
                raise UsageError(f"{path} has PyTorch hooks, which cannot be saved. Remove them.")
            attributes = {k: x for k, x in attributes.items() if k not in MODULE_MACHINERY}
        elif isinstance(value, torch.optim.Optimizer):
            described["kind"], attributes = "optimiser", value.__getstate__()
        elif isinstance(value, Parameters):  # Its private attributes are caches.
            attributes = {k: x for k, x in attributes.items() if not k.startswith("_")}
        if self._classes.is_own(type(value)):
            self._count(type(value), attributes.values())
        described["attributes"] = self._each(attributes, path)
        if isinstance(value, Batch):
            self.batches.append(value)
            self._extras |= {
                self._storage_names.get(_address(x), "") for x in value.extras.values()
            }
        return described

    def _count(self, container: type, items: Iterable[object]) -> None:
        """Note the Python numbers among these. In a network or a batch, tuples hold shapes."""
        if container is list or not self._among_shapes:
            self._numbers += [
                x for x in items if isinstance(x, int | float) and type(x) in (int, float)
            ]

    def attributes(self, holder: object, path: str) -> dict[str, Any]:
        """Each of its attributes, encoded. `path` names the holder in errors."""
        return self._each(vars(holder), path)

    def _each(self, values: Mapping[str, Any], path: str) -> dict[str, Any]:
        return {key: self.encode(value, f"{path}.{key}") for key, value in values.items()}

    def _tensor(self, tensor: Tensor) -> dict[str, Any]:
        name = None
        if not tensor.is_meta and tensor.numel() > 0:
            if _address(tensor) not in self._storage_names:
                name = self._storage_names[_address(tensor)] = f"storage.{len(self.storages)}"
                self.storages[name] = storage_bytes(tensor)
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

    def _class(self, cls: type, path: str) -> str:
        if self._classes.is_own(cls):
            self.own_classes.add(cls.__name__)
        return self._classes.name_of(cls) or _refuse(cls, path)


def _refuse(cls: type, path: str) -> NoReturn:
    raise UsageError(
        f"{path} is a {cls.__name__}, which cannot be saved. Keep tensors, arrays, numbers, "
        "containers of them, PyTorch modules, or classes defined at the top of your own file."
    )


def _as_tensor(value: np.ndarray[Any, Any] | np.generic) -> Tensor:
    """A tensor that keeps alive the same memory as this array. Failing that, a copy."""
    array = root = np.asarray(value)
    while isinstance(root.base, np.ndarray):
        root = root.base
    view = torch.from_numpy(np.empty(0, array.dtype))
    if isinstance(root.base, Tensor):
        whole = storage_bytes(root.base)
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


def storage_bytes(tensor: Tensor) -> Tensor:
    """All the memory that this tensor is a view of."""
    return torch.empty(0, dtype=torch.uint8, device=tensor.device).set_(tensor.untyped_storage())
