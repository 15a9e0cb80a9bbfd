"""Rebuild the reference results: the runs that are missing, and every table and plot.

    python benchmarks/reference.py [STUDY...]

A study is a folder of results/reference with a sweep.json. Studies share their runs, which lie in
results/reference/runs; remove those to make them all again.
"""

import shutil
import tempfile
from pathlib import Path
from typing import Annotated, Any

import typer

import cl_orl
from cl_orl.reporting.api import Report

REFERENCE = Path(__file__).resolve().parent.parent / "results" / "reference"
STUDIES = sorted(file.parent.name for file in REFERENCE.glob("*/sweep.json"))
BASELINES = {
    "small_memory": "joint",
    "equal_bytes": "distill",
    "ablation": "distill (select=prototypes, replay.spread=1.0, replay.critic_share=0.1)",
}
"""What a study's differences are taken from, if not the default."""
WITHOUT_PLOTS = (
    "coefficients",
    "distill_search",
    "precision",
    "random_data",
    "small_memory_search",
)


def sweep(study: str, **options: Any) -> Any:
    usual = {"out": REFERENCE / "runs", "reference": False, "device": "cpu"}
    return cl_orl.sweep(file=REFERENCE / study / "sweep.json", **usual | options)


def folders(study: str) -> list[Path]:
    """Those of the study's runs. Any that are missing are made first."""
    work = sweep(study, dry_run=True, progress=False)
    if (work.status != "finished").any():
        if failed := sweep(study).attrs["failed"]:
            raise SystemExit(f"Failed: {failed}")
        return folders(study)
    return [Path(folder) for folder in work.folder]


def rebuild(study: str) -> None:
    report = Report(*folders(study), baseline=BASELINES.get(study))
    report.write(REFERENCE / study / "report.md")
    with tempfile.TemporaryDirectory() as scratch:
        for plot in [] if study in WITHOUT_PLOTS else report.plot(scratch):
            # A map of kept states needs files that are not committed.
            if not plot.stem.endswith("-kept"):
                shutil.copy(plot, REFERENCE / study)


def main(studies: Annotated[list[str] | None, typer.Argument()] = None) -> None:
    if unknown := set(studies or ()) - set(STUDIES):
        raise typer.BadParameter(f"{', '.join(unknown)}: choose from {', '.join(STUDIES)}")
    for study in studies or STUDIES:
        rebuild(study)
        print(REFERENCE / study / "report.md")


if __name__ == "__main__":
    typer.run(main)
