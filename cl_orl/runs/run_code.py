"""The code that makes one run, as its identity and its result record it."""

import hashlib
import re
import sys
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from importlib.util import decode_source
from pathlib import Path
from typing import Any

from cl_orl.code.built_in import edits, source_hashes
from cl_orl.code.fingerprint import Fingerprint
from cl_orl.code.revisions import revision
from cl_orl.config.plugins import Plugin
from cl_orl.config.registry import LEARNERS, SELECTORS, STRATEGIES
from cl_orl.config.run_config import RunConfig
from cl_orl.envs.from_gymnasium import GymnasiumTask
from cl_orl.reporting.identity import digest
from cl_orl.tasks.sequence import SequenceTask

ENGINE = "cl_orl.runs.prepared"
"""The module from which all that every run uses is imported."""


@dataclass(frozen=True)
class RunCode:
    """Hashes of the user's code, and of how cl-orl's own differs from that of the first release."""

    plugins: dict[str, str]
    """By option, for each of `algo`, `replay` and `select` that has code of the user's."""
    revision: int | str
    """As in `cl_orl.code.revisions`. A run that a later release finished has both, as `0-2`."""
    edits: str
    environments: list[str | None]
    """By task."""
    files: str
    """A hash of the source files alone. A worker has to find the same ones."""
    packages: set[str]
    """Those of the user's classes."""
    text_hashes: dict[str, str]
    """What cl-orl 0.1.0 recorded as `plugins`, where that was enough to identify them."""
    newer_settings: list[str]
    """The plug-ins' settings that cl-orl 0.1.0 did not know as such, if they have its values."""

    @classmethod
    def of(cls, settings: RunConfig, sequence: Sequence[SequenceTask]) -> "RunCode":
        plugins, config = settings.plugins, settings.config
        prints = fingerprints(plugins, sequence)
        own = {key: plugin for key, plugin in plugins.items() if plugin.fingerprint.has_users_code}
        edited = edits(ENGINE, *(name for each in prints for name in each.built_in_modules))
        return cls(
            plugins={option: plugin.fingerprint.sha256 for option, plugin in own.items()},
            revision=revision(config),
            edits=edited,
            environments=[code.sha256 if code else None for code in map(_code_of, sequence)],
            files=digest([edited, [each.files_sha256 for each in prints]]),
            packages={package for plugin in plugins.values() for package in plugin.packages},
            text_hashes={key: text_hash(it) for key, it in own.items() if _is_as_released(it)},
            newer_settings=list(_newer_settings(settings)),
        )

    @property
    def provenance(self) -> dict[str, Any]:
        """A result's `provenance.code`. What is as it was in the first release is left out."""
        names = ("revision", "edits", "text_hashes", "newer_settings")
        known = {name: getattr(self, name) for name in names}
        known["environments"] = self.environments if any(self.environments) else []
        return {key: value for key, value in known.items() if value}


def fingerprints(
    plugins: Mapping[str, Plugin], sequence: Sequence[SequenceTask]
) -> list[Fingerprint]:
    """The fingerprints of a run's plug-ins, and of its environments that have one."""
    environments = dict.fromkeys(filter(None, map(_code_of, sequence)))
    return [*(plugin.fingerprint for plugin in plugins.values()), *environments]


def built_in_hashes() -> dict[str, str]:
    """What `sources.json` should hold: the engine's modules, and those of every built-in name."""
    entries = (x for it in (LEARNERS, STRATEGIES, SELECTORS) for x in it.built_in.values())
    return source_hashes([ENGINE, *(entry.target.partition(":")[0] for entry in entries)])


def text_hash(plugin: Plugin) -> str:
    """How cl-orl 0.1.0 identified a plug-in: by the text of the files of its classes."""
    texts = (decode_source(file.read_bytes()) for file in _class_files(plugin))
    return hashlib.sha256("".join(texts).encode()).hexdigest()


def _newer_settings(settings: RunConfig) -> Iterator[str]:
    owners = {**settings.strategy.parts, "select.": settings.strategy.selector}
    for key, value in settings.config.items():
        prefix, dot, name = key.rpartition(".")
        if (plugin := owners.get(prefix + dot)) and plugin.own_classes:
            default = getattr(plugin.cls, name, 0)
            if not isinstance(default, int | float | str) and digest(default) == digest(value):
                yield key


def _is_as_released(plugin: Plugin) -> bool:
    """Whether the same text is enough for the numbers that cl-orl 0.1.0 gave.

    That release could freeze a class that promised to be `capturable`, and lost kept rows' weights.
    """
    promises = any(vars(cls).get("capturable") for cls in plugin.own_classes)
    texts = (file.read_bytes() for file in _class_files(plugin))
    weighs = any(re.search(rb"\.weighted\(|\bweights=", text) for text in texts)
    return _is_all_in_its_text(plugin) and not promises and not weighs


def _is_all_in_its_text(plugin: Plugin) -> bool:
    """Whether the files of a plug-in's classes hold all its code, with no class made by a call."""
    at_top_level = all(
        cls.__module__ != "__main__"
        and getattr(sys.modules.get(cls.__module__), cls.__qualname__, None) is cls
        for cls in plugin.own_classes
    )
    files = {file.resolve() for file in _class_files(plugin)}
    return at_top_level and bool(files) and files == set(plugin.fingerprint.files)


def _class_files(plugin: Plugin) -> list[Path]:
    modules = (sys.modules.get(cls.__module__) for cls in plugin.own_classes)
    names = dict.fromkeys(getattr(module, "__file__", None) for module in modules)
    return [Path(name) for name in names if name and Path(name).is_file()]


def _code_of(task: SequenceTask) -> Fingerprint | None:
    return task.env.code if isinstance(task.env, GymnasiumTask) else None
