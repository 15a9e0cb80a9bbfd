"""Sending a run's plug-in files to the worker that makes it."""

import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from cl_orl.experiment.options import Options
from cl_orl.experiment.plugins import plugin_file, stacked


def plugin_files(options: Options) -> dict[str, bytes]:
    choices = (options.algo, options.select, *stacked(options.replay))
    return {
        path: Path(path).expanduser().read_bytes() for path in map(plugin_file, choices) if path
    }


@contextmanager
def with_files(options: Options, files: dict[str, bytes]) -> Iterator[Options]:
    """The job's options, with a copy of each plug-in file that is missing here, or has changed."""
    with tempfile.TemporaryDirectory() as scratch:

        def located(choice: Any) -> Any:
            path, _, name = choice.rpartition(":") if isinstance(choice, str) else ("", "", "")
            file = Path(path).expanduser()
            if path not in files or (file.is_file() and file.read_bytes() == files[path]):
                return choice
            copy = Path(tempfile.mkdtemp(dir=scratch), file.name)
            copy.write_bytes(files[path])
            return f"{copy}:{name}"

        moved = {"algo": located(options.algo), "select": located(options.select)}
        yield options.model_copy(
            update=moved | {"replay": [*map(located, stacked(options.replay))]}
        )
