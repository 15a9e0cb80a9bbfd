"""Which columns of a table hold the observations, the actions and the rest."""

import re
from collections.abc import Mapping, Sequence

from cl_orl.data.rows import NAMES, DataError

ColumnMap = Mapping[str, Sequence[str]]
"""For a role, such as `observations`, the names of its columns in order."""

_VECTORS = ("next_observations", "observations", "actions")
_USUAL = NAMES | {
    "next_observations": (*NAMES["next_observations"], "obs_next", "state_next", "new_obs"),
    "episode": tuple(
        f"{word}{ending}"
        for word in ("episode", "ep", "eps", "trajectory", "traj")
        for ending in ("", "_id", "_index", "_idx", "_number", "_num")
    ),
    "step": ("step", "timestep", "time_step", "step_index", "frame_index", "t"),
}
_NOT_AN_ACTION = re.compile("prob|logp|dist|mask")


def is_header(names: Sequence[str], given: ColumnMap) -> bool:
    """Whether these names include an observation's and an action's."""
    plain = set(map(_plain, names))
    return all(
        _plain(given[role][0]) in plain if role in given else _usual(role, names)
        for role in ("observations", "actions")
    )


def find_columns(names: Sequence[str], given: ColumnMap) -> dict[str, list[str]]:
    """The columns of each role that the table has: the `given` ones, or else by their names."""
    found = {role: [column_named(x, names) for x in own] for role, own in given.items()}
    for role in (role for role in dict.fromkeys((*_VECTORS, *_USUAL)) if role not in given):
        # A column has one role, but `next_observations` would not fit others' observations.
        free = [name for name in names if not any(name in own for own in found.values())]
        if role != "next_observations" or "observations" not in given:
            found[role] = _usual(role, free)
    for role in ("observations", "actions"):
        if not found[role]:
            raise DataError(
                f"none of its columns is named like {_USUAL[role][0][:-1]}_0. They are: "
                f"{_listed(names)}. Say which hold the {role}, with `columns`"
            )
    for name in {name for own in found.values() for name in own if names.count(name) > 1}:
        raise DataError(f"two of its columns are named {name!r}. Rename one")
    if found.get("next_observations") and "next_observations" not in given:
        found["next_observations"] = _aligned(found["next_observations"], found["observations"])
    return {role: own for role, own in found.items() if own}


def column_named(name: str, names: Sequence[str]) -> str:
    """The column with this name, whatever its letter case and punctuation."""
    matches = [name] if name in names else [x for x in names if _plain(x) == _plain(name)]
    if not matches:
        raise DataError(f"it has no column {name!r}. Its columns are: {_listed(names)}")
    return matches[0]


def _usual(role: str, names: Sequence[str]) -> list[str]:
    """The columns with a usual name: `obs_0` and so on, else `obs`, else `obs_speed` and so on."""
    plain = {name: _plain(name) for name in names}
    endings = [r"_?\d+", "", r"_\w+"] if role in _VECTORS else [""]
    for ending in endings:
        for word in _USUAL[role]:
            own = [name for name in plain if re.fullmatch(word + ending, plain[name])]
            if ending == endings[-1] and role == "actions":
                own = [name for name in own if not _NOT_AN_ACTION.search(plain[name])]
            if own:
                is_numbered = "d" in ending
                return sorted(own, key=_number) if is_numbered else own
    return []


def _aligned(successors: list[str], observations: list[str]) -> list[str]:
    """These columns in the order of the observations', if their names end alike."""

    def ending(name: str, role: str) -> str:
        words = "|".join(sorted(_USUAL[role], key=len, reverse=True))
        return re.sub(f"^({words})_?", "", _plain(name))

    by_ending = {ending(name, "next_observations"): name for name in successors}
    wanted = [ending(name, "observations") for name in observations]
    return [by_ending[x] for x in wanted] if set(wanted) == by_ending.keys() else successors


def _plain(name: str) -> str:
    words = re.sub(r"(?<=[a-z])(?=[A-Z])", "_", name).lower()
    return re.sub(r"[\W_]+", "_", words).strip("_")


def _number(name: str) -> int:
    return int(re.findall(r"\d+", name)[-1])


def _listed(names: Sequence[str]) -> str:
    return ", ".join(name[:30] for name in names[:20]) + ", ..." * (len(names) > 20)
