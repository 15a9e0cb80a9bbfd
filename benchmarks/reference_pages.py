"""The leaderboard's tables and its figure, as the manual and the README show them."""

import re
from collections.abc import Mapping, Sequence
from pathlib import Path

from matplotlib.figure import Figure

from cl_orl import Standings
from cl_orl.leaderboards.tracks import REFERENCES
from cl_orl.reporting.formats.markdown import grid
from cl_orl.reporting.plots.style import COLOURS
from cl_orl.reporting.tables.table import Column

ROOT = Path(__file__).resolve().parent.parent
PAGES = (ROOT / "README.md", ROOT / "docs" / "results.md")
FIGURE = ROOT / "results" / "reference" / "leaderboard.png"
Boards = Mapping[str, Standings]


def filled(text: str, boards: Boards) -> str:
    """The page, with a table between each `<!-- NAME -->` and `<!-- end -->`.

    The name is a track's, or `overview`.
    """
    tables = {
        name: f"{grid(board.table.columns)}\n\n{board.table.sources[0]}"
        for name, board in boards.items()
    }
    seeds = (f"{max(map(len, board.seeds.values()))} on `{name}`" for name, board in boards.items())
    tables["overview"] = f"{grid(_overview(boards))}\n\nSeeds: {', '.join(seeds)}."
    return re.sub(
        r"<!-- (\w+) -->.*?<!-- end -->",
        lambda found: f"<!-- {found[1]} -->\n\n{tables[found[1]]}\n\n<!-- end -->",
        text,
        flags=re.DOTALL,
    )


def publish(boards: Boards) -> None:
    for page in PAGES:
        page.write_text(filled(page.read_text(encoding="utf-8"), boards), encoding="utf-8")
    _figure(boards).savefig(FIGURE, dpi=150)


def _methods(boards: Boards) -> Sequence[str]:
    """Those of all tracks, in the order of the first, with the references last."""
    names = dict.fromkeys(method for board in boards.values() for method in board.methods)
    return sorted(names, key=lambda name: name in REFERENCES)


def _overview(boards: Boards) -> list[Column]:
    methods = _methods(boards)
    columns = [Column("--replay", list(methods))]
    for name, board in boards.items():
        means = Column.of_means(name, map(board.mean, board.methods), 1)
        cells = dict(zip(board.methods, means.cells, strict=True))
        columns.append(Column(name, [cells.get(method, "") for method in methods], True))
    return columns


def _figure(boards: Boards) -> Figure:
    """A panel for each track, with a bar and an interval for each method."""
    figure = Figure(figsize=(10, 2.6), layout="constrained")
    colours = dict(zip(_methods(boards), COLOURS, strict=False)) | dict.fromkeys(REFERENCES, "0.7")
    for panel, (name, board) in zip(figure.subplots(1, len(boards)), boards.items(), strict=True):
        means = [board.mean(method) for method in board.methods]
        panel.barh(
            board.methods,
            [mean.value for mean in means],
            xerr=[mean.margin() for mean in means],
            color=[colours[method] for method in board.methods],
            error_kw={"linewidth": 0.8},
        )
        panel.set(title=name, xlim=(0, 100))
        panel.invert_yaxis()
        panel.spines[["top", "right"]].set_visible(False)
    figure.supxlabel("Mean final score on generated data. Lines are 95% intervals.", size="medium")
    return figure
