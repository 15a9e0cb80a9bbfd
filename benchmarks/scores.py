"""The main job's scores over three seeds, beside the other strategies'.

    python benchmarks/scores.py [--replays none,orl] [--seeds 0,1,2] [--threads N]

Runs go to results/runs/, so this resumes, and `--keep` copies each result.json into
results/reference/. The exit status is 1 if `orl` misses a target.
"""

import shutil
import sys
from pathlib import Path
from statistics import fmean

import typer

import cl_orl

REFERENCE = Path(__file__).resolve().parent.parent / "results" / "reference"
DATASET = "cheetah_dir_medium"
LEAST_SHARE_OF_DATA, MOST_FORGETTING = 0.95, 5.0


def main(
    replays: str = "none,orl,bc,independent,joint",
    seeds: str = "0,1,2",
    threads: int | None = None,
    keep: bool = False,
) -> None:
    missed = False
    print("| Strategy | Performance | Forgetting | Final return, forwards | Backwards |")
    print("|---|---|---|---|---|")
    for replay in replays.split(","):
        rows = []
        for seed in seeds.split(","):
            run = cl_orl.run(DATASET, replay=replay, seed=int(seed), threads=threads)
            rows.append((run.metrics["performance"], run.metrics["forgetting"], *run.returns[-1]))
            data = [dataset["mean_return"] for dataset in run.provenance["datasets"]]
            share = min(final / mean for final, mean in zip(run.returns[-1], data, strict=True))
            if replay == "orl" and (share < LEAST_SHARE_OF_DATA or rows[-1][1] > MOST_FORGETTING):
                missed = True
            if keep:
                (REFERENCE / DATASET).mkdir(parents=True, exist_ok=True)
                name = f"td3_plus_bc-{replay}-seed{seed}.json"
                shutil.copyfile(run.folder / "result.json", REFERENCE / DATASET / name)
        cells = [
            f"{fmean(values):.{digits}f} ({', '.join(f'{v:.{digits}f}' for v in values)})"
            for values, digits in zip(zip(*rows, strict=True), (1, 1, 0, 0), strict=True)
        ]
        print(f"| `{replay}` | {' | '.join(cells)} |")
    print(f"\nThe generated data's mean returns are {data[0]:.0f} and {data[1]:.0f}.")
    if missed:
        sys.exit("orl missed a target on at least one seed.")


if __name__ == "__main__":
    typer.run(main)
