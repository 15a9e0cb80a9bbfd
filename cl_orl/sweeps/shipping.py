"""Sending a run's plug-in files to the worker that makes it."""

import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from cl_orl.code.beside import importing_beside
from cl_orl.code.files_in_use import with_imports
from cl_orl.config.options import Options
from cl_orl.config.plugins import plugin_file, stacked

PluginFiles = dict[str, dict[str, bytes]]
"""For each plug-in's path in the options, the content of that file and of the modules beside it
that it imports, by their paths from its folder."""


def plugin_files(options: Options) -> PluginFiles:
    choices = (options.algo, options.select, *stacked(options.replay))
    return {path: _with_neighbours(path) for path in map(plugin_file, choices) if path}


def _with_neighbours(path: str) -> dict[str, bytes]:
    file = Path(path).expanduser().resolve()
    with importing_beside(file.parent):
        files = [each for each in with_imports([file], ()) if each.is_relative_to(file.parent)]
    return {each.relative_to(file.parent).as_posix(): each.read_bytes() for each in files}


@contextmanager
def with_files(options: Options, files: PluginFiles) -> Iterator[Options]:
    """These options, with a copy of each plug-in whose files are missing here, or have changed."""
    with tempfile.TemporaryDirectory() as scratch:
        places = {path: _place(path, own, Path(scratch)) for path, own in files.items()}

        def located(choice: Any) -> Any:
            path = plugin_file(choice)
            return choice if path is None else f"{places[path]}:{choice.rpartition(':')[2]}"

        moved = {"algo": located(options.algo), "select": located(options.select)}
        yield options.model_copy(
            update=moved | {"replay": [*map(located, stacked(options.replay))]}
        )


def _place(path: str, files: dict[str, bytes], scratch: Path) -> Path:
    """Where the plug-in has this content. Its own file is the first of `files`."""
    folder = Path(path).expanduser().resolve().parent
    if not all((folder / x).is_file() and (folder / x).read_bytes() == files[x] for x in files):
        folder = Path(tempfile.mkdtemp(dir=scratch))
        for name, content in files.items():
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            (folder / name).write_bytes(content)
    return folder / next(iter(files))
