"""The files that cl-orl writes: D4RL's layout, with exact episodes and a label of origin."""

from pathlib import Path

import h5py
import numpy as np

from cl_orl.data.readers.hdf5 import columns
from cl_orl.data.rows import DataError, from_columns
from cl_orl.data.transitions import Transitions, episode_ids
from cl_orl.files import atomic

FORMAT = 1


def write(path: Path, data: Transitions) -> None:
    # Through a Python file, since HDF5's own driver crashes the process on a full disk.
    with atomic(path) as scratch, scratch.open("w+b") as raw, h5py.File(raw, "w") as file:
        for name in ("observations", "actions", "rewards", "next_observations", "terminals"):
            file[name] = getattr(data, name)
        file["timeouts"] = data.timeouts
        for name, column in data.infos.items():
            if column.dtype.kind in "biuf":
                file[f"infos/{name}"] = column
        file["metadata/episode_ends"] = data.ends
        if data.final_rewards is not None:
            file["metadata/final_rewards"] = data.final_rewards
        file.attrs.update(
            cl_orl_format=FORMAT,
            origin="generated" if data.generated else "file",
            terminal_successors=data.terminal_successors,
            has_rewards=data.has_rewards,
            sha256=data.fingerprint(),
        )


def is_own(file: h5py.File) -> bool:
    return "cl_orl_format" in file.attrs


def read(file: h5py.File) -> Transitions:
    """Its episodes were settled when it was written, so nothing is repaired."""
    if file.attrs["cl_orl_format"] != FORMAT:
        raise DataError("it was written by a newer cl-orl. Upgrade cl-orl")
    rows = from_columns(columns(file), "d4rl")
    ends, final = file["metadata/episode_ends"][()], file.get("metadata/final_rewards")
    if rows.next_observations is None or np.shape(ends) != rows.rewards.shape:
        raise DataError("it was edited, and its 'metadata/episode_ends' no longer fits its rows")
    return Transitions(
        rows.observations,
        rows.actions,
        rows.rewards,
        rows.next_observations,
        rows.terminals,
        episode_ids(ends),
        infos=rows.infos,
        final_rewards=None if final is None else final[()],
        terminal_successors=bool(file.attrs["terminal_successors"]),
        format="d4rl",
        generated=bool(file.attrs["origin"] == "generated"),
        has_rewards=bool(file.attrs.get("has_rewards", True)),
    )
