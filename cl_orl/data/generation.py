"""Datasets rolled out from behaviour policies, and their cache."""

import hashlib
import logging
import zlib
from collections.abc import Iterator, Sequence
from functools import partial
from importlib.metadata import version
from itertools import chain
from pathlib import Path

import mujoco
import numpy as np
from filelock import FileLock

from cl_orl.code.built_in import edits
from cl_orl.data import own_files
from cl_orl.data.readers.hdf5_files import open_hdf5
from cl_orl.data.rows import DataError
from cl_orl.data.transitions import Transitions
from cl_orl.envs.base import Environment
from cl_orl.envs.behaviour import Behaviour, behaviours
from cl_orl.envs.families import FamilyTask
from cl_orl.envs.processes import in_parts
from cl_orl.envs.rollouts import Step, batches, in_threads, play, start_streams, usable_cores
from cl_orl.files import cache_folder, remove_leftovers, unwritable_cache

log = logging.getLogger(__name__)

# Raise this whenever the same arguments would give other data, to retire cached files.
_RECIPE = 1
_EPISODES_AT_ONCE = 32
_SLOW_EPISODES_AT_ONCE = 3
"""An environment in Python gains nothing from a batch, and small ones share out evenly."""


def roll_out(
    env: Environment,
    mix: Sequence[Behaviour],
    transitions: int,
    name: str,
    in_turns_of: int | None = None,
) -> Transitions:
    """Whole episodes of each behaviour in turn, at least `transitions` rows in all.

    The seed follows from `name` alone. A behaviour that cannot share cores gives `in_turns_of`:
    then batches of so many episodes are played one after another, in this thread.
    """
    seed, parts, first = zlib.crc32(name.encode()), [], 0
    for behaviour in mix:
        wanted = -(-transitions // len(mix))
        for part in _episodes(env, behaviour, wanted, seed, first, in_turns_of):
            parts.append(part)
            first = int(part.episodes[-1]) + 1
    rows = Step(*map(np.concatenate, zip(*parts, strict=True)))
    return Transitions(
        rows.observations,
        rows.actions,
        rows.rewards.astype(np.float32),
        rows.next_observations,
        rows.terminals,
        rows.episodes.astype(np.int64),
        generated=True,
    )


def _episodes(
    env: Environment, behaviour: Behaviour, wanted: int, seed: int, first: int, turn: int | None
) -> Iterator[Step]:
    record = partial(_record, env, behaviour, seed)
    rows, episodes = 0, 0
    while rows < wanted:
        # As many more episodes as should suffice, judging by those so far.
        length = rows // episodes if episodes else env.horizon
        count, offset = -(-(wanted - rows) // length), first + episodes
        size = turn or (_SLOW_EPISODES_AT_ONCE if env.holds_gil else _EPISODES_AT_ONCE)
        spans = [range(b.start + offset, b.stop + offset) for b in batches(count, size)]
        if turn:
            recorded = [record(spans)]
        elif env.holds_gil:
            recorded = in_parts(record, usable_cores(), spans)
        else:
            threads = usable_cores() if env.thread_safe else 1
            recorded = in_threads([partial(record, [span]) for span in spans], threads)
        for part in chain.from_iterable(recorded):
            rows += len(part.rewards)
            yield part
        episodes += count


def _record(env: Environment, behaviour: Behaviour, seed: int, spans: list[range]) -> list[Step]:
    """For each span of episodes, their rows in time order."""
    parts = []
    for numbers in spans:
        policy = behaviour(np.random.default_rng([seed, 1, numbers.start]))
        steps = play(env, policy, start_streams([seed, 0], numbers))
        rows = Step(*map(np.concatenate, zip(*steps, strict=True)))
        by_episode = np.argsort(rows.episodes, kind="stable")
        rows = rows._replace(episodes=rows.episodes + numbers.start)
        parts.append(Step(*(column[by_episode] for column in rows)))
    return parts


def generate(task: FamilyTask, quality: str, transitions: int) -> Transitions:
    return roll_out(task.env, behaviours(task, quality), transitions, f"{task} {quality}")


def cached(task: FamilyTask, quality: str, transitions: int) -> Transitions:
    """The result of `generate`, which is run only if the cache has no intact copy."""
    path = cache_path(task, quality, transitions)
    if (data := _read(path)) is not None:
        return data
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        with FileLock(path.with_suffix(".lock")):
            if (data := _read(path)) is not None:  # Another process got here first.
                return data
            remove_leftovers(path.parent, path.name)
            damaged = " again, since the cached file is damaged" if path.exists() else ""
            log.info("Generating %s data for %s%s.", quality, task, damaged)
            data = generate(task, quality, transitions)
            own_files.write(path, data)
    except OSError as error:
        raise unwritable_cache(path.parent, error) from error
    return data


def cache_path(task: FamilyTask, quality: str, transitions: int) -> Path:
    """A file name that changes with everything that the data depends on."""
    digest = hashlib.sha256(repr((_RECIPE, mujoco.__version__, task.parameters)).encode())
    if task.medium_noise is not None:
        digest.update(repr((task.medium_noise, version("metaworld"))).encode())
    digest.update(edits(__name__).encode())
    for kind in ("medium_replay", "medium", "expert"):
        for path in task.behaviour_files(kind):
            digest.update(path.read_bytes())
    name = f"{task.family}-{task.name}-{quality}-{transitions}-{digest.hexdigest()[:10]}.hdf5"
    return cache_folder() / "generated" / name


def _read(path: Path) -> Transitions | None:
    try:
        with open_hdf5(path) as file:
            data = own_files.read(file)
            return data if data.fingerprint() == file.attrs["sha256"] else None
    except (OSError, KeyError, RuntimeError, DataError):
        return None
