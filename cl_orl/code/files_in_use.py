"""The source files of the user's that some code imports, directly or through others."""

from collections.abc import Collection, Iterable, Iterator
from contextlib import suppress
from pathlib import Path

from cl_orl.code.ownership import is_users, locations, package_of
from cl_orl.code.syntax import syntax_of


def with_imports(files: Iterable[Path], own_packages: Collection[str]) -> list[Path]:
    """These files, and each of the user's that an import statement in them may lead to."""
    found: dict[Path, None] = {}
    waiting = list(files)
    while waiting:
        if (file := waiting.pop().resolve()) in found:
            continue
        found[file] = None
        with suppress(SyntaxError, ValueError):  # It is compiled, or is never really imported.
            for name in syntax_of(file.read_bytes()).imports:
                waiting += imported_files(name, file, own_packages)
    return list(found)


def imported_files(name: str, importer: Path, own_packages: Collection[str]) -> Iterator[Path]:
    """The user's files that run when `importer` imports this name: its packages', then its own."""
    parts = name.lstrip(".").split(".")
    if level := len(name) - len(name.lstrip(".")):
        places = list(importer.parents[level - 1 : level])
    elif is_users(name, own_packages):
        places, parts = locations(package_of(name)), parts[1:]
    else:
        return
    for place in places:
        for depth in range(len(parts) + 1):
            stem = place.joinpath(*parts[:depth])
            candidates = [stem / "__init__.py", stem.with_suffix(".py") if depth else stem]
            yield from (file for file in candidates if file.is_file())
