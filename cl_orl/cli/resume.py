"""`cl-orl resume`"""

from pathlib import Path
from typing import Annotated

import typer

from cl_orl.cli.options import Algo, DataDir, Source, Tasks, option, resumable, show_run


def resume(
    folder: Annotated[Path, typer.Argument(metavar="DIR", help="A stopped run's folder.")],
    algo: Algo = None,
    replay: Annotated[
        str | None, option("FILE.py:CLASS", "The run's strategy or stack, if it has your code.")
    ] = None,
    select: Annotated[
        str | None, option("FILE.py:CLASS", "The run's selector, if it is your own.")
    ] = None,
    dataset: Annotated[
        str | None, option("NAME|FILE", "The run's sequence, where its folder cannot say enough.")
    ] = None,
    tasks: Tasks = None,
    source: Source = None,
    data_dir: DataDir = None,
    device: Annotated[str, option("NAME", "auto, cpu, cuda or cuda:N.")] = "auto",
    threads: Annotated[int | None, option("N", "CPU threads. [default: the run's]")] = None,
) -> None:
    """Finish a stopped run, under the settings that its folder records."""
    options = dict(locals())

    from cl_orl.runs import resuming

    with resumable():
        show_run(resuming.resume(**options))
