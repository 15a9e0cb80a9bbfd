"""LaTeX tables, to `\\input` into a document."""

import re

from cl_orl.reporting.tables.table import Column, Document, Table
from cl_orl.reporting.text import printable

_SYMBOLS = {"±": r"$\pm$", "↑": r"$\uparrow$", "↓": r"$\downarrow$", "†": r"$\dagger$"}
_SYMBOLS |= {"‡": r"$\ddagger$", "§": r"\S{}"}
_NUMBER = str.maketrans(_SYMBOLS | {"-": "$-$"})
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
_TABLE = r"""\begin{table}[htbp]
\centering
\caption{%(title)s.}\label{tab:%(label)s}
\smallskip\setlength{\tabcolsep}{4pt}
\resizebox{\ifdim\width>\linewidth\linewidth\else\width\fi}{!}{\begin{tabular}{%(alignment)s}
\toprule
%(head)s
\midrule
%(body)s
\bottomrule
\end{tabular}}
\par\smallskip
\parbox{\linewidth}{\scriptsize\raggedright
%(notes)s}
\end{table}"""


def latex(document: Document) -> str:
    comments = [r"Needs \usepackage{booktabs,graphicx}."]
    comments += [f"Left out: {printable(problem)}" for problem in document.left_out]
    preface = "\n".join(f"% {comment}" for comment in comments)
    return "\n\n".join([preface, *map(_table, document.in_order)]) + "\n"


def _table(table: Table) -> str:
    head, *body = (
        " & ".join(row) + r" \\" for row in zip(*map(_cells, table.columns), strict=True)
    )
    return _TABLE % {
        "title": _escaped(table.title),
        "label": re.sub("[^a-z0-9]+", "-", table.title.lower()).strip("-"),
        "alignment": "".join("r" if column.is_numeric else "l" for column in table.columns),
        "head": head,
        "body": "\n".join(body),
        "notes": "\n".join(map(_escaped, table.notes)),
    }


def _cells(column: Column) -> list[str]:
    cells = [c.translate(_NUMBER) if column.is_numeric else _escaped(c) for c in column.cells]
    cells = [rf"\textbf{{{c}}}" if row in column.best else c for row, c in enumerate(cells)]
    return [_escaped(column.heading), *cells]


def _escaped(text: str) -> str:
    return re.sub("-(?=-)", "-{}", printable(text).translate(_TEXT))  # Hyphens, not a dash.
