"""Telling cl-orl's reports and plots from other files, which it must never replace."""

import os
import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from cl_orl.errors import UsageError
from cl_orl.files import atomic

PLOT_CREATOR = "cl-orl report"
"""The program that a plot's metadata names."""

_TITLE = r"[^\n]+(, | \()([a-z-]+ and )*(generated|official|user-supplied) data[^\n]*\n\n"
_FORMATS = {
    "table": (_TITLE, r".*\nTasks of .+\.\n"),
    "markdown": (f"### {_TITLE}", r"(((### |\| |- )[^\n]*)?\n)+"),
    "csv": (r'"(dataset","sequence|sequences)","origin","label",', r'[^\n]*,"notes"\n.+'),
    "latex": (
        r"% Needs \\usepackage\{booktabs,graphicx\}\.\n",
        r"(% [^\n]*\n)*"
        r"(\n\\begin\{table\*?\}((?!\\end\{table)[^\n]+\n)+\\end\{table\*?\}\n)+",
    ),
    "json": (r'\{"format": \d+, "\w+": \[', r'.*"left_out": \[[^\n]*\]\}\n'),
    "html": (r"<!DOCTYPE html>\n(<[^\n]*\n)+<title>cl-orl report</title>", r".*</html>\n"),
}
"""Patterns of how a report in each format begins, and of all the rest of it."""
_OPENING_LENGTH = 4096


def check_is_report(file: Path) -> None:
    """Refuse a file that holds anything but a report."""
    if _has_content(file) and not _is_report(file):
        raise UsageError(
            f"{file} exists, and is not a report as cl-orl wrote it. "
            "Use another --out, or remove that file."
        )


def check_is_plot(file: Path) -> None:
    """Refuse a PNG or PDF file that holds anything but a report's plot."""
    if _has_content(file) and not _is_plot(file):
        raise UsageError(
            f"{file} exists, and is not a plot of cl-orl's. Use another --plots, or remove it."
        )


@contextmanager
def replacing(file: Path) -> Iterator[Path]:
    """Yield where to write, so that `file`, or what it links to, changes all at once."""
    if file.exists() and not file.is_file():  # A pipe or a device has no content to lose.
        yield file
        return
    with atomic(Path(os.path.realpath(file))) as scratch:
        yield scratch


def _has_content(file: Path) -> bool:
    return file.is_file() and file.stat().st_size > 0


def _is_report(file: Path) -> bool:
    with file.open(encoding="utf-8", errors="replace") as text:
        start = text.read(_OPENING_LENGTH)  # A dataset is not read any further.
        for opening, rest in _FORMATS.values():
            if found := re.match(opening, start):
                whole = re.compile(rest, re.DOTALL)
                text.seek(0)
                if whole.fullmatch(text.read(), found.end()):
                    return True
    return False


def _is_plot(file: Path) -> bool:
    """Plots of cl-orl 0.1 name no creator, but their PDF lacks Matplotlib's usual date."""
    content = file.read_bytes()
    if PLOT_CREATOR.encode() in content:
        return True
    if file.suffix == ".pdf":
        return b"(Matplotlib pdf backend" in content and b"/CreationDate" not in content
    pdf = file.with_suffix(".pdf")
    is_unmarked_twin = _has_content(pdf) and PLOT_CREATOR.encode() not in pdf.read_bytes()
    return b"Software\0Matplotlib" in content and is_unmarked_twin and _is_plot(pdf)
