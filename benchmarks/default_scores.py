"""The scores that cl-orl's defaults give in a grid of runs, each of which is made only once."""

import json
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any, NamedTuple

from joblib import Parallel, delayed

from cl_orl.config.options import Options
from cl_orl.evaluation.evaluator import Evaluator
from cl_orl.reporting.identity import digest
from cl_orl.runs.identified import identify
from cl_orl.tasks.plan import make_plan
from cl_orl.training.capture.repeater import capturing
from cl_orl.training.devices import choose_device, cpu_threads, full_precision

Row = dict[str, Any]


class Cell(NamedTuple):
    """One run. Whatever it does not name has its default."""

    dataset: str
    tasks: tuple[int, ...] | None
    algo: str
    seed: int
    replay: str = "none"
    heads: str = "per_task"

    def __str__(self) -> str:
        tasks = ",".join(map(str, self.tasks or ["all"]))
        return f"{self.dataset} {tasks} {self.algo} {self.replay} {self.heads} {self.seed}"


def measured(cell: Cell, device: str, known: Row | None) -> Row:
    """The final score on each task, and that of its data. `known` serves if it is of this run.

    These are the last row of `cl-orl run`'s table, without the cost of its other evaluations.
    """
    unset = dict.fromkeys(("select", "memory", "memory_total", "steps", "threads", "out"))
    named = {"algo": cell.algo, "replay": cell.replay, "seed": cell.seed, "device": device}
    options = Options.check(**unset, **named, preset="quick", set={"heads": cell.heads})
    run = identify(options, make_plan(cell.dataset, cell.tasks))
    name, sequence, place = digest(run.identity)[:12], run.sequence, choose_device(device)
    if known and known["identity"] == name:
        return known
    with cpu_threads(1), full_precision(), capturing(True):
        agent = run.settings.start(sequence, place)
        for index in range(len(sequence)):
            trainer, step = agent.trainer(index), 0
            while step < trainer.task.steps:
                step = trainer.train_block(step)
            trainer.end()
        envs, scalers = [task.env for task in sequence], agent.tasks.scaling.scalers(index)
        evaluator = Evaluator(envs, agent.learner.layout, scalers, cell.seed, threads=1)
        means = evaluator.means(agent.policies(), run.settings.general.eval_episodes)
    return {
        "identity": name,
        "device": f"{place.type}:{str(agent.precision).removeprefix('torch.')}",
        "scores": [round(task.score_of(x), 1) for task, x in zip(sequence, means, strict=True)],
        "data": [round(task.score(task.provenance["mean_return"]), 1) for task in sequence],
    }


def measure_all(cells: Iterable[Cell], store: Path, device: str, workers: int) -> dict[Cell, Row]:
    """Each cell's row. `store` keeps them, so a grid that is stopped goes on where it was."""
    stored = json.loads(store.read_bytes()) if store.exists() else {}
    cells, rows = list(dict.fromkeys(cells)), {}
    jobs = (delayed(measured)(cell, device, stored.get(str(cell))) for cell in cells)
    made = Parallel(workers, return_as="generator", batch_size=1)(jobs)
    for cell, row in zip(cells, made, strict=True):
        rows[cell] = stored[str(cell)] = row
        _write(stored, store)
    return rows


def _write(rows: Mapping[str, Row], store: Path) -> None:
    lines = (f" {json.dumps(name)}: {json.dumps(rows[name])}" for name in sorted(rows))
    store.write_text("{\n" + ",\n".join(lines) + "\n}\n", encoding="utf-8")
