"""NumPy archives: OGBench's, and plain ones with the usual keys."""

from pathlib import Path

import numpy as np

from cl_orl.data.rows import DataError, Rows, check_size, from_columns

_OGBENCH_INFOS = ("qpos", "qvel", "button_states")


def read(path: Path) -> Rows:
    with np.load(path, allow_pickle=False) as archive:
        check_size(sum(member.file_size for member in archive.zip.infolist()))
        columns = {}
        for key in archive.files:
            try:
                columns[f"infos/{key}" if key in _OGBENCH_INFOS else key] = archive[key]
            except ValueError as error:
                if "allow_pickle" not in str(error):
                    raise DataError(f"{key!r} is damaged or cut off") from None
                columns[key] = np.array(None)  # refused by name, if it is needed
    if not {"observations", "actions", "terminals"} <= columns.keys() or any(
        key.startswith("rew") for key in columns
    ):
        return from_columns(columns, "npz")
    # OGBench's `terminals` marks each episode's final state, which is not an absorbing one.
    ends = columns["terminals"]
    nothing = {"rewards": np.zeros(ends.shape, np.float32), "terminals": np.zeros(ends.shape, bool)}
    rows = from_columns(columns | nothing | {"timeouts": ends}, "ogbench")
    rows.repairs.append("it has no rewards, so all are 0 unless a `goal` relabels them")
    return rows
