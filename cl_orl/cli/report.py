"""`cl-orl report`"""

import sys
from pathlib import Path
from typing import Annotated

import typer

from cl_orl.cli.options import option


def report(
    paths: Annotated[
        list[Path],
        typer.Argument(metavar="DIR...", help="Folders to search for runs, or result files."),
    ],
    format: Annotated[
        str | None,
        option("NAME", "table, markdown, csv, latex, json or html. [default: by --out, or table]"),
    ] = None,
    table: Annotated[
        str | None,
        option("NAME", "Only this one: summary, tasks, differences, iqm, improvement or runs."),
    ] = None,
    baseline: Annotated[
        str | None, option("NAME", "The strategy or learner to compare with. [default: none]")
    ] = None,
    out: Annotated[Path | None, option("FILE", "Write here, not to standard output.")] = None,
    plots: Annotated[
        Path | None, option("DIR", "Draw plots here, as PNG and PDF, and into an HTML page.")
    ] = None,
) -> None:
    """Compare finished runs, as means over seeds with 95% intervals."""
    from cl_orl.reporting.api import Report

    found = Report(*paths, baseline=baseline)
    if out is None:
        print(found.render(format or "table", table=table, plots=plots), end="")
    else:
        found.write(out, format, table=table, plots=plots)
        print(f"Report: {out}", file=sys.stderr)
    if plots is not None:
        print(f"Plots: {plots}", file=sys.stderr)
