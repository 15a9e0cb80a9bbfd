"""The source of cl-orl's own modules, as this process imported them.

A notebook goes on running the code that it has loaded, whatever is saved to the files later.
"""

import sys
from pathlib import Path
from typing import Any

_ROOT = Path(__file__).parents[2]
_at_import: dict[str, bytes | None] = {}


def source_of(module: str) -> bytes | None:
    """The source that this module runs, or would run. None if there is no such module."""
    if module in sys.modules and module in _at_import:
        return _at_import[module]
    parent = sys.modules.get(module.rpartition(".")[0])
    is_attribute = parent is not None and not hasattr(parent, "__path__")
    return None if is_attribute else _read(module)


def _read(module: str) -> bytes | None:
    stem = _ROOT.joinpath(*module.split("."))
    files = (stem.with_suffix(".py"), stem / "__init__.py")
    return next((file.read_bytes() for file in files if file.is_file()), None)


class _Witness:
    """An import hook that notes a module's source, and leaves the importing to Python."""

    def find_spec(self, name: str, path: Any, target: Any = None) -> None:
        if name.startswith("cl_orl."):
            _at_import[name] = _read(name)


sys.meta_path.insert(0, _Witness())
