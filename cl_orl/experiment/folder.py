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
from cl_orl.reporting.result import FORMAT, KEPT, OWNER, RESULT, read_json, write_json

Identity = dict[str, Any]
"""A run's scientific settings, and the hashes of its data and plug-ins."""
RUNS = Path("results", "runs")


@dataclass(frozen=True)
class RunFolder:
    path: Path

    @classmethod
    def default(cls, dataset: str, identity: Identity) -> "RunFolder":
        parts = (dataset, identity["algo"], re.sub(r"[^+]*:", "", identity["replay"]))
        name = "-".join(re.sub(r"[^A-Za-z0-9_]+", "_", part)[:50] for part in parts)
        return cls(RUNS / f"{name}-seed{identity['seed']}-{digest(identity)[:8]}")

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
    def _owner(self) -> Path:
        return self.path / OWNER

    def is_finished(self, identity: Identity) -> bool:
        """Whether this run's result is here. Another run's files are an error."""
        with writing(self.path):
            found = [path for path in (self._owner, self.result, self.checkpoint) if path.exists()]
        if self._owner in found:
            self._check_same(read_json(self._owner).get("identity", {}), identity)
        elif found:
            raise UsageError(
                f"{found[0]} exists, without a run.json that says whose it is. Use another --out."
            )
        return self.result in found

    @contextmanager
    def claimed(self, identity: Identity | None) -> Iterator[None]:
        """Hold the folder for this run, if any. The lock ends with the process."""
        lock = FileLock(self.path / ".lock", timeout=0)
        try:
            with writing(self.path):
                self.path.mkdir(parents=True, exist_ok=True)
                self._acquire(lock)
                if identity and not self.is_finished(identity):
                    write_json(self._owner, {"format": FORMAT, "identity": identity})
            for path in (
                self._owner,
                self.result,
                self.checkpoint,
                self.policies / "*",
                self.kept / "*",
            ):
                remove_leftovers(path.parent, path.name)
            yield
        finally:
            lock.release()

    def _acquire(self, lock: BaseFileLock) -> None:
        try:
            lock.acquire()
        except Timeout:
            raise FolderBusyError(
                f"Another process is running in {self.path}. Wait for it, or use another --out."
            ) from None

    def _check_same(self, stored: Identity, wanted: Identity) -> None:
        differences = [
            f"the {key.removesuffix('_sha256')} is not the same"
            if key.endswith("_sha256")
            else f"{key} is {stored.get(key)!r} there and {wanted.get(key)!r} here"
            for key in {**stored, **wanted}
            if stored.get(key) != wanted.get(key)
        ]
        if differences:
            more = f"; and {len(differences) - 4} more" if len(differences) > 4 else ""
            raise UsageError(
                f"{self.path} holds another run: {'; '.join(differences[:4])}{more}. "
                "Use another --out, or that run's settings to continue it."
            )
