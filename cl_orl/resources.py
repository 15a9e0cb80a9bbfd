"""Running out of memory or disk space, explained in one message."""

import errno
import re
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from cl_orl.errors import UsageError

_NO_SPACE = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)
# PyTorch and MuJoCo tell these from their other errors only in words.
_NO_GPU_MEMORY = re.compile(r"CUDA (\w+ )?(error: )?out of memory|CU\w+_STATUS_ALLOC_FAILED")
_NO_MEMORY = re.compile(
    r"DefaultCPUAllocator: |std::bad_alloc|Storage size calculation overflowed|"
    r"can't start new thread|Could not allocate memory"
)
_SMALLER = (
    "Use narrower or fewer networks, or smaller batches, rollouts or datasets, or run fewer jobs "
    "at once. Any checkpoint is intact, so the same command can also go on with more memory."
)
_LEAST_ROOM = 2**29
"""Threads reserve far more than they use, and OpenMP aborts if it cannot start one."""
_CGROUP_FILES = {
    "": ("memory.max", "anon"),  # Version 2 names no controller.
    "memory": ("memory.limit_in_bytes", "total_rss"),
}
"""By controller: the file with a group's limit, and the line of memory.stat with its use."""


class ResourceError(UsageError):
    """The machine has too little memory or disk space for the job."""


@contextmanager
def shortages_explained() -> Iterator[None]:
    """Turn a full disk or a failed allocation into a `ResourceError`."""
    try:
        yield
    except ResourceError:
        raise
    except Exception as error:
        if memory := exhausted_memory(error):
            raise ResourceError(f"This needs more {memory} than is free. {_SMALLER}") from error
        if isinstance(error, OSError) and error.errno in _NO_SPACE:
            raise ResourceError(
                f"Cannot write {error.filename or 'a file'}: {error.strerror}. Free some disk "
                "space and repeat the command. What was saved before is intact."
            ) from error
        raise


def exhausted_memory(error: BaseException | None) -> str | None:
    """The kind of memory whose lack caused this error, directly or not, if any did."""
    while error is not None:
        text = str(error)
        if _NO_GPU_MEMORY.search(text):
            return "GPU memory"
        is_refusal = isinstance(error, OSError) and error.errno == errno.ENOMEM
        if is_refusal or isinstance(error, MemoryError) or _NO_MEMORY.search(text):
            return "memory"
        error = error.__cause__
    return None


@contextmanager
def within_free_memory() -> Iterator[None]:
    """Make an allocation fail if the free memory cannot hold it, and explain any shortage.

    Linux would grant it, and kill the process once the memory is used. The limit that prevents
    this counts address space, of which libraries reserve much as they load: import them first.
    A limit that is set already, as by `ulimit -d`, stays as it is.
    """
    with shortages_explained():
        if sys.platform != "linux":
            yield
            return
        import resource

        soft, hard = resource.getrlimit(resource.RLIMIT_DATA)
        if soft == resource.RLIM_INFINITY:
            reserved = 1024 * _figures(Path("/proc/self/status"))["VmData"]
            limit = reserved + max(free_memory(), _LEAST_ROOM)
            resource.setrlimit(resource.RLIMIT_DATA, (limit, hard))
        try:
            yield
        finally:
            if soft == resource.RLIM_INFINITY:
                resource.setrlimit(resource.RLIMIT_DATA, (soft, hard))


def free_memory(root: Path = Path("/")) -> int:
    """The bytes that Linux can still give this process, within a container's or job's limit."""
    machine = _figures(root / "proc/meminfo")
    return min([1024 * (machine["MemAvailable"] + machine["SwapFree"]), *_free_in_cgroups(root)])


def _free_in_cgroups(root: Path) -> Iterator[int]:
    """What is left under the limit of each control group that holds this process."""
    memberships = root / "proc/self/cgroup"
    for line in memberships.read_text().splitlines() if memberships.exists() else []:
        _, controller, name = line.split(":", 2)
        if controller not in _CGROUP_FILES:
            continue
        (limit_file, use), own = _CGROUP_FILES[controller], Path(name.lstrip("/"))
        for group in (own, *own.parents):
            folder = root / "sys/fs/cgroup" / controller / group
            try:
                yield int((folder / limit_file).read_text()) - _figures(folder / "memory.stat")[use]
            except (OSError, ValueError, KeyError):  # It is hidden from us, or its limit is "max".
                continue


def _figures(path: Path) -> dict[str, int]:
    """The numbers in a file with lines such as `MemAvailable: 1024 kB`."""
    lines = re.findall(r"^(\w+):?[ \t]+(\d+)", path.read_text(errors="replace"), re.MULTILINE)
    return {name: int(value) for name, value in lines}
