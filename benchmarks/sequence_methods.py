"""Whether the sequence learners and the strategies that grow learn, keep, reuse and route.

    python benchmarks/sequence_methods.py [PART...] [--seeds 0,1,2] [--json FILE]

The parts are those of `PARTS`, by default all. Runs are made in `--out`, one on each core, and the
same command goes on after a stop. The JSON file keeps its figures for parts that are not chosen.
The exit status is 1 if a target is missed.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from statistics import fmean
from typing import Annotated, Any

import numpy as np
import typer
from outcome import JsonFile, conclude, launch

import cl_orl
from cl_orl.envs.rollouts import Moment, episode_returns, start_streams
from cl_orl.tasks.plan import make_plan
from cl_orl.tasks.sequence import prepare

Figures = dict[str, Any]
SHARE_OF_CLONING, LEAST_WITH_DT, LEAST_WITHOUT_LABELS, MOST_SECONDS = 0.9, 70, 80, 900
MOST_GROWTH = 1.5
"""What twice the tasks may cost, if the second half repeats the first."""
COLUMNS = ("observations", "actions", "rewards", "next_observations", "terminals", "timeouts")


@dataclass(frozen=True)
class Study:
    """Makes runs, and notes their means over the seeds in `figures`."""

    out: Path
    seeds: str
    figures: Figures

    def sweep(self, dataset: str, heads: str = "per_task", **grid: Any) -> Figures:
        """The figures of each method in this grid, by `learner strategy`."""
        folder = self.out / "-".join([dataset, heads, *grid["algo"], *grid["replay"]])
        settings = {"eval_points": 1, "heads": heads}
        cl_orl.sweep(dataset, **grid, seeds=self.seeds, out=folder, reference=False, set=settings)
        runs: dict[str, list[cl_orl.Run]] = {}
        for run in (cl_orl.load_run(path.parent) for path in sorted(folder.glob("*/result.json"))):
            runs.setdefault(f"{run.config['algo']} {run.config['replay']}", []).append(run)
        self.figures[dataset] = found = {
            method: {
                "performance": round(fmean(run.metrics["performance"] for run in own), 1),
                "forgetting": round(fmean(run.metrics["forgetting"] for run in own), 1),
                "seconds": round(fmean(run.cost["total_seconds"] for run in own)),
                "bytes": round(fmean(run.cost["memory_bytes"] for run in own)),
                "seeds": sorted(run.config["seed"] for run in own),
            }
            for method, own in runs.items()
        }
        return found


def ant(study: Study) -> Iterator[str]:
    """With rehearsal, the sequence learners come near cloning on CoD's four headings."""
    learners = ["bc", "dt", "diffuser"]
    found = study.sweep("ant_dir_medium", tasks=[10, 15, 19, 25], algo=learners, replay=["orl"])
    for method, own in found.items():
        if own["performance"] < SHARE_OF_CLONING * found["bc orl"]["performance"]:
            yield f"{method} is far below cloning"


def cw10(study: Study) -> Iterator[str]:
    """The Decision Transformer keeps Continual World's tasks, in minutes."""
    found = study.sweep("cw10_expert", algo=["dt"], replay=["orl", "lora", "compose"])
    for method, own in found.items():
        if own["performance"] < LEAST_WITH_DT or own["seconds"] > MOST_SECONDS:
            yield f"{method} scores {own['performance']} in {own['seconds']} s"


def reuse(study: Study) -> Iterator[str]:
    """Tasks that come again cost few parameters."""
    grid = {"algo": ["bc"], "replay": ["compose", "subspace"]}
    once, twice = (study.sweep(name, **grid) for name in ("cw10_expert", "cw20_expert"))
    for method in once:
        if (growth := twice[method]["bytes"] / once[method]["bytes"]) > MOST_GROWTH:
            yield f"{method} keeps {growth:.2f} times as much of cw20 as of cw10"


def routing(study: Study) -> Iterator[str]:
    """Without task labels, some method still solves most tasks."""
    found = study.sweep("cw10_expert", "single", algo=["bc"], replay=["l2m", "lora+router"])
    if max(own["performance"] for own in found.values()) < LEAST_WITHOUT_LABELS:
        yield f"no method scores {LEAST_WITHOUT_LABELS} without task labels"


def targets(study: Study) -> Iterator[str]:
    """On data that is half random and half expert, one policy earns more if asked for more."""
    entries = [{"task": "cheetah_dir:1", "generate": kind} for kind in ("random", "expert")]
    tasks = prepare(make_plan({"tasks": entries}))
    halves = [task.load() for task in tasks]
    data = {name: np.concatenate([getattr(x, name) for x in halves]) for name in COLUMNS}
    sequence = {"tasks": [{"task": "cheetah_dir:1", "data": data}]}
    run = cl_orl.run(sequence, algo="dt", out=study.out / "targets", set={"eval_points": 1})
    policy, episodes = run.policy(0), range(10)

    def earned(target: float) -> float:
        players = [policy.as_stateful_wrapper(target) for _ in episodes]

        def act(now: Moment) -> Any:
            seen = zip(now.episodes, now.observations, now.rewards, strict=True)
            return np.stack([players[own].predict(state, reward) for own, state, reward in seen])

        return float(episode_returns(tasks[0].env, act, start_streams([0], episodes)).mean())

    asked = [round(share * run.target_return(0)) for share in (0.0, 0.5, 1.0)]
    returns = [round(earned(target)) for target in asked]
    study.figures.update(zip(asked, returns, strict=True))
    if returns != sorted(set(returns)):
        yield f"targets of {asked} give returns of {returns}"


PARTS: dict[str, Callable[[Study], Iterator[str]]] = {
    part.__name__: part for part in (ant, cw10, reuse, routing, targets)
}


def main(
    parts: Annotated[list[str] | None, typer.Argument()] = None,
    seeds: str = "0",
    out: Path = Path("results/runs/sequence_methods"),
    json_file: JsonFile = None,
) -> None:
    if unknown := set(parts or ()) - set(PARTS):
        raise typer.BadParameter(f"{', '.join(unknown)}: choose from {', '.join(PARTS)}")
    figures: Figures = {part: {} for part in parts or PARTS}
    misses = [miss for part, own in figures.items() for miss in PARTS[part](Study(out, seeds, own))]
    print(*(f"{part}: {own}" for part, own in figures.items()), sep="\n")
    conclude(figures, json_file, misses, merge=True)


if __name__ == "__main__":
    launch(main)
