"""Whether bfloat16, or a GPU, gives each learner the scores of float32 on a CPU.

    python benchmarks/agreement.py [--learners bc,iql] [--usual cpu:float32] [--other cuda:float32]
        [--json FILE]

Each learner runs at `quick` in both ways on the same seeds, with one thread a run. The runs stay in
`--out`, so the same command goes on where it stopped. By default they learn the first task of
cheetah_dir_medium. `mopo` learns nothing from such narrow data, and gets cheetah_dir_random.

The verdict is on the differences in performance, seed by seed, and their 95% Student's t interval:

    not learned  The usual mean is below 20 points. Two failures agree whatever their arithmetic.
    same         The whole interval lies within 5 points of zero, and the mean within 2.
    differs      Not `same`, and the interval excludes zero.
    undecided    Not `same`, and the interval includes zero.

An interval that merely includes zero shows nothing, since fewer seeds make that more likely. The
margin is 5 because in the reference study `precision` a difference on this task has a standard
deviation of 1.8, which five seeds turn into an interval of about 2.2 each way: a margin of 3 would
fail equal learners about half the time. Choose the seeds beforehand, as adding some until a learner
passes makes its interval too narrow. The exit status is 1 unless every verdict is `same`.
"""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from outcome import JsonFile, conclude, launch

import cl_orl
from cl_orl.config.registry import LEARNERS
from cl_orl.reporting.statistics import mean

LEAST_SCORE, MARGIN, MOST_MEAN = 20.0, 5.0, 2.0
USUAL_DATASET, OWN_DATASETS = "cheetah_dir_medium", {"mopo": "cheetah_dir_random"}


def compare(usual: Sequence[float], other: Sequence[float]) -> dict[str, Any]:
    """One learner's paired difference, with its interval and its verdict."""
    difference, low, high = map(float, mean(np.subtract(other, usual)))
    if np.mean(usual) < LEAST_SCORE:
        verdict = "not learned"
    elif low >= -MARGIN and high <= MARGIN and abs(difference) <= MOST_MEAN:
        verdict = "same"
    else:
        verdict = "differs" if low > 0 or high < 0 else "undecided"
    return {"difference": difference, "low": low, "high": high, "verdict": verdict}


def performances(options: Mapping[str, Any]) -> dict[str, dict[int, float]]:
    """Make a sweep's missing runs, and return each learner's performance by seed."""
    if failed := cl_orl.sweep(**options).attrs["failed"]:
        raise SystemExit(f"Failed: {failed}")
    found: dict[str, dict[int, float]] = {}
    for folder in cl_orl.sweep(**options, dry_run=True, progress=False).folder:
        run = cl_orl.load_run(folder)
        found.setdefault(run.config["algo"], {})[run.config["seed"]] = run.metrics["performance"]
    return {algo: dict(sorted(by_seed.items())) for algo, by_seed in found.items()}


def main(
    learners: str = ",".join(LEARNERS.built_in),
    seeds: str = "100,101,102,103,104",
    dataset: str | None = None,
    tasks: str = "0",
    replay: str = "none",
    steps: int | None = None,
    episodes: int = 50,
    usual: str = "cpu:float32",
    other: str = "cpu:bfloat16",
    workers: int | None = None,
    out: Path = Path("results/runs/agreement"),
    json_file: JsonFile = None,
) -> None:
    by_dataset: dict[str, list[str]] = {}
    for algo in learners.split(","):
        by_dataset.setdefault(dataset or OWN_DATASETS.get(algo, USUAL_DATASET), []).append(algo)
    ways = [way.rsplit(":", 1) for way in (usual, other)]
    shared = {"seeds": seeds, "tasks": tasks, "replay": replay, "steps": steps}
    schedule, rows = {"eval_points": 1, "eval_episodes": episodes}, {}
    for name, algos in by_dataset.items():
        options = shared | {"dataset": name, "algo": algos, "workers": workers, "reference": False}
        # A run's identity leaves out its device, so each device has a folder.
        first, second = (
            performances(
                options
                | {"device": place, "out": out / place, "set": schedule | {"precision": precision}}
            )
            for place, precision in ways
        )
        for algo, own in first.items():
            row = compare(list(own.values()), list(second[algo].values()))
            rows[algo] = row | {"dataset": name, "usual": own, "other": second[algo]}
            print(
                f"{algo:16}{np.mean(list(own.values())):5.1f} on {name}, and with {other} "
                + "{difference:+.1f} ({low:+.1f} to {high:+.1f}): {verdict}".format(**row),
                flush=True,
            )
    criterion = {"least_score": LEAST_SCORE, "margin": MARGIN, "most_mean": MOST_MEAN}
    figures = shared | schedule | {"ways": ways, "criterion": criterion, "learners": rows}
    conclude(figures, json_file, [algo for algo, row in rows.items() if row["verdict"] != "same"])


if __name__ == "__main__":
    launch(main)
