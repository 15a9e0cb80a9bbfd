"""`cl-orl data ...`"""

import json
from pathlib import Path
from typing import Annotated, Any

import typer

import cl_orl
from cl_orl.cli.commands import App
from cl_orl.cli.options import DataDir, Tasks, option
from cl_orl.errors import UsageError

app = App(help="Inspect, generate, download and split datasets.", no_args_is_help=True)

Source = Annotated[str, typer.Argument(metavar="PATH", help="A data file, or a D4RL or Minari id.")]
Name = Annotated[str, typer.Argument(metavar="DATASET", help="A name, an id or a sequence file.")]
RecordedIn = Annotated[
    str | None, option("NAME", "Where it was recorded: cheetah_vel:20, or a Gymnasium id.")
]
Columns = Annotated[
    list[str] | None,
    option("ROLE=NAMES", "A table's columns, as in actions=valve,pump. Repeatable."),
]


def _by_role(columns: list[str] | None) -> dict[str, list[str]]:
    pairs = (text.partition("=") for text in columns or [])
    return {role.strip(): [x for x in names.split(",") if x.strip()] for role, _, names in pairs}


@app.callback()
def _show_notices(context: typer.Context) -> None:
    from cl_orl.runs.progress import Display

    context.with_resource(Display(visible=True).notices())


@app.command()
def inspect(
    path: Source,
    task: RecordedIn = None,
    columns: Columns = None,
    as_json: Annotated[bool, typer.Option("--json", help="Print JSON.")] = False,
) -> None:
    """Describe a dataset and its repairs. With --task, replay it in that simulator."""
    from cl_orl.tasks.inspection import inspect_dataset

    facts = inspect_dataset(path, task, _by_role(columns))
    if as_json:
        print(json.dumps(facts, indent=1))
        return
    repairs = facts.pop("repairs") or ["none"]
    for key, value in [*facts.items(), *(("repair", repair) for repair in repairs)]:
        print(f"{key:18}{_shown(value)}")


def _shown(value: Any) -> str:
    if value is None:
        return "unknown: this simulator cannot be put into a recorded state"
    return f"{value:.6g}" if isinstance(value, float) else str(value)


@app.command()
def generate(
    dataset: Name,
    tasks: Tasks = None,
    out: Annotated[Path | None, option("DIR", "Copy the files here, with a sequence file.")] = None,
    policy: Annotated[
        list[str] | None,
        option("POLICY", "Record your own: file.py:function, an export or a run. Repeatable."),
    ] = None,
    noise: Annotated[float | None, option("X", "With --policy: action noise. Default 0.1.")] = None,
    transitions: Annotated[int | None, option("N", "With --policy: rows for each task.")] = None,
) -> None:
    """Generate a sequence's data now, into the cache or, from a --policy of yours, into --out."""
    recipe = {"noise": noise, "transitions": transitions}
    given: dict[str, Any] = {key: value for key, value in recipe.items() if value is not None}
    if policy:
        if out is None:
            raise UsageError("Data from a --policy is not cached. Give it a folder, with --out.")
        print(cl_orl.generate(dataset, policy, out, tasks=tasks, **given))
        return
    if given:
        raise UsageError("--noise and --transitions are for a --policy of your own.")

    from cl_orl.config.options import task_numbers
    from cl_orl.tasks.export import write_generated
    from cl_orl.tasks.plan import make_plan
    from cl_orl.tasks.sequence import prepare

    plan = make_plan(dataset, task_numbers(tasks), "generated")
    prepare(plan)
    if out is not None:
        print(write_generated(plan, out))


@app.command()
def download(dataset: Name, tasks: Tasks = None, data_dir: DataDir = None) -> None:
    """Fetch the official files of an id or a sequence, and print where they are."""
    from cl_orl.config.options import task_numbers
    from cl_orl.tasks.plan import make_plan
    from cl_orl.tasks.sources import locate

    plan = make_plan(dataset, task_numbers(tasks), "official", data_dir)
    for name in dict.fromkeys(entry.data for entry in plan.entries if entry.data):
        print(locate(name, plan.folder, plan.data_dir).readable)


@app.command()
def split(
    path: Source,
    by: Annotated[str, option("HOW", "goal, direction, speed, return, time, kmeans or column.")],
    out: Annotated[Path, option("DIR", "Where the tasks and their sequence file go.")],
    into: Annotated[int | None, option("N", "How many tasks.")] = None,
    values: Annotated[
        str | None, option("LIST", 'The directions, speeds or goals, such as "0,8 8,8".')
    ] = None,
    column: Annotated[str | None, option("NAME", "The column that names each task.")] = None,
    task: RecordedIn = None,
    columns: Columns = None,
) -> None:
    """Split one dataset into tasks, and print the sequence file to run."""
    from cl_orl.tasks.split_files import write_split

    print(write_split(path, task, by, into, values, out, column, _by_role(columns)))
