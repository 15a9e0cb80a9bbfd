"""Two runs at once against one alone, and the lone run against another commit's.

    python benchmarks/sharing.py [--against COMMIT] [--learners cql=300] [--json FILE]

Each is a `cl-orl run` on the same two cores, with the same settings and a short `--steps`, which
follows its learner's name. Start-up and evaluation are far more of such a run than of a real one,
so the targets hold for its training alone as well as for the whole command. Of the runs made at
once the slowest in any round counts, and of the lone runs the median.

The exit status is 1 if a target is missed. It takes about three minutes. Run it on an idle machine.
"""

import json
import statistics
import tempfile
from pathlib import Path
from typing import Any

from outcome import JsonFile, conclude, judged, launch, missed
from race import at_once, two_cores
from trees import BASELINE, CHECKOUT, as_options, like_for_like, unpacked

MOST_AT_ONCE, MOST_ALONE = 2.5, 1.0
RUN = ("-m", "cl_orl", "run", "--dataset", "cheetah_dir_medium", "--device", "cpu")
Seconds = dict[str, float]


def runs(tree: Path, count: int, *options: object) -> list[Seconds]:
    """The seconds of so many runs that start together, each with a seed of its own."""
    both, _ = two_cores()
    with tempfile.TemporaryDirectory() as folder:
        outs = [Path(folder, str(seed)) for seed in range(count)]
        commands = [(*RUN, *options, "--seed", out.name, "--out", out) for out in outs]
        wholes = at_once(commands, both * count, tree)
        costs = [json.loads((out / "result.json").read_bytes())["cost"] for out in outs]
    pairs = zip(wholes, costs, strict=True)
    return [{"whole": whole, "training": cost["train_seconds"]} for whole, cost in pairs]


def ratios(algo: str, timed: dict[str, list[Seconds]], against: str) -> dict[str, Any]:
    rows = {}
    for part in ("whole", "training"):
        alone, before = (statistics.median(x[part] for x in timed[k]) for k in ("alone", against))
        shared = max(run[part] for run in timed["at once"])
        for name, first, second, most in (
            (f"{algo}, {part}, at once / alone", shared, alone, MOST_AT_ONCE),
            (f"{algo}, {part}, alone / {against}", alone, before, MOST_ALONE),
        ):
            label = f"{name} ({first:.1f} s, {second:.1f} s)"
            rows[name] = judged(label, {"ratio": first / second}, most=most)
    return rows


def main(
    against: str = BASELINE,
    learners: str = "td3_plus_bc=1000,cql=200",
    rounds: int = 3,
    json_file: JsonFile = None,
) -> None:
    seconds, rows = {}, {}
    with unpacked(against) as other:
        for tree in (CHECKOUT, other):  # This compiles the modules, and generates missing data.
            runs(tree, 1, "--steps", 1, "--set", "eval_episodes=1", "--set", "eval_points=1")
        ways = {"alone": (CHECKOUT, 1), against: (other, 1), "at once": (CHECKOUT, 2)}
        for algo, steps in (learner.split("=") for learner in learners.split(",")):
            timed = seconds[algo] = {name: [] for name in ways}
            for _ in range(rounds):
                for name, (tree, count) in ways.items():
                    same = as_options(like_for_like(algo)) if tree == CHECKOUT else []
                    timed[name] += runs(tree, count, "--algo", algo, "--steps", steps, *same)
            rows |= ratios(algo, timed, against)
    figures = {"against": against, "learners": learners, "seconds": seconds, "ratios": rows}
    conclude(figures, json_file, missed(rows))


if __name__ == "__main__":
    launch(main)
