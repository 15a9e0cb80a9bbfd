"""Whether bfloat16, or a GPU, gives the scores of float32 on a CPU.

    python benchmarks/agreement.py [--device cuda]

On a CPU it makes whichever runs results/reference/precision lacks, and writes their table there.
The exit status is 1 if a mean performance lies outside the range of the float32 seeds.
"""

import tempfile
from pathlib import Path

import pandas as pd
import typer
from outcome import conclude

import cl_orl

FOLDER = Path(__file__).resolve().parent.parent / "results" / "reference" / "precision"


def performances(folder: Path, precision: str) -> pd.DataFrame:
    """By seed and sequence."""
    runs = [cl_orl.load_run(path.parent) for path in folder.glob("*/result.json")]
    rows = [run.config | run.metrics for run in runs if run.provenance["precision"] == precision]
    return pd.DataFrame(rows).pivot(index="seed", columns="dataset", values="performance")


def main(device: str = "cpu") -> None:
    grid = {"file": FOLDER / "sweep.json", "reference": False, "device": device}
    if device == "cpu":
        cl_orl.sweep(**grid, out=FOLDER)
        cl_orl.report(FOLDER, out=FOLDER / "report.md")
        found = performances(FOLDER, "bfloat16")
    else:
        with tempfile.TemporaryDirectory() as folder:
            cl_orl.sweep(**grid, out=folder, set={"precision": "float32"})
            found = performances(Path(folder), "float32")
    table = performances(FOLDER, "float32").agg(["min", "mean", "max"]).T.assign(found=found.mean())
    print(table.round(1))
    conclude(None, None, list(table.index[~table.found.between(table["min"], table["max"])]))


if __name__ == "__main__":
    typer.run(main)
