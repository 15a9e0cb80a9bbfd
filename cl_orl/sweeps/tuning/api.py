"""`cl_orl.tune`, which the command line calls too."""

import os
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

from pydantic import Field

from cl_orl.reporting.tuning_runs import TUNING_SEEDS
from cl_orl.runs.progress import Display
from cl_orl.sweeps.api import WorkOptions, grids_of
from cl_orl.sweeps.grid import cells

if TYPE_CHECKING:
    from cl_orl.sweeps.tuning.outcome import Tuning

_FINAL_SEEDS = "0-4"


class TuneOptions(WorkOptions):
    """The options of `tune` that are not those of its grid."""

    trials: int = Field(ge=1, le=1000)
    tuning_seeds: int = Field(ge=1, le=len(TUNING_SEEDS))
    sampler: Literal["tpe", "sobol", "random"]
    search: Literal["auto", "strategy", "learner", "both"]
    space: Mapping[str, Any] | None


class _RoundsDisplay(Display):
    """A display on which each round's progress bar replaces the one before."""

    @contextmanager
    def bar(self, tasks: list[str], done: int, total: int) -> Iterator[None]:
        with super().bar(tasks, done, total):
            yield
        self._bar.remove_task(self._id)


def tune(
    dataset: Any = None,
    *,
    file: str | os.PathLike[str] | None = None,
    algo: Any = None,
    replay: Any = None,
    select: Any = None,
    memory: Any = None,
    memory_total: Any = None,
    seeds: Any = None,
    tasks: Any = None,
    orders: int | None = None,
    source: str | None = None,
    data_dir: str | os.PathLike[str] | None = None,
    steps: Any = None,
    online: Any = None,
    preset: str | None = None,
    set: Mapping[str, Any] | None = None,
    grids: Any = None,
    trials: int = 20,
    tuning_seeds: int = 2,
    sampler: str = "tpe",
    search: str = "auto",
    space: Mapping[str, Any] | None = None,
    device: str = "auto",
    threads: int = 1,
    out: str | os.PathLike[str] = Path("results", "tuning"),
    workers: int | None = None,
    scheduler: Any = None,
    retries: int = 2,
    dry_run: bool = False,
    progress: bool = True,
) -> "Tuning":
    """Search each method's settings with the same number of trials, and write `best.json`.

    The methods and sequences are given as to `cl_orl.sweep`. The same call continues a search
    that was stopped, and makes the same trials.

    Args:
        seeds: The seeds of the final runs, 0 to 4 by default. No trial uses them.
        trials: The number of trials for each method. The first has the method's defaults.
        tuning_seeds: The number of seeds that each trial is run with.
        sampler: `tpe`, `sobol` or `random`.
        search: Whose declared settings are searched: `strategy`, `learner` or `both`. `auto` is
            the strategy's, and the learner's too if there are several learners or nothing else.
        space: Ranges that replace or add to the declared ones, such as
            `{"ewc:replay_alpha": "log:1..1000"}`. None keeps a setting at its default.
        out: The folder for `best.json`, `trials.json` and the trials' runs.
        dry_run: Whether to stop once the search spaces are known.

    Returns:
        The trials, and the sweep of the final runs.
    """
    options = dict(locals()) | {"device": str(device)}
    how = TuneOptions.check(options)
    parts = [
        grid.overridden({"seeds": _FINAL_SEEDS}) if grid.seeds is None else grid
        for grid in grids_of(options)
    ]
    work = [(grid, cells(grid, how.device, how.threads)) for grid in parts]
    display = _RoundsDisplay(visible=how.progress, once=True)
    with display.notices(), ExitStack() as stack:
        pool = None if how.dry_run else stack.enter_context(closing(how.start_workers()))

        import cl_orl.algos  # noqa: F401  (before d3rlpy, to keep it quiet)
        from cl_orl.sweeps.tuning.methods import methods_of
        from cl_orl.sweeps.tuning.tuner import Tuner

        tuner = Tuner(methods_of(work), how, display)
        return tuner.preview() if pool is None else tuner.run(pool)
