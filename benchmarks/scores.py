"""Every strategy's scores on the main job's data, over three seeds.

    python benchmarks/scores.py

It makes whichever runs results/reference/strategies lacks, and writes their table there. Remove
the runs' folders to make them all again. The exit status is 1 if a target is missed.
"""

import sys
from pathlib import Path

import cl_orl

FOLDER = Path(__file__).resolve().parent.parent / "results" / "reference" / "strategies"
RETAINING, MOST_FORGETTING = ("orl", "bc", "oer", "packnet", "generative"), 5.0
LEAST_SHARE_OF_DATA = 0.95


def main() -> None:
    cl_orl.sweep(file=FOLDER / "sweep.json", out=FOLDER, device="cpu")
    summary = cl_orl.report(FOLDER, out=FOLDER / "report.md").set_index("replay")
    print(summary[["performance", "forgetting", "forward_transfer"]].round(2))
    missed = [name for name in RETAINING if summary.forgetting[name] > MOST_FORGETTING]
    for run in map(cl_orl.load_run, FOLDER.glob("*-orl-*")):
        data = [dataset["mean_return"] for dataset in run.provenance["datasets"]]
        share = min(final / mean for final, mean in zip(run.returns[-1], data, strict=True))
        if share < LEAST_SHARE_OF_DATA or run.metrics["forgetting"] > MOST_FORGETTING:
            missed.append(f"orl on seed {run.config['seed']}")
    if missed:
        sys.exit(f"Missed: {', '.join(missed)}")


if __name__ == "__main__":
    main()
