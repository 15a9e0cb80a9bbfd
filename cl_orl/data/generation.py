"""Datasets rolled out from the shipped behaviour policies, and their cache."""

import hashlib
import logging
import zlib
from functools import partial
from pathlib import Path

import h5py
import mujoco
import numpy as np
from filelock import FileLock

from cl_orl.data.transitions import COLUMNS, Transitions
from cl_orl.envs.behaviour import behaviour_policy
from cl_orl.envs.families import FamilyTask
from cl_orl.envs.rollouts import Step, batches, in_threads, play, start_streams, usable_cores
from cl_orl.errors import UsageError
from cl_orl.files import PARTIAL_SUFFIX, atomic, cache_folder

log = logging.getLogger(__name__)

# Raise this whenever the same arguments would give other data, to retire cached files.
_RECIPE = 1
_EPISODES_AT_ONCE = 32


def generate(task: FamilyTask, quality: str, episodes: int) -> Transitions:
    """Roll out whole episodes, from a seed that only the task and the quality fix."""
    seed = zlib.crc32(f"{task} {quality}".encode())
    env = task.env

    def record(numbers: range) -> Step:
        policy = behaviour_policy(task, quality, np.random.default_rng([seed, 1, numbers.start]))
        steps = play(env, policy, start_streams([seed, 0], numbers))
        rows = Step(*map(np.concatenate, zip(*steps, strict=True)))
        by_episode = np.argsort(rows.episodes, kind="stable")
        rows = rows._replace(episodes=rows.episodes + numbers.start)
        return Step(*(column[by_episode] for column in rows))

    jobs = [partial(record, numbers) for numbers in batches(episodes, _EPISODES_AT_ONCE)]
    rows = Step(*map(np.concatenate, zip(*in_threads(jobs, usable_cores()), strict=True)))
    last_of_episode = np.diff(rows.episodes, append=episodes) > 0
    return Transitions(
        observations=rows.observations,
        actions=rows.actions,
        rewards=rows.rewards.astype(np.float32),
        next_observations=rows.next_observations,
        terminals=rows.terminals,
        timeouts=last_of_episode & ~rows.terminals,
    )


def cached(task: FamilyTask, quality: str, episodes: int) -> Transitions:
    """The result of `generate`, which is run only if the cache has no intact copy."""
    path = cache_path(task, quality, episodes)
    if (data := _read(path)) is not None:
        return data
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        with FileLock(path.with_suffix(".lock")):
            if (data := _read(path)) is not None:  # Another process got here first.
                return data
            for abandoned in path.parent.glob(f".{path.name}.*{PARTIAL_SUFFIX}"):
                abandoned.unlink()
            damaged = " again, since the cached file is damaged" if path.exists() else ""
            log.info("Generating %s data for %s%s.", quality, task, damaged)
            data = generate(task, quality, episodes)
            _write(path, data, {"task": str(task), "quality": quality})
    except OSError as error:
        raise UsageError(
            f"Cannot write to the data cache {path.parent}: {error.strerror or error}. "
            "Set CL_ORL_CACHE to a writable folder."
        ) from error
    return data


def cache_path(task: FamilyTask, quality: str, episodes: int) -> Path:
    """A file name that changes with everything that the data depends on."""
    digest = hashlib.sha256(repr((_RECIPE, mujoco.__version__, task.parameters)).encode())
    if quality != "random":
        digest.update(task.behaviour_file(quality).read_bytes())
    name = f"{task.family}-{task.number}-{quality}-{episodes}-{digest.hexdigest()[:10]}.hdf5"
    return cache_folder() / "generated" / name


def _write(path: Path, data: Transitions, description: dict[str, str]) -> None:
    with atomic(path) as scratch, h5py.File(scratch, "w") as file:
        for name in COLUMNS:
            file[name] = getattr(data, name)
        file.attrs.update(description, origin="generated", sha256=data.fingerprint())


def _read(path: Path) -> Transitions | None:
    try:
        with h5py.File(path, "r") as file:
            data = Transitions(*(file[name][()] for name in COLUMNS))
            return data if data.fingerprint() == file.attrs["sha256"] else None
    except (OSError, KeyError):
        return None
