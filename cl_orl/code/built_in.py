"""Whether cl-orl's own code has been edited, as it can be in an editable install.

`sources.json` has the hash of each module that can change a number, as it was when its numbers
were last checked: `scripts/record_sources.py` writes it. While the modules match it, a run is
identified by its revision alone, so that a release which changes no number keeps finished runs.
"""

import hashlib
import json
from collections.abc import Iterable
from functools import cache
from pathlib import Path

from cl_orl.code.loaded import source_of
from cl_orl.code.syntax import syntax_of

SOURCES = Path(__file__).with_name("sources.json")
# These name things, print them or identify code. Adding a strategy must not outdate the others.
_WITHOUT_NUMBERS = (
    "cl_orl.code.",
    "cl_orl.errors",
    "cl_orl.runs.logs",
    "cl_orl.runs.progress",
    "cl_orl.config.registry",
)


def source_hashes(roots: Iterable[str]) -> dict[str, str]:
    """The hash of each of these modules of cl-orl, and of all that they import from it."""
    hashes, seen, waiting = {}, set(), list(roots)
    while waiting:
        name = waiting.pop()
        if name in seen or not name.startswith("cl_orl.") or name.startswith(_WITHOUT_NUMBERS):
            continue
        seen.add(name)
        if (source := source_of(name)) is not None:
            syntax = syntax_of(source)
            hashes[name] = syntax.sha256[:16]
            waiting += syntax.imports
    return dict(sorted(hashes.items()))


@cache
def recorded_hashes() -> dict[str, str]:
    return dict(json.loads(SOURCES.read_bytes()))


def edits(*roots: str) -> str:
    """A hash of the edited modules among these and their imports. It is empty without any."""
    recorded = recorded_hashes()
    edited = [pair for pair in source_hashes(roots).items() if recorded.get(pair[0]) != pair[1]]
    return hashlib.sha256(repr(edited).encode()).hexdigest() if edited else ""
