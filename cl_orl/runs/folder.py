"""A run's folder, which belongs to one identity and to one process at a time."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from filelock import BaseFileLock, FileLock, Timeout

from cl_orl.errors import FolderBusyError, UsageError
from cl_orl.files import remove_leftovers, writing
from cl_orl.reporting.identity import digest
from cl_orl.reporting.result import DIVERGED, FORMAT, KEPT, OWNER, RESULT, read_json, write_json
from cl_orl.settings import OMITTED_DEFAULTS

Identity = dict[str, Any]
"""A run's scientific settings, and the hashes of its data and plug-ins."""
RUNS = Path("results", "runs")


@dataclass(frozen=True)
class RunFolder:
    """The paths in one run's folder, and the check that the folder belongs to that run."""

    path: Path

    @classmethod
    def default(cls, dataset: str, identity: Identity, parent: Path = RUNS) -> "RunFolder":
        parts = (dataset, identity["algo"], re.sub(r"[^+]*:", "", identity["replay"]))
        name = "-".join(re.sub(r"[^A-Za-z0-9_]+", "_", part)[:50] for part in parts)
        return cls(parent / f"{name}-seed{identity['seed']}-{digest(identity)[:8]}")

    @property
    def result(self) -> Path:
        return self.path / RESULT

    @property
    def checkpoint(self) -> Path:
        return self.path / "checkpoint.safetensors"

    @property
    def policies(self) -> Path:
        return self.path / "policies"

    @property
    def kept(self) -> Path:
        return self.path / KEPT

    @property
    def logs(self) -> Path:
        return self.path / "training_logs"

    @property
    def first_task(self) -> Path:
        """In the folder of a first task that runs share, its checkpoint once it is learned."""
        return self.path / "learned.safetensors"

    @property
    def owner(self) -> Path:
        """run.json: the run's identity, and what else `cl-orl resume` needs."""
        return self.path / OWNER

    def identity(self) -> Identity | None:
        """The identity of the run that this folder belongs to, if there is one."""
        with writing(self.path):
            found = [path for path in (self.owner, self.result, self.checkpoint) if path.exists()]
        if found and self.owner not in found:
            raise UsageError(
                f"{found[0]} exists, without a run.json that says whose it is. Use another --out."
            )
        return dict(read_json(self.owner).get("identity", {})) if found else None

    def is_finished(self, identity: Identity) -> bool:
        """Whether this run's result is here. Another run's files are an error."""
        stored = self.identity()
        if stored is not None and (found := differences(stored, identity)):
            raise UsageError(
                f"{self.path} holds another run: {found}. Use another --out, or `cl-orl resume` "
                "to finish that run."
            )
        return stored is not None and self.result.exists()

    @contextmanager
    def claimed(self, identity: Identity | None, command: Any = None) -> Iterator[None]:
        """Hold the folder for this run, if any. The lock ends with the process."""
        lock = FileLock(self.path / ".lock", timeout=0)
        try:
            with writing(self.path):
                self.path.mkdir(parents=True, exist_ok=True)
                self._acquire(lock)
                written = (self.owner, self.result, self.path / DIVERGED, self.checkpoint)
                for path in (*written, self.policies / "*", self.kept / "*"):
                    remove_leftovers(path.parent, path.name)
                if identity and not self.is_finished(identity):
                    content = {"format": FORMAT, "identity": identity, "command": command}
                    write_json(self.owner, content)
            yield
        finally:
            lock.release()

    def note_divergence(self, reason: str | None) -> None:
        """Record for reports why the run has diverged, or with None remove that record."""
        if reason is None:
            (self.path / DIVERGED).unlink(missing_ok=True)
        else:
            write_json(self.path / DIVERGED, {"format": FORMAT, "reason": reason})

    def _acquire(self, lock: BaseFileLock) -> None:
        try:
            lock.acquire()
        except Timeout:
            raise FolderBusyError(
                f"Another process is running in {self.path}. Wait for it, or use another --out."
            ) from None


def differences(stored: Identity, wanted: Identity) -> str:
    """How two identities differ, in words. It is empty if they are the same."""

    def in_words(key: str) -> str:
        if key == "revision":
            return "a release of cl-orl has changed such runs' numbers"
        if key.endswith("_sha256"):
            return f"the {key.removesuffix('_sha256')} is not the same"
        there, here = (own.get(key, OMITTED_DEFAULTS.get(key)) for own in (stored, wanted))
        return f"{key} is {there!r} there and {here!r} here"

    found = [in_words(key) for key in {**stored, **wanted} if stored.get(key) != wanted.get(key)]
    return "; ".join(found[:4]) + (f"; and {len(found) - 4} more" if found[4:] else "")
