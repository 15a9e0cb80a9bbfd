"""Other projects' recordings of Meta-World: finding them, and telling their version."""

from pathlib import Path

import numpy as np

from cl_orl.data.transitions import Transitions
from cl_orl.envs.base import Environment
from cl_orl.envs.families import FamilyTask
from cl_orl.envs.rollouts import start_streams
from cl_orl.envs.sawyer import Sawyer
from cl_orl.errors import UsageError
from cl_orl.tasks.sequence_file import Part, TaskEntry

# A recording is one agent's whole training. OCW calls its first half suboptimal.
_PARTS = {
    "mixed": None,
    "medium": Part(by="time", index=0, of=2),
    "expert": Part(by="time", index=2, of=3),
}
_OCW_HORIZON = 500
_V1_COLUMNS = 12
_V2_GAPS = (3e-4, 2e-2)
"""How far from the simulator's hand a recording of v2 starts, in metres. Its weld is softer."""
_NO_V1 = (
    "is of Meta-World v1, whose observations and rewards today's simulator does not have. Use "
    "data of v2 or v3"
)


def recorded_entry(entry: TaskEntry, data_dir: Path | None) -> TaskEntry:
    """A generated entry's stand-in from OCW's folder of episodes, or from L2M's file."""
    if entry.generate not in _PARTS or entry.part:
        raise UsageError(
            f"--data-dir stands in for whole {', '.join(_PARTS)} data only. Give {entry.task} its "
            "`data`."
        )
    path = _find(FamilyTask.parse(str(entry.task)).name, data_dir)
    params = ({"horizon": _OCW_HORIZON} if path.is_dir() else {}) | entry.params
    kept = {key: value for key in ("name", "references") if (value := getattr(entry, key))}
    part = _PARTS[entry.generate]
    return TaskEntry(task=entry.task, data=str(path), params=params, part=part, **kept)


def _find(name: str, data_dir: Path | None) -> Path:
    def existing(*versions: int) -> list[Path]:
        # An archive often unpacks into a folder of its own.
        ends = ("", ".npz", ".pkl")
        patterns = [f"{up}{name}-v{n}{end}" for up in ("", "*/") for n in versions for end in ends]
        return [path for x in patterns for path in sorted(data_dir.glob(x))] if data_dir else []

    if not (found := existing(3, 2)):
        for path in existing(1):
            raise UsageError(f"{path} {_NO_V1}.")
        raise UsageError(
            f"This needs OCW's folder {name}-v2 or L2M's file {name}-v2.npz. Name the folder that "
            "holds it with --data-dir or, for generated data, leave out --data-dir and --source."
        )
    if len({path.parent for path in found}) > 1 and found[0].parent != data_dir:
        places = " and ".join(sorted({str(path.parent) for path in found}))
        raise UsageError(f"Both {places} have {name}. Name one of them with --data-dir.")
    return found[0]


def refuse_v1(name: object, data: Transitions, env: Environment | None) -> None:
    if isinstance(env, Sawyer) and data.observations.shape[1] == _V1_COLUMNS:
        raise UsageError(f"{name} has {_V1_COLUMNS} observations, so it {_NO_V1}.")


def is_of_v2(data: Transitions, env: Environment | None) -> bool:
    """Whether its episodes start where Meta-World v2 puts the hand, a millimetre from v3's."""
    if not isinstance(env, Sawyer) or data.generated:
        return False
    recorded = np.median(data.observations[np.roll(data.ends, 1), :3], axis=0)
    own = np.median(env.observe(env.reset(start_streams([0], range(3))))[:, :3], axis=0)
    least, most = _V2_GAPS
    return bool(least < np.abs(recorded - own).max() < most)
