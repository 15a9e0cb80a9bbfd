"""One short job for each learner, strategy, selector, reader, family and report format.

They make few updates, so that what a job costs beside its updates shows. None uses the main job's
data.
"""

import json
import os
import pickle
import sys
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

import d3rlpy
import data as data_benchmark
import gymnasium
import numpy as np
from report import write_runs

import cl_orl
from cl_orl.config.registry import LEARNERS, SELECTORS, STRATEGIES
from cl_orl.envs.families import FAMILIES
from cl_orl.reporting.formats import FORMATS
from cl_orl.tasks.plan import make_plan
from cl_orl.tasks.sequence import prepare

sys.path.insert(0, str(Path(__file__).resolve().parent.parent))
from tests.helpers import columns_of, write_hdf5, write_minari

MILLION, STEPS = 1_000_000, 20
BRIEF = {"eval_episodes": 2, "eval_points": 1}


class Case(NamedTuple):
    name: str
    size: str
    function: str
    """Of `cl_orl`."""
    path: Path
    options: dict[str, Any] = {}


def sequence(folder: Path, name: str, entries: list[dict[str, Any]]) -> Path:
    (path := folder / f"{name}.json").write_text(json.dumps({"tasks": entries}), encoding="utf-8")
    return path


def generated(task: str, rows: int) -> dict[str, Any]:
    return {"task": task, "generate": "medium", "transitions": rows}


def sizes(folder: Path) -> dict[str, tuple[Path, dict[str, Any], dict[str, Any]]]:
    """Each size's sequence, options and settings. It fills the cache before any timing."""
    entries = {
        "small": [generated(f"walker_dir:{number}", 5000) for number in (3, 4)],
        "large": [generated("cheetah_vel:20", MILLION)] * 2,
    }
    paths = {size: sequence(folder, size, own) for size, own in entries.items()}
    for path in paths.values():
        # This leaves the models in the cache. An epoch takes its updates' time and no more.
        settings = BRIEF | {"algo.dynamics.max_epochs": 1}
        options = {"steps": 1, "threads": 1, "device": "cpu", "progress": False}
        cl_orl.run(path, algo="mopo", set=settings, out=path.with_suffix(""), **options)
    some = prepare(make_plan(paths["small"]))[0].load()
    # Without a simulator: evaluating 50 tasks 51 times would hide all else.
    unscored = {"data": str(write_hdf5(folder / "rows.hdf5", columns_of(some)))}
    return {
        "small": (paths["small"], {}, {}),
        "large": (paths["large"], {"memory": 100_000}, {"algo.batch_size": 1024}),
        "long": (sequence(folder, "long", [unscored] * 50), {"steps": 6}, {"held_out": 0}),
    }


def runs(folder: Path, option: str, names: list[str], on: tuple[str, ...]) -> Iterator[Case]:
    for size, (path, options, settings) in sizes(folder).items():
        for name in names if size in on else []:
            own = BRIEF | settings
            if name in ("mopo", "combo"):
                own |= {"algo.dynamics.max_epochs": 1}
            if "model" in name or name in ("oer", "mbes", "generate"):
                own |= {"select.model_epochs": 1}
            if name in ("router", "l2m"):
                own |= {"heads": "single"}
            chosen = {"replay": "orl", "steps": STEPS, "threads": 1, "device": "cpu", option: name}
            chosen |= {"replay": "lora+router"} if name == "router" else {}
            yield Case(name, size, "run", path, chosen | options | {"set": own})


def pairs(folder: Path) -> Iterator[Case]:
    """Each strategy on the learners that read windows, and some strategies on every learner."""
    on_all = ("derpp", "lwf", "lora", "progressive", "compose", "subspace", "l2m", "router")
    names = [name for name in STRATEGIES.built_in if name != "mixture"]  # It refuses windows.
    for case in runs(folder, "replay", names, ("small",)):
        for algo in LEARNERS.built_in if case.name in on_all else ("dt", "diffuser"):
            model = {"algo.dynamics.max_epochs": 1} if algo in ("mopo", "combo") else {}
            options = case.options | {"algo": algo, "set": case.options["set"] | model}
            yield case._replace(name=f"{algo} {case.name}", options=options)


def families(folder: Path) -> Iterator[Case]:
    """The data is generated within the job, and each of its two evaluations is as usual."""
    for family in (name for name, own in FAMILIES.items() if not own.is_slow):
        for size, rows, episodes in (("small", 2000, 2), ("large", 100_000, 50)):
            quality = {"antmaze": "expert", "ant": "random"}.get(family, "medium")
            entry = generated(f"{family}:0", rows) | {"generate": quality}
            options = {"steps": STEPS, "threads": 1, "set": BRIEF | {"eval_episodes": episodes}}
            yield Case(family, size, "run", sequence(folder, family + size, [entry]), options)
    many = sequence(folder, "many", [generated(f"cheetah_vel:{n % 40}", 2000) for n in range(50)])
    yield Case("cheetah_vel", "long", "run", many, {"steps": 6, "threads": 1, "set": BRIEF})


def readers(folder: Path) -> Iterator[Case]:
    os.environ["MINARI_DATASETS_PATH"] = str(folder)
    for size, rows in (("small", 5000), ("large", MILLION)):
        paths = {name: folder / f"{name} {size}" for name in (*data_benchmark.LAYOUTS, "d3rlpy")}
        for layout in data_benchmark.LAYOUTS:
            data_benchmark.write(paths[layout], layout, rows)
        columns = columns_of(data := cl_orl.load_dataset(paths["d4rl v2"]))
        np.savez(paths.setdefault("npz", folder / f"{size}.npz"), **columns)
        episodes = [{k: x[i : i + 1000] for k, x in columns.items()} for i in range(0, rows, 1000)]
        paths.setdefault("pickle", folder / f"{size}.pkl").write_bytes(pickle.dumps(episodes))
        del columns["next_observations"]
        with paths["d3rlpy"].open("w+b") as file:
            d3rlpy.dataset.MDPDataset(**columns).dump(file)
        for kind in ("hdf5", "arrow"):
            env = gymnasium.make("HalfCheetah-v5")
            env.observation_space = gymnasium.spaces.Box(-np.inf, np.inf, (17,), np.float32)
            paths[f"minari {kind}"] = write_minari(f"{kind}/{size}-v0", data, env, kind)
        yield from (Case(name, size, "load_dataset", path) for name, path in paths.items())


def reports(folder: Path) -> Iterator[Case]:
    for size, count in (("small", 16), ("large", 1000)):
        write_runs(path := folder / f"{size} runs", count, points=4)
        yield from (Case(name, size, "report", path, {"format": name}) for name in FORMATS)


KINDS: dict[str, Callable[[Path], Iterator[Case]]] = {
    "learners": lambda at: runs(at, "algo", list(LEARNERS.built_in), ("small", "large")),
    "strategies": lambda at: runs(
        at, "replay", list(STRATEGIES.built_in), ("small", "large", "long")
    ),
    "pairs": pairs,
    # `min_*` sorts the same scores as `max_*`, and `_end` costs less than `_mean`.
    "selectors": lambda at: runs(
        at,
        "select",
        [x for x in SELECTORS.built_in if not x.startswith("min_") and not x.endswith("_end")],
        ("small", "large"),
    ),
    "readers": readers,
    "families": families,
    "reports": reports,
}
