"""Whether bfloat16, or a GPU, gives the scores of float32 on a CPU.

    python benchmarks/agreement.py [--device cuda]

On a CPU it reads the reference study `precision`, and makes any runs that are missing.
The exit status is 1 if a mean performance lies outside the range of the float32 seeds.
"""

import tempfile
from pathlib import Path

import pandas as pd
import typer
from outcome import conclude
from reference import folders, sweep

import cl_orl


def performances(paths: list[Path], precision: str) -> pd.DataFrame:
    """By seed and sequence."""
    runs = map(cl_orl.load_run, paths)
    rows = [run.config | run.metrics for run in runs if run.provenance["precision"] == precision]
    return pd.DataFrame(rows).pivot(index="seed", columns="dataset", values="performance")


def main(device: str = "cpu") -> None:
    stored = folders("precision")
    if device == "cpu":
        found = performances(stored, "bfloat16")
    else:
        with tempfile.TemporaryDirectory() as folder:
            sweep("precision", out=folder, device=device, set={"precision": "float32"})
            found = performances(list(Path(folder).glob("*-seed*")), "float32")
    table = performances(stored, "float32").agg(["min", "mean", "max"]).T.assign(found=found.mean())
    print(table.round(1))
    conclude(None, None, list(table.index[~table.found.between(table["min"], table["max"])]))


if __name__ == "__main__":
    typer.run(main)
