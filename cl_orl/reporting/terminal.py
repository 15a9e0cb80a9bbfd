"""One run's score matrix and metrics, as plain text."""

from collections.abc import Iterator, Sequence
from textwrap import fill

from cl_orl.reporting.metrics import DEFINITIONS, is_meaningful
from cl_orl.reporting.provenance import origin, scale
from cl_orl.reporting.result import Result
from cl_orl.reporting.shortfall import shortfall_note
from cl_orl.reporting.text import blocks, lines, number, pad


def run_table(result: Result, width: int = 100) -> str:
    """The table that a run prints. A matrix too wide for `width` is split by columns."""
    config, cost, datasets = result.config, result.cost, result.provenance["datasets"]
    labels = ["score (return) on", "before training"]
    labels += [f"after {name}" for name in result.tasks] + ["mean return of the data"]
    columns = [
        [
            name,
            *(_cell(s[j], r[j]) for s, r in zip(result.scores, result.returns, strict=True)),
            f"({_amount(datasets[j]['mean_return'])})",
        ]
        for j, name in enumerate(result.tasks)
    ]
    shown = [name for name in DEFINITIONS if is_meaningful(name, config)]
    values = [number(result.metrics[name]) for name in shown]
    meanings = ["{} is better: {}".format(*DEFINITIONS[name]) for name in shown]
    metrics = lines(pad(shown, "<"), pad(values, ">"), meanings)
    paragraphs = [
        f"{config['dataset']} ({origin(datasets)} data): {config['algo']} with replay "
        f"{config['replay']}, seed {config['seed']}\n" + _scale(result),
        *blocks(pad(labels, "<"), [pad(column, ">") for column in columns], width),
        *_model_errors(result, width),
        metrics,
        *(fill(note, width) for note in shortfall_note(result)),
        f"{cost['updates']:,} updates in {cost['total_seconds']:.0f} s on "
        f"{result.provenance['device']}; {_strategy_costs(result)}",
    ]
    return "\n\n".join(paragraphs)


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


def _cell(score: float | None, mean_return: float | None) -> str:
    return "n/a" if mean_return is None else f"{number(score)} {f'({_amount(mean_return)})':>7}"


def _scale(result: Result) -> str:
    sentences = []
    if any(value is not None for value in result.returns[-1]):
        sentences.append(f"Means of {result.config['eval_episodes']} episodes.")
        sentences.append(scale(result.provenance["datasets"]))
        if result.config.get("eval_tasks") == "seen":
            sentences.append("Tasks not yet learned are scored only with --set eval_tasks=all.")
    if None in result.returns[-1]:
        sentences.append("A task without a simulator has no returns.")
    return " ".join(sentences)
