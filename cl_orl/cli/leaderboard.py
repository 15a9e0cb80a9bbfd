"""`cl-orl leaderboard`"""

from pathlib import Path
from typing import Annotated, Any

import typer

from cl_orl.cli import grid_options as grid
from cl_orl.cli.options import option, resumable, settings
from cl_orl.errors import UsageError
from cl_orl.leaderboards.tracks import TRACKS


def leaderboard(
    track: Annotated[
        str | None, typer.Argument(help=f"One of {', '.join(TRACKS)}. [default: show them all]")
    ] = None,
    replay: Annotated[
        str | None, option("NAME", "Your strategy: a name, or FILE.py:CLASS.")
    ] = None,
    select: Annotated[str | None, option("NAME", "Its selector. [default: the strategy's]")] = None,
    memory: Annotated[
        int | None, option("N", "Rows kept per task, where the budget is in bytes.")
    ] = None,
    assignments: Annotated[
        list[str] | None, option("KEY=VALUE", "A setting of the strategy. Repeatable.", "--set")
    ] = None,
    seeds: Annotated[
        str | None, option("N,N,...", "Some of the baselines' seeds. [default: all]")
    ] = None,
    tune: Annotated[bool, typer.Option(help="First tune it, as the baselines were.")] = True,
    device: grid.Device = "auto",
    threads: grid.Threads = 1,
    out: Annotated[Path, option("DIR", "For its trials and runs.")] = Path("results/leaderboard"),
    workers: grid.Workers = None,
    scheduler: grid.Scheduler = None,
    retries: grid.Retries = 2,
) -> None:
    """Run your strategy on a track, and print its place among the baselines.

    The baselines' scores come with cl-orl, so they are not trained again. Without --replay,
    they are shown alone. The same command continues one that was stopped.
    """
    options: dict[str, Any] = dict(locals())
    options["set"] = settings(assignments)
    del options["track"], options["assignments"]
    if track is None and replay is not None:
        raise UsageError(f"Name the track to run it on: one of {', '.join(TRACKS)}.")

    from cl_orl.leaderboards import api

    with resumable():
        boards = [api.leaderboard(name, **options) for name in ([track] if track else TRACKS)]
    print(*boards, sep="\n", end="")
