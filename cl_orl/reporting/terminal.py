"""One run's score matrix and metrics, as plain text."""

import math
from collections.abc import Iterator, Mapping, Sequence
from statistics import fmean
from textwrap import fill
from typing import Any

from cl_orl.reporting.metrics import DEFINITIONS, is_meaningful
from cl_orl.reporting.provenance import origin, scale
from cl_orl.reporting.result import Result
from cl_orl.reporting.shortfall import shortfall_note
from cl_orl.reporting.text import MANY_TASKS, blocks, lines, number, pad

_MOST_IN_A_MATRIX = 8
_WORST_SHOWN = 10


def run_table(result: Result, width: int = 100) -> str:
    """The table that a run prints: its score matrix or, for many tasks, a row for each."""
    config, cost, datasets = result.config, result.cost, result.provenance["datasets"]
    is_long = len(result.tasks) > _MOST_IN_A_MATRIX or config.get("eval_tasks") == "latest"
    shown = [name for name in DEFINITIONS if is_meaningful(name, config)]
    values = [number(result.metrics[name]) for name in shown]
    meanings = ["{} is better: {}".format(*DEFINITIONS[name]) for name in shown]
    metrics = lines(pad(shown, "<"), pad(values, ">"), meanings)
    paragraphs = [
        f"{config['dataset']} ({origin(datasets)} data): {config['algo']} with replay "
        f"{config['replay']}, seed {config['seed']}\n" + _scale(result),
        *(_by_task(result) if is_long else _matrix(result, width)),
        *(_last_model_errors(result) if is_long else _model_errors(result, width)),
        metrics,
        *(fill(note, width) for note in shortfall_note(result)),
        f"{cost['updates']:,} updates{_interaction(result)} in {cost['total_seconds']:.0f} s on "
        f"{result.provenance['device']}; {_strategy_costs(result)}",
    ]
    return "\n\n".join(paragraphs)


def _matrix(result: Result, width: int) -> Iterator[str]:
    """A matrix that is too wide for `width` is split by columns."""
    datasets = result.provenance["datasets"]
    labels = [_heading(result), "before training", *(f"after {name}" for name in result.tasks)]
    labels.append("the data" if any(map(_data_score, datasets)) else "mean return of the data")
    columns = [
        [
            name,
            *(_cell(result, row, j) for row in range(len(result.scores))),
            _data_cell(datasets[j]),
        ]
        for j, name in enumerate(result.tasks)
    ]
    if result.action_errors:
        labels[-1] = "variance of the actions"
    return blocks(pad(labels, "<"), [pad(column, ">") for column in columns], width)


def _by_task(result: Result) -> Iterator[str]:
    """Every task in order or, if they are many, those with the lowest final scores."""
    scores, tasks = result.scores, list(range(len(result.tasks)))
    if len(tasks) > MANY_TASKS:
        tasks.sort(key=lambda j: math.inf if (final := scores[-1][j]) is None else final)
        tasks = tasks[:_WORST_SHOWN]
        yield f"The worst {len(tasks)} of {len(result.tasks)} tasks. result.json has them all."
    datasets, digits = result.provenance["datasets"], len(str(max(tasks)))
    yield lines(
        pad([_heading(result), *(f"{j:{digits}} {result.tasks[j]}" for j in tasks)], "<"),
        pad(["just learned", *(_cell(result, j + 1, j) for j in tasks)], ">"),
        pad(["final", *(_cell(result, -1, j) for j in tasks)], ">"),
        pad(["the data", *(_data_cell(datasets[j]) for j in tasks)], ">"),
    )


def _data_score(dataset: Mapping[str, Any]) -> str:
    """Its success rate in percent, if that is known. Otherwise its return says enough."""
    rate = dataset.get("success_rate")
    return "" if rate is None else number(100 * rate)


def _data_cell(dataset: Mapping[str, Any]) -> str:
    if held_out := dataset.get("held_out"):
        return f"({held_out['action_variance']:.2g})"
    if not dataset.get("has_rewards", True) or dataset["origin"] == "none":
        return _data_score(dataset) or "n/a"
    earned = f"({_amount(dataset['mean_return'])})"
    return f"{score} {earned:>7}" if (score := _data_score(dataset)) else earned


def _last_model_errors(result: Result) -> Iterator[str]:
    if result.dynamics is not None:
        errors = [error for error in result.dynamics.holdout_error[-1] if error is not None]
        yield (
            f"The last model's mean hold-out error is {fmean(errors):.3g}, and that of predicting "
            f"no change {fmean(result.dynamics.no_change_error):.3g}."
        )


def _interaction(result: Result) -> str:
    steps = result.cost.get("online_steps")
    return f" and {steps:,} steps of interaction" if steps else ""


def _strategy_costs(result: Result) -> str:
    """A sentence on what the strategy keeps. Older results lack its peak and rehearsed rows."""
    cost = result.cost
    text = f"the strategy keeps {cost['memory_bytes']:,} bytes"
    if "peak_bytes" in cost:
        text += f" between tasks, and {cost['peak_bytes']:,} at its peak"
    if cost.get("rehearsed_rows", 0) > (result.config.get("replay_batch") or 0):
        rows = cost["rehearsed_rows"]
        text += f".\nIt is not held to replay_batch, and rehearses up to {rows:,} rows an update"
    return f"{text}."


def _model_errors(result: Result, width: int) -> Iterator[str]:
    if result.dynamics is None:
        return
    rows: list[Sequence[float | None]] = [
        *result.dynamics.holdout_error,
        result.dynamics.no_change_error,
    ]
    labels = ["model's hold-out error on", *(f"after {name}" for name in result.tasks)]
    columns = [
        pad([name, *("" if row[j] is None else f"{row[j]:.3g}" for row in rows)], ">")
        for j, name in enumerate(result.tasks)
    ]
    yield from blocks(pad([*labels, "predicting no change"], "<"), columns, width)


def _amount(mean_return: float) -> str:
    """A return. Small ones, such as a maze's success rate, need their decimals."""
    return number(mean_return, 2 if abs(mean_return) < 10 else 0)


def _heading(result: Result) -> str:
    return "action fit (error) on" if result.action_errors else "score (return) on"


def _cell(result: Result, row: int, task: int) -> str:
    if (behind := (result.action_errors or result.returns)[row][task]) is None:
        return "n/a"
    shown = f"{behind:.2g}" if result.action_errors else _amount(behind)
    return f"{number(result.scores[row][task])} {f'({shown})':>7}"


def _scale(result: Result) -> str:
    if result.action_errors:
        return fill(scale(result.provenance["datasets"]), 100)
    sentences = []
    if any(value is not None for value in result.returns[-1]):
        sentences.append(f"Means of {result.config['eval_episodes']} episodes.")
        sentences.append(scale(result.provenance["datasets"]))
        if result.config.get("eval_tasks") == "seen":
            sentences.append("Tasks not yet learned are scored only with --set eval_tasks=all.")
    if None in result.returns[-1]:
        sentences.append("A task without a simulator has no returns.")
    return " ".join(sentences)
