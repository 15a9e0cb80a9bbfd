"""A figure's files: a PDF to print, a PNG to look at, and the LaTeX that includes the PDF."""

import logging
from io import BytesIO
from pathlib import Path

from matplotlib.figure import Figure

from cl_orl.reporting.formats.latex import escaped
from cl_orl.reporting.identity import digest
from cl_orl.reporting.labels import HASH_DIGITS
from cl_orl.reporting.own_files import PLOT_CREATOR, check_is_plot, replacing
from cl_orl.reporting.plots.layout import COLUMN, Drawing

log = logging.getLogger(__name__)

_FIGURE = r"""\begin{%(environment)s}[tbp]
\centering
\providecommand{\CurrentFilePath}{.}\graphicspath{{\CurrentFilePath/}}
\includegraphics[width=\ifdim\linewidth<%(width)sin \linewidth\else %(width)sin\fi]{%(name)s.pdf}
\caption{%(caption)s}\label{fig:%(label)s}
\end{%(environment)s}
"""
_HEADING = "% Needs \\usepackage{{graphicx}}. {creator} replaces this until you edit it ({hash}).\n"


def check_replaceable(folder: Path, name: str) -> None:
    """Refuse if the figure would replace a picture that is not one of a report's."""
    for suffix in (".png", ".pdf"):
        check_is_plot(folder / f"{name}{suffix}")


def as_png(drawing: Drawing) -> bytes:
    _lay_out(drawing.figure)
    content = BytesIO()
    metadata = {"Software": PLOT_CREATOR, "Description": drawing.caption}
    drawing.figure.savefig(content, format="png", metadata=metadata)
    return content.getvalue()


def save(drawing: Drawing, folder: Path, name: str) -> bytes:
    """Write the figure's three files, and return the content of its PNG."""
    with replacing(folder / f"{name}.png") as scratch:
        scratch.write_bytes(png := as_png(drawing))
    with replacing(folder / f"{name}.pdf") as scratch:
        metadata = {"Creator": PLOT_CREATOR, "Subject": drawing.caption, "CreationDate": None}
        drawing.figure.savefig(scratch, format="pdf", metadata=metadata)
    _write_unless_edited(folder / f"{name}.tex", _latex(drawing, name))
    return png


def _lay_out(figure: Figure) -> None:
    """Place the panels once. Left to itself, Matplotlib would draw twice for each file."""
    if engine := figure.get_layout_engine():
        engine.execute(figure)
        figure.set_layout_engine(None)


def _latex(drawing: Drawing, name: str) -> str:
    """A float that shrinks the figure if the line is too short, and finds the PDF beside it."""
    width = drawing.figure.get_figwidth()
    return _FIGURE % {
        "environment": "figure" if width <= COLUMN else "figure*",
        "width": width,
        "name": name,
        "caption": escaped(drawing.caption),
        "label": name,
    }


def _write_unless_edited(file: Path, body: str) -> None:
    """Captions get rewritten by hand, so the first line has a hash that tells if this one was."""
    text = file.read_text(encoding="utf-8", errors="replace") if file.is_file() else ""
    if text and text != _signed(text.partition("\n")[2]):
        log.warning("Kept %s as you wrote it. Remove it to get an up-to-date caption.", file)
        return
    with replacing(file) as scratch:
        scratch.write_text(_signed(body), encoding="utf-8")


def _signed(body: str) -> str:
    return _HEADING.format(creator=PLOT_CREATOR, hash=digest(body)[:HASH_DIGITS]) + body
