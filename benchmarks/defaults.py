"""Whether the defaults learn on every built-in sequence: a grid of learners by sequences.

    python benchmarks/defaults.py [PART...] [--seeds 0,1] [--every-task]

The parts are those of `PARTS`, by default all. Each prints a table of
mean scores, on tasks and seeds that no default was tuned on. Scores are kept in `--store`, and a
run is made again only if its settings, data or revision have changed. The exit status is 1 if a
target is missed.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated

import pandas as pd
import typer
from default_scores import Cell, measure_all
from outcome import conclude, launch

from cl_orl.config.registry import LEARNERS, STRATEGIES
from cl_orl.tasks.plan import make_plan
from cl_orl.tasks.sequence_file import built_in_sequences

STORE = Path(__file__).resolve().parent.parent / "results/reference/benchmarks/defaults.json"
TUNED_ON = {"cheetah_dir:0", "hopper:0", "halfcheetah:0", "walker2d:1", "ant_umaze:0"}
"""Those of the built-in sequences' tasks that the presets were tuned on, or are much like one."""
LEFT_OUT = ("mix_", "cw", "mw", "cheetah_vel_scarce")
"""A mix has the data of three other sequences, scarce data is not meant to be learned
alone, and continual_world.py covers Meta-World."""
MAIN_LEARNERS = ["td3_plus_bc", "iql"]
POOR_DATA = "random|medium_replay|medium_expert"
BELOW_CLONING, BELOW_DATA, GAIN_ON_POOR_DATA, OTHERS_BELOW_CLONING, BELOW_ALONE = 3, 7, 10, 10, 3


@dataclass(frozen=True)
class Grid:
    """Makes tables of mean scores."""

    seeds: list[int]
    every_task: bool
    store: Path
    device: str
    workers: int

    def table(self, cells: dict[tuple[str, str], Cell], *, last_only: bool = False) -> pd.DataFrame:
        """Print and return a score for each row and column, beside the data's own."""
        runs = [(at, cell._replace(seed=seed)) for seed in self.seeds for at, cell in cells.items()]
        found = measure_all((cell for _, cell in runs), self.store, self.device, self.workers)
        scores = [
            (row, heading, score)
            for (row, column), cell in runs
            for heading, key in (("data", "data"), (column, "scores"))
            for score in found[cell][key][-1 if last_only else 0 :]
        ]
        frame = pd.DataFrame(scores, columns=["row", "column", "score"])
        table = frame.pivot_table("score", "row", "column", sort=False)
        print(table.round(1).rename_axis(index=None, columns=None).to_string(), end="\n\n")
        return table

    def single_tasks(self, datasets: list[str], learners: list[str]) -> pd.DataFrame:
        """Cloning and these learners, on one task at a time."""
        return self.table(
            {
                (f"{dataset} {name}", algo): Cell(dataset, (number,), algo, 0)
                for dataset in datasets
                for name, number in self._held_out(dataset)
                for algo in ("bc", *learners)
            }
        )

    def _held_out(self, dataset: str) -> list[tuple[str, int]]:
        """The tasks to check, by name and by `--tasks` number: by default, the middle one."""
        names = [str(entry.task) for entry in make_plan(dataset).entries]
        is_one_family = len({name.partition(":")[0] for name in names}) == 1
        tasks = [
            (name, int(name.partition(":")[2]) if is_one_family else place)
            for place, name in enumerate(names)
            if name not in TUNED_ON
        ]
        return tasks if self.every_task else [tasks[(len(tasks) - 1) // 2]]


def below(table: pd.DataFrame, column: str, bar: str, margin: float) -> Iterator[str]:
    gaps = table[bar] - table[column]
    for row, gap in gaps[gaps > margin].items():
        yield f"{column} is {gap:.1f} below {bar} on {row}"


def main_learners(grid: Grid) -> Iterator[str]:
    """On all data, they keep up with cloning and with the data. On poor data they beat cloning."""
    datasets = [name for name in built_in_sequences() if not name.startswith(LEFT_OUT)]
    table = grid.single_tasks(datasets, MAIN_LEARNERS)
    poor = table[table.index.str.contains(POOR_DATA)]
    for algo in MAIN_LEARNERS:
        yield from below(table, algo, "bc", BELOW_CLONING)
        yield from below(table, algo, "data", BELOW_DATA)
        gain = (poor[algo] - poor["bc"]).mean()
        print(f"On poor data, {algo} beats cloning by {gain:.1f}.")
        if gain < GAIN_ON_POOR_DATA:
            yield f"{algo} gains only {gain:.1f} on poor data"


def other_learners(grid: Grid) -> Iterator[str]:
    """They come near cloning on good data."""
    others = [name for name in LEARNERS.built_in if name not in ("bc", *MAIN_LEARNERS)]
    families = ("cheetah_dir", "ant_dir", "walker_dir")
    datasets = [f"{family}_{quality}" for family in families for quality in ("medium", "expert")]
    table = grid.single_tasks(datasets, others)
    for algo in others:
        yield from below(table, algo, "bc", OTHERS_BELOW_CLONING)


def strategies(grid: Grid, algo: str) -> Iterator[str]:
    """With its default weight, each beats fine-tuning on five tasks."""
    datasets = [f"{family}_medium" for family in ("cheetah_vel", "ant_dir", "walker_dir")]
    table = grid.table(
        {
            (f"{dataset} {algo}", replay): Cell(dataset, None, algo, 0, replay)
            for dataset in datasets
            for replay in STRATEGIES.built_in
            if replay != "router"  # It only goes with another.
        }
    )
    for replay in table.columns.drop(["data", "none"]):
        for row in table.index[table[replay] <= table["none"]]:
            yield f"{replay} does not beat none on {row}"


def scaling(grid: Grid) -> Iterator[str]:
    """A gallop is learned as well after a task in which the cheetah all but stands still."""
    orders = {"alone": (39,), "second": (0, 39)}
    cells = {
        (f"cheetah_vel:39 {algo} heads={heads}", column): Cell(
            "cheetah_vel_expert", tasks, algo, 0, heads=heads
        )
        for algo in ("bc", "td3_plus_bc")
        for heads in ("per_task", "single")
        for column, tasks in orders.items()
    }
    yield from below(grid.table(cells, last_only=True), "second", "alone", BELOW_ALONE)


PARTS: dict[str, Callable[[Grid], Iterator[str]]] = {
    "main_learners": main_learners,
    "other_learners": other_learners,
    "strategies_with_bc": lambda grid: strategies(grid, "bc"),
    "strategies_with_td3": lambda grid: strategies(grid, "td3_plus_bc"),
    "scaling": scaling,
}


def main(
    parts: Annotated[list[str] | None, typer.Argument()] = None,
    seeds: str = "0,1,2",
    every_task: bool = False,
    store: Path = STORE,
    device: str = "cpu",
    workers: int = -1,
) -> None:
    if unknown := set(parts or ()) - set(PARTS):
        raise typer.BadParameter(f"{', '.join(unknown)}: choose from {', '.join(PARTS)}")
    grid = Grid(list(map(int, seeds.split(","))), every_task, store, device, workers)
    conclude(None, None, [miss for part in parts or PARTS for miss in PARTS[part](grid)])


if __name__ == "__main__":
    launch(main)
