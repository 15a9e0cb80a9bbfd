"""Importing the modules that lie beside a plug-in or a sequence file, as they are now."""

import importlib
import sys
from collections.abc import Collection, Iterator
from contextlib import contextmanager, suppress
from importlib.util import cache_from_source
from pathlib import Path
from types import ModuleType
from typing import NamedTuple

from cl_orl.code.ownership import is_users, package_of


class _Imported(NamedTuple):
    folder: Path
    """That of the file on whose behalf it was imported."""
    file: Path
    source: bytes

    def has_changed(self) -> bool:
        return not self.file.is_file() or self.file.read_bytes() != self.source


_imported: dict[str, _Imported] = {}
_folders: list[str] = []


@contextmanager
def importing_beside(folder: Path) -> Iterator[None]:
    """Let `import` find this folder's modules, within the block and in hooks that run later.

    The folder goes after the installed packages, so that a file such as `gym.py` hides none.
    Modules that an earlier block imported are imported anew if one has been edited since, or if
    they belong to another folder and this one has a module of the same name.
    """
    _forget_outdated(folder)
    added = [str(folder), *(other for other in _folders if other != str(folder))]
    added = [entry for entry in added if Path(entry).is_dir()]
    kept = [entry for entry in sys.path if entry not in _folders]
    _folders[:] = [entry for entry in added if entry not in kept]
    sys.path[:] = kept + _folders
    importlib.invalidate_caches()
    # A .pyc file is taken for current if its source was saved again within the same second.
    before, wrote = set(sys.modules), sys.dont_write_bytecode
    sys.dont_write_bytecode = True
    try:
        yield
    finally:
        sys.dont_write_bytecode = wrote
        for name in sys.modules.keys() - before:
            file = Path(getattr(sys.modules[name], "__file__", None) or "")
            if file.suffix == ".py" and file.is_file() and is_users(name):
                _imported[name] = _Imported(folder, file, file.read_bytes())


def forget(files: Collection[Path]) -> None:
    """Have the modules of these files imported anew, from their source."""
    for name, module in list(sys.modules.items()):
        file = vars(module).get("__file__") if isinstance(module, ModuleType) else None
        if file and name != "__main__" and Path(file) in files:
            del sys.modules[name]
            with suppress(OSError):
                Path(cache_from_source(file)).unlink()


def _forget_outdated(folder: Path) -> None:
    def is_outdated(name: str, module: _Imported) -> bool:
        if module.folder == folder or not module.file.is_relative_to(module.folder):
            return module.has_changed()
        namesake = folder / package_of(name)
        return namesake.is_dir() or namesake.with_suffix(".py").is_file()

    # The others of its folder may hold on to what they imported from an outdated module.
    outdated = {module.folder for name, module in _imported.items() if is_outdated(name, module)}
    for name in [name for name, module in _imported.items() if module.folder in outdated]:
        del _imported[name]
        sys.modules.pop(name, None)
