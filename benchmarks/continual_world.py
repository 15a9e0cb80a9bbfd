"""Whether Meta-World's sequences tell methods apart, and how long they take. It needs Linux.

    python benchmarks/continual_world.py [PART...] [--seeds 0,1,2] [--json FILE]

`strategies` and `values` make their runs in `--out`, where the same command goes on after a stop.
`cw10` and `mw50` each time one run from an empty cache, so run them on an idle machine. The exit
status is 1 if a target is missed.
"""

import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Annotated, Any

import psutil
import typer
from outcome import JsonFile, conclude, launch

import cl_orl

Figures = dict[str, Any]
LEAST_SCORES, MOST_WITHOUT_STRATEGY, LEAST_GAIN = {"bc": 85, "joint": 90}, 30, 15
MOST_SECONDS, MOST_GIGABYTES = {"cw10": 240, "mw50": 1200}, 2


def performances(out: Path, varied: str, dataset: str, **grid: Any) -> Figures:
    """The performance on each seed, for each value of the option that is `varied`."""
    folder = out / dataset
    cl_orl.sweep(dataset, **grid, out=folder, reference=False, set={"eval_points": 1})
    runs = [cl_orl.load_run(path.parent) for path in folder.glob("*/result.json")]
    found: Figures = {name: {} for name in grid[varied]}
    for run in sorted(runs, key=lambda run: run.config["seed"]):
        found[run.config[varied]][run.config["seed"]] = round(run.metrics["performance"], 1)
    return found


def mean(by_seed: dict[int, float]) -> float:
    return sum(by_seed.values()) / len(by_seed)


def strategies(figures: Figures, out: Path, seeds: str) -> Iterator[str]:
    """With cloning as the learner, rehearsal keeps what fine-tuning forgets."""
    grid = {"algo": "bc", "replay": ["bc", "joint", "none"], "seeds": seeds}
    figures |= performances(out, "replay", "cw10_expert", **grid)
    for replay, least in LEAST_SCORES.items():
        if mean(figures[replay]) < least:
            yield f"{replay} scores less than {least}"
    if mean(figures["none"]) > MOST_WITHOUT_STRATEGY:
        yield f"none scores more than {MOST_WITHOUT_STRATEGY}"


def values(figures: Figures, out: Path, seeds: str) -> Iterator[str]:
    """On mixed data, learning values beats cloning."""
    grid = {"algo": ["iql", "bc"], "replay": "independent", "seeds": seeds}
    figures |= performances(out, "algo", "cw10_mixed", **grid)
    if mean(figures["iql"]) - mean(figures["bc"]) < LEAST_GAIN:
        yield f"iql beats cloning by less than {LEAST_GAIN}"


def timed(figures: Figures, name: str) -> Iterator[str]:
    """One command. Its memory is the largest sum of its processes' resident sizes."""
    with tempfile.TemporaryDirectory() as folder:
        flags = f"--dataset {name}_expert --algo bc --replay bc --device cpu --out run".split()
        command, began, most = [sys.executable, "-m", "cl_orl", "run", *flags], time.monotonic(), 0
        environment = os.environ | {"CL_ORL_CACHE": folder}
        with psutil.Popen(command, cwd=folder, env=environment, stderr=subprocess.DEVNULL) as run:
            while run.poll() is None:
                with suppress(psutil.NoSuchProcess):
                    family = [run, *run.children(recursive=True)]
                    most = max(most, sum(each.memory_info().rss for each in family))
                time.sleep(0.5)
        figures |= {"seconds": round(time.monotonic() - began), "gigabytes": round(most / 1e9, 2)}
        figures["performance"] = cl_orl.load_run(Path(folder, "run")).metrics["performance"]
    if figures["seconds"] > MOST_SECONDS[name]:
        yield f"{name} takes more than {MOST_SECONDS[name]} s"
    if figures["gigabytes"] > MOST_GIGABYTES:
        yield f"{name} takes more than {MOST_GIGABYTES} GB"


def main(
    parts: Annotated[list[str] | None, typer.Argument()] = None,
    seeds: str = "0,1,2",
    out: Path = Path("results/runs/continual_world"),
    json_file: JsonFile = None,
) -> None:
    known: dict[str, Callable[[Figures], Iterator[str]]] = {
        "strategies": partial(strategies, out=out, seeds=seeds),
        "values": partial(values, out=out, seeds=seeds),
        **{name: partial(timed, name=name) for name in MOST_SECONDS},
    }
    if unknown := set(parts or ()) - set(known):
        raise typer.BadParameter(f"{', '.join(unknown)}: choose from {', '.join(known)}")
    figures: Figures = {part: {} for part in parts or known}
    misses = [miss for part, own in figures.items() for miss in known[part](own)]
    print(*(f"{part}: {own}" for part, own in figures.items()), sep="\n")
    conclude(figures, json_file, misses)


if __name__ == "__main__":
    launch(main)
