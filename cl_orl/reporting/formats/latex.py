"""LaTeX tables, to `\\input` into a document."""

import re
from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import groupby

from cl_orl.reporting.tables.table import Column, Document, Table
from cl_orl.reporting.text import printable

_SYMBOLS = {"±": r"$\pm$", "↑": r"$\uparrow$", "↓": r"$\downarrow$", "†": r"$\dagger$"}
_SYMBOLS |= {"‡": r"$\ddagger$", "§": r"\S{}"}
_NUMBER = str.maketrans(_SYMBOLS | {"-": "$-$", "<": "$<$"})
_TEXT = str.maketrans(
    _SYMBOLS
    | {letter: "\\" + letter for letter in "#$%&_{}"}
    # In braces, these are not taken for an argument of the command before.
    | {letter: "{" + letter + "}" for letter in "[]*"}
    | {
        "\\": r"\textbackslash{}",
        "^": r"\textasciicircum{}",
        "~": r"\textasciitilde{}",
        "`": r"\textasciigrave{}",
        "<": r"\textless{}",
        ">": r"\textgreater{}",
        "|": r"\textbar{}",
        '"': r"\texttt{\char34}",
    }
)
_FLOAT = r"""\begin{%(environment)s}[tbp]
\centering
\caption{%(caption)s}%(label)s
\smallskip\footnotesize\setlength{\tabcolsep}{4pt}
%(grids)s
\end{%(environment)s}"""
_GRID = r"""\resizebox{\ifdim\width>\linewidth\linewidth\else\width\fi}{!}{\begin{tabular}{%s}
\toprule
%s
\midrule
%s
\bottomrule
\end{tabular}}"""
# About how many characters of a table fit in one column of a paper, and across both.
_COLUMN_WIDTH, _PAGE_WIDTH = 68, 130
_PAGE_LINES = 48


def latex(document: Document) -> str:
    """Write tables to fit a paper with one column or two. Provenance goes into comments."""
    comments = [r"Needs \usepackage{booktabs,graphicx}."]
    comments += [f"Left out: {problem}" for problem in document.left_out]
    captioned = {note for table in document.in_order for note in table.caption}
    comments += [note for note in document.definitions if note not in captioned] + document.sources
    preface = "\n".join(f"% {printable(comment)}" for comment in comments)
    tables = zip(document.in_order, _labels(document.in_order), strict=True)
    return "\n\n".join([preface, *(x for pair in tables for x in _floats(*pair))]) + "\n"


def _labels(tables: Sequence[Table]) -> Iterator[str]:
    """The user's label, or one made of the title. No two are the same."""
    seen: Counter[str] = Counter()
    for table in tables:
        label = table.label or "tab:" + re.sub("[^a-z0-9]+", "-", table.title.lower()).strip("-")
        seen[label] += 1
        yield label if seen[label] == 1 else f"{label}-{seen[label]}"


def _floats(table: Table, label: str) -> Iterator[str]:
    """One float, or several if the table is longer than a page."""
    blocks, count = list(_blocks(table.columns)), len(table.columns[0].cells)
    grids = [
        (block, range(start, min(start + _PAGE_LINES, count)))
        for block in blocks
        for start in range(0, count, _PAGE_LINES)
    ]
    is_wide = max(map(_width, blocks)) > _COLUMN_WIDTH
    per_float = max(1, _PAGE_LINES // (count + 4))
    for first in range(0, len(grids), per_float):
        words = [f"{table.title}, continued."] if first else [f"{table.title}.", *table.caption]
        yield _FLOAT % {
            "environment": "table*" if is_wide else "table",
            "caption": escaped(" ".join(words)),
            "label": "" if first else rf"\label{{{label}}}",
            "grids": "\n\\par\\medskip\n".join(_grid(*x) for x in grids[first : first + per_float]),
        }


def _blocks(columns: Sequence[Column]) -> Iterator[list[Column]]:
    """As many columns at a time as fit across a page, each time after those that name the rows."""
    count = next((at for at, column in enumerate(columns) if column.is_numeric), len(columns))
    block = list(columns[:count])
    for part in _under_one_heading(columns[count:]):
        if len(block) > count and _width(block + part) > _PAGE_WIDTH:
            yield block
            block = list(columns[:count])
        block += part
    yield block


def _under_one_heading(columns: Sequence[Column]) -> list[list[Column]]:
    return [list(part) for _, part in groupby(columns, lambda column: column.over or id(column))]


def _width(columns: Sequence[Column]) -> int:
    return sum(
        max(len(part[0].over) + 2, sum(max(map(len, [x.name, *x.cells])) + 2 for x in part))
        for part in _under_one_heading(columns)
    )


def _grid(columns: list[Column], rows: range) -> str:
    body = zip(*(_cells(column, rows) for column in columns), strict=True)
    head = [*_shared_headings(columns), _line([escaped(column.name) for column in columns])]
    alignment = "".join("r" if column.is_numeric else "l" for column in columns)
    return _GRID % (alignment, "\n".join(head), "\n".join(map(_line, body)))


def _shared_headings(columns: list[Column]) -> list[str]:
    cells, rules, last = [], "", 0
    for part in _under_one_heading(columns):
        first, last, over = last + 1, last + len(part), escaped(part[0].over)
        cells.append(over and rf"\multicolumn{{{len(part)}}}{{c}}{{{over}}}")
        rules += over and rf"\cmidrule(lr){{{first}-{last}}}"
    return [_line(cells), rules] if rules else []


def _line(cells: Sequence[str]) -> str:
    return " & ".join(cells) + r" \\"


def _cells(column: Column, rows: range) -> list[str]:
    if not column.is_numeric:
        return [escaped(column.cells[row]) for row in rows]
    parts = {row: column.cells[row].partition("± ") for row in rows}
    widest = max(len(margin) for _, _, margin in parts.values())
    cells = []
    for row, (value, sign, margin) in parts.items():
        # Invisible digits line the means up, where some margins are wider than others.
        filler = rf"\phantom{{{'0' * (widest - len(margin))}}}" * (0 < len(margin) < widest)
        text = (value + sign + margin).translate(_NUMBER)
        cells.append((rf"\textbf{{{text}}}" if row in column.best else text) + filler)
    return cells


def escaped(text: str) -> str:
    """The text, in a form that LaTeX prints as it is."""
    return re.sub("-(?=-)", "-{}", printable(text).translate(_TEXT))  # Hyphens, not a dash.
