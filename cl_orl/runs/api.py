"""`cl_orl.run`, which the command line calls too."""

import os
import time
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from cl_orl.config.options import Options, task_numbers
from cl_orl.config.plugins import check_names, plugin_file
from cl_orl.runs.load import Run, load_run
from cl_orl.runs.progress import Display
from cl_orl.tasks.plan import Dataset, make_plan


def run(
    dataset: Dataset,
    *,
    algo: Any = "td3_plus_bc",
    replay: str | type | Sequence[str | type] = "none",
    select: str | type | None = None,
    memory: int | None = None,
    memory_total: int | None = None,
    tasks: Sequence[int] | str | None = None,
    source: str | None = None,
    data_dir: str | os.PathLike[str] | None = None,
    steps: int | None = None,
    online: int = 0,
    preset: str = "quick",
    seed: int = 0,
    device: str = "auto",
    threads: int | None = None,
    out: str | os.PathLike[str] | None = None,
    set: Mapping[str, Any] | None = None,
    progress: bool = True,
) -> Run:
    """Learn a sequence of tasks, or continue doing so, and return the finished run.

    The options are those of `cl-orl run`. A mistake raises `UsageError` before training, and a
    loss that is not finite raises `DivergedError`.

    Args:
        dataset: A built-in name, a D4RL or Minari id, a simulator's name, a sequence file, or
            such a file's content.
        algo: The learner: a name, `file.py:Class`, a class or a d3rlpy config.
        replay: The strategy: a name, `file.py:Class` or a class, or a list of these to stack.
        select: The selector that chooses the rows to keep. By default it is the strategy's.
        memory: The rows kept of each task: by default, 1000.
        memory_total: The rows kept of all tasks together, in place of `memory`.
        tasks: The numbers of the tasks to learn, in order.
        source: Where the data comes from: `generated`, `official` or `none`.
        data_dir: A folder with MACAW, D4RL or Minari files.
        steps: The offline updates for each task. By default they are the preset's.
        online: The steps of interaction after each task's offline updates.
        preset: `quick` or `paper`.
        seed: Seeds the weights, the batches and the evaluation, and never the data.
        device: `auto`, `cpu`, `cuda` or `cuda:N`.
        threads: The CPU threads to use: by default, the cores, up to 4.
        out: The run's folder. By default it is one under `results/runs`.
        set: Any other settings, such as `{"algo.alpha": 1.0}`.
        progress: Whether to show progress and notices.
    """
    given, started = dict(locals(), device=str(device), set=set or {}), time.monotonic()
    options = Options.check(**{name: given[name] for name in Options.model_fields})
    plan = make_plan(dataset, task_numbers(tasks), source, Path(data_dir) if data_dir else None)
    check_names(options.algo, options.replay, options.select)

    # Imported only now, so that a misspelt name is refused without waiting for PyTorch.
    import cl_orl.algos  # noqa: F401  (before d3rlpy, to keep it quiet)
    from cl_orl.runs.identified import identify
    from cl_orl.runs.prepared import PreparedRun
    from cl_orl.training.devices import choose_device

    display = Display(visible=progress)
    with display.notices():
        place = choose_device(options.device)
        folder = PreparedRun(identify(options, plan), place, options.threads).finish(
            display, started
        )
    own_algo = None if isinstance(algo, str) and not plugin_file(algo) else algo
    return load_run(folder, own_algo, replay=replay)
