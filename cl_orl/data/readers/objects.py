"""Data that is already in memory, or that a pickle held."""

from collections import deque
from collections.abc import Mapping
from typing import Any

from cl_orl.data.readers import replay_buffers
from cl_orl.data.readers.hdf5 import d3rlpy_episode
from cl_orl.data.rows import DataError, Rows, from_columns, from_episodes


def read(source: Any) -> Rows:
    """Rows that are copies of the source's."""
    if hasattr(source, "get_dataset"):
        return from_columns(source.get_dataset(), "d4rl", copy=True)
    if hasattr(source, "sample_transition"):
        episodes = [
            d3rlpy_episode(e.observations, e.actions, e.rewards, e.terminated)
            for e in source.episodes
        ]
        return from_episodes(episodes, "d3rlpy_buffer")
    if isinstance(source, Mapping):
        infos = source.get("infos")
        nested = {f"infos/{k}": v for k, v in infos.items()} if isinstance(infos, Mapping) else {}
        return from_columns({**source, **nested}, "arrays", copy=True)
    if all(hasattr(source, name) for name in replay_buffers.SB3_ATTRIBUTES):
        return replay_buffers.read_sb3(vars(source))
    if isinstance(source, list | tuple | deque):
        if source and all(isinstance(step, list | tuple) for step in source):
            return replay_buffers.read_steps(source)
        return from_episodes(source, "trajectories")
    raise DataError(
        f"it is a {type(source).__name__}. Give a dictionary of arrays, a list of one per "
        "episode, a pandas frame, a replay buffer, or an environment with get_dataset()"
    )
