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
        option(
            "NAME",
            "Only this one: benchmarks, summary, tasks, differences, orders, iqm, improvement, "
            "runs or curves.",
        ),
    ] = None,
    baseline: Annotated[
        str | None, option("NAME", "The strategy or learner to compare with. [default: none]")
    ] = None,
    out: Annotated[Path | None, option("FILE", "Write here, not to standard output.")] = None,
    plots: Annotated[
        Path | None,
        option("DIR", "Draw figures here, as PNG, PDF and LaTeX, and into an HTML page."),
    ] = None,
    layout: Annotated[
        Path | None, option("FILE", "A JSON file of options, which those given here override.")
    ] = None,
    seeds: Annotated[
        list[str] | None, option("N,N,...", "Only these, such as 0-4.", "--seeds", "--seed")
    ] = None,
    where: Annotated[
        list[str] | None,
        option("KEY=A,B,...", "Only runs with these values of a setting. Repeatable."),
    ] = None,
    sequences: Annotated[
        list[str] | None, option("A,B,...", "Which sequences, in which order.")
    ] = None,
    rows: Annotated[
        list[str] | None, option("A,B,...", "Which strategies, learners or labels, in which order.")
    ] = None,
    columns: Annotated[
        list[str] | None,
        option("A,B,...", "Which metrics and costs, such as performance,p_value,memory_bytes."),
    ] = None,
    rename: Annotated[
        list[str] | None,
        option("OLD=NEW", "A name for a row, sequence, task or column. Repeatable."),
    ] = None,
    spread: Annotated[
        str | None, option("NAME", "After the ±: ci (95% interval), se or std. [default: ci]")
    ] = None,
    digits: Annotated[int | None, option("N", "Decimals of a score. [default: 1]")] = None,
    caption: Annotated[str | None, option("TEXT", "The table's title.")] = None,
    label: Annotated[str | None, option("TEXT", "Its label in LaTeX, such as tab:main.")] = None,
) -> None:
    """Compare finished runs, as means over seeds and task orders with 95% intervals."""
    from cl_orl.reporting.api import Report

    found = Report(
        *paths,
        layout=layout,
        baseline=baseline,
        seeds=_joined(seeds),
        where=where,
        sequences=_joined(sequences),
        rows=_joined(rows),
        columns=_joined(columns),
        rename=rename,
        spread=spread,
        digits=digits,
        caption=caption,
        label=label,
    )
    if out is None:
        print(found.render(format or "table", table=table, plots=plots), end="")
    else:
        found.write(out, format, table=table, plots=plots)
        print(f"Report: {out}", file=sys.stderr)
    if plots is not None:
        print(f"Plots: {plots}", file=sys.stderr)


def _joined(texts: list[str] | None) -> str | None:
    """An option that takes a list adds to that list when it is repeated."""
    return ",".join(texts) if texts else None
