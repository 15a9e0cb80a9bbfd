"""One run's score matrix and metrics, as plain text."""

from collections.abc import Iterator, Sequence

from cl_orl.reporting.metrics import DEFINITIONS
from cl_orl.reporting.result import Result

_GAP = "   "
_ORIGINS = {"generated": "generated", "official": "official", "file": "user-supplied"}
_SCALES = {
    "measured": "as cl-orl measured them",
    "d4rl": "by D4RL's references",
    "minari": "by Minari's references",
    "given": "by the sequence file's references",
}


def run_table(result: Result, width: int = 100) -> str:
    """A matrix too wide for `width` is split by columns: no number is ever cut short."""
    config, cost, datasets = result.config, result.cost, result.provenance["datasets"]
    origins = " and ".join(dict.fromkeys(_ORIGINS[dataset["origin"]] for dataset in datasets))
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
    values = [_number(result.metrics[name]) for name in DEFINITIONS]
    meanings = [f"{better} is better: {meaning}" for better, meaning in DEFINITIONS.values()]
    metrics = _lines(_pad(list(DEFINITIONS), "<"), _pad(values, ">"), meanings)
    paragraphs = [
        f"{config['dataset']} ({origins} data): {config['algo']} with replay {config['replay']}, "
        f"seed {config['seed']}\n" + _scale(result),
        *_blocks(_pad(labels, "<"), [_pad(column, ">") for column in columns], width),
        *_model_errors(result, width),
        metrics,
        f"{cost['updates']:,} updates in {cost['total_seconds']:.0f} s on "
        f"{result.provenance['device']}; the strategy keeps {cost['memory_bytes']:,} bytes.",
    ]
    return "\n\n".join(paragraphs)


def _model_errors(result: Result, width: int) -> Iterator[str]:
    if result.dynamics is None:
        return
    rows: list[Sequence[float | None]] = [
        *result.dynamics.holdout_error,
        result.dynamics.no_change_error,
    ]
    labels = ["model's hold-out error on", *(f"after {name}" for name in result.tasks)]
    columns = [
        _pad([name, *("" if row[j] is None else f"{row[j]:.3g}" for row in rows)], ">")
        for j, name in enumerate(result.tasks)
    ]
    yield from _blocks(_pad([*labels, "predicting no change"], "<"), columns, width)


def _number(value: float | None) -> str:
    return "n/a" if value is None else f"{round(value, 1) + 0.0:.1f}"  # + 0.0 turns -0.0 into 0.0


def _amount(mean_return: float) -> str:
    """A return. Small ones, such as a maze's success rate, need their decimals."""
    return f"{round(mean_return, 2) + 0.0:.2f}" if abs(mean_return) < 10 else f"{mean_return:.0f}"


def _cell(score: float | None, mean_return: float | None) -> str:
    return "n/a" if mean_return is None else f"{_number(score)} {f'({_amount(mean_return)})':>7}"


def _scale(result: Result) -> str:
    references = [dataset["references"] for dataset in result.provenance["datasets"]]
    sentences = []
    if any(value is not None for value in result.returns[0]):
        sources = dict.fromkeys(_SCALES[entry["source"]] for entry in references if entry)
        scale = f"0 is random and 100 expert, {' and '.join(sources)}"
        raw = "Scores are raw returns, for want of reference returns"
        sentences.append(
            f"Means of {result.config['eval_episodes']} episodes. {scale if sources else raw}."
        )
    if None in result.returns[0]:
        sentences.append("A task without a simulator has no returns.")
    return " ".join(sentences)


def _pad(cells: Sequence[str], align: str) -> list[str]:
    return [f"{cell:{align}{max(map(len, cells))}}" for cell in cells]


def _lines(*columns: Sequence[str]) -> str:
    return "\n".join(_GAP.join(row).rstrip() for row in zip(*columns, strict=True))


def _blocks(labels: list[str], columns: list[list[str]], width: int) -> Iterator[str]:
    widest = max(len(column[0]) for column in columns) + len(_GAP)
    at_once = max(1, (width - len(labels[0])) // widest)
    for first in range(0, len(columns), at_once):
        yield _lines(labels, *columns[first : first + at_once])
