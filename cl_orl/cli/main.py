"""The `cl-orl` command."""

import atexit
import gc
import io
import sys
from typing import Annotated, NoReturn

import typer

from cl_orl import __version__
from cl_orl.cli import data
from cl_orl.cli.commands import App
from cl_orl.cli.evaluate import evaluate
from cl_orl.cli.export import export
from cl_orl.cli.leaderboard import leaderboard
from cl_orl.cli.listing import list_names
from cl_orl.cli.report import report
from cl_orl.cli.resume import resume
from cl_orl.cli.run import run
from cl_orl.cli.sweep import sweep
from cl_orl.cli.tune import tune
from cl_orl.errors import DivergedError, SimulatorError, SweepError, UsageError
from cl_orl.resources import shortages_explained

app = App(
    help="Continual offline reinforcement learning: learn tasks in turn, and measure forgetting.",
    no_args_is_help=True,
    add_completion=False,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
)
app.command("run")(run)
app.command("resume")(resume)
app.command("tune")(tune)
app.command("sweep")(sweep)
app.command("leaderboard")(leaderboard)
app.command("report")(report)
app.command("evaluate")(evaluate)
app.command("export")(export)
app.add_typer(data.app, name="data")
app.command("list")(list_names)


def _print_version(asked: bool) -> None:
    if asked:
        print(f"cl-orl {__version__}")
        raise typer.Exit


@app.callback()
def _options(
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, help="Print the version.")
    ] = False,
) -> None:
    pass


def main() -> None:
    if isinstance(sys.stdout, io.TextIOWrapper):  # A name may not fit the terminal's encoding.
        sys.stdout.reconfigure(errors="backslashreplace")
    atexit.register(gc.freeze)  # Collecting all that PyTorch has imported would take a second.
    try:
        with shortages_explained():
            app(prog_name="cl-orl")
    except UsageError as error:
        _fail(error, status=2)
    except (DivergedError, SimulatorError, SweepError, OSError) as error:
        _fail(error, status=1)


def _fail(error: Exception, status: int) -> NoReturn:
    print(f"Error: {error}", file=sys.stderr)
    sys.exit(status)
