"""One run's score matrix and metrics, as plain text."""

from collections.abc import Iterator, Sequence

from cl_orl.reporting.metrics import DEFINITIONS
from cl_orl.reporting.result import Result

_GAP = "   "


def run_table(result: Result, width: int = 100) -> str:
    """A matrix too wide for `width` is split by columns: no number is ever cut short."""
    config, cost, datasets = result.config, result.cost, result.provenance["datasets"]
    origins = " and ".join(dict.fromkeys(dataset["origin"] for dataset in datasets))
    labels = ["score (return) on", "before training"]
    labels += [f"after {name}" for name in result.tasks] + ["mean return of the data"]
    columns = [
        [
            name,
            *(_cell(s[j], r[j]) for s, r in zip(result.scores, result.returns, strict=True)),
            f"({datasets[j]['mean_return']:.0f})",
        ]
        for j, name in enumerate(result.tasks)
    ]
    values = [_number(result.metrics[name]) for name in DEFINITIONS]
    meanings = [f"{better} is better: {meaning}" for better, meaning in DEFINITIONS.values()]
    metrics = _lines(_pad(list(DEFINITIONS), "<"), _pad(values, ">"), meanings)
    paragraphs = [
        f"{config['dataset']} ({origins} data): {config['algo']} with replay {config['replay']}, "
        f"seed {config['seed']}\n"
        f"Means of {config['eval_episodes']} episodes. Random actions score 0 and the expert 100.",
        *_blocks(_pad(labels, "<"), [_pad(column, ">") for column in columns], width),
        metrics,
        f"{cost['updates']:,} updates in {cost['total_seconds']:.0f} s on "
        f"{result.provenance['device']}; the strategy keeps {cost['memory_bytes']:,} bytes.",
    ]
    return "\n\n".join(paragraphs)


def _number(value: float | None) -> str:
    return "n/a" if value is None else f"{round(value, 1) + 0.0:.1f}"  # + 0.0 turns -0.0 into 0.0


def _cell(score: float, mean_return: float) -> str:
    return f"{_number(score)} {f'({round(mean_return)})':>6}"


def _pad(cells: Sequence[str], align: str) -> list[str]:
    return [f"{cell:{align}{max(map(len, cells))}}" for cell in cells]


def _lines(*columns: Sequence[str]) -> str:
    return "\n".join(_GAP.join(row) for row in zip(*columns, strict=True))


def _blocks(labels: list[str], columns: list[list[str]], width: int) -> Iterator[str]:
    widest = max(len(column[0]) for column in columns) + len(_GAP)
    at_once = max(1, (width - len(labels[0])) // widest)
    for first in range(0, len(columns), at_once):
        yield _lines(labels, *columns[first : first + at_once])
