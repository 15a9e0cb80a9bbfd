"""Whether `distill` meets its targets, in the reference study `small_memory`.

    python benchmarks/distill.py [--json FILE]

With a small memory it should close half of the gap between the best baseline and `joint`, wherever
that gap's interval excludes zero. With 1,000 rows it should reach 97% of `joint` and forget at most
2 points. It makes any runs that are missing. The exit status is 1 if a target is missed.
"""

from typing import Any

import pandas as pd
import typer
from outcome import JsonFile, conclude
from reference import folders

import cl_orl
from cl_orl.reporting.statistics import mean

LEAST_CLOSED, LARGE, LEAST_SHARE, MOST_FORGETTING = 0.5, 1000, 0.97, 2.0


def by_seed(runs: pd.DataFrame, metric: str = "performance") -> pd.DataFrame:
    return runs.pivot(index="seed", columns="replay", values=metric)


def small(runs: pd.DataFrame, joint: pd.Series) -> dict[str, Any]:
    """Differences are paired by seed, with their 95% intervals."""
    scores = by_seed(runs)
    best = scores.drop(columns="distill").mean().idxmax()
    gap, gain = (mean(list(other - scores[best])) for other in (joint, scores.distill))
    closed = gain.value / gap.value if gap.low > 0 else None
    is_met = closed is None or closed >= LEAST_CLOSED
    return {"best": best, "gap": gap, "gain": gain, "closed": closed, "met": bool(is_met)}


def large(runs: pd.DataFrame, joint: pd.Series) -> dict[str, Any]:
    share, forgetting = runs.performance.mean() / joint.mean(), runs.forgetting.mean()
    is_met = share >= LEAST_SHARE and forgetting <= MOST_FORGETTING
    behind = mean(list(joint - by_seed(runs).distill))
    return {"share": share, "behind": behind, "forgetting": forgetting, "met": bool(is_met)}


def main(json_file: JsonFile = None) -> None:
    found, missed = {}, []
    for dataset, runs in cl_orl.report(*folders("small_memory"), table="runs").groupby("dataset"):
        joint = by_seed(runs[runs.replay == "joint"]).joint
        for rows, own in runs.groupby("memory"):
            name = f"{dataset}, {rows:.0f} rows"
            found[name] = (large if rows == LARGE else small)(own, joint)
            missed += [name] * (not found[name]["met"])
            print(name, found[name])
        if not any(row.get("closed") is not None for key, row in found.items() if dataset in key):
            missed.append(f"{dataset} has no memory with a clear gap")
    conclude(found, json_file, missed)


if __name__ == "__main__":
    typer.run(main)
