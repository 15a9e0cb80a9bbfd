"""Tracing the figures in the manual's tables to the reference reports that they come from."""

import re
from collections import defaultdict

NUMBER = r"-?[\d,]+(?:\.\d+)?"
FIGURE = re.compile(f"{NUMBER}(?: ± {NUMBER})?")
COLUMNS = {
    "performance": "Performance ↑",
    "forgetting": "Forgetting ↓",
    "kb": "Memory, kB ↓",
    "seconds": "Time, s ↓",
}
"""A report's column, by a word in the manual's heading for it."""


def tables(text):
    """Each table's rows of cells, with all the text before it."""
    for found in re.finditer(r"(?:^\|.*\n)+", text, re.MULTILINE):
        lines = [line.strip()[1:-1].split("|") for line in found[0].splitlines()]
        head, _, *body = ([cell.strip(" *") for cell in line] for line in lines)
        yield text[: found.start()], [head, *body]


def summary_rows(report):
    """The rows of a report's tables of metrics, each named by its sequence and its label."""
    for before, (head, *body) in tables(report.read_text(encoding="utf-8")):
        if (title := before.strip().splitlines()[-1]).startswith("### Metrics on "):
            for row in body:
                yield f"{title} {row[0]}".replace("\\", ""), dict(zip(head, row, strict=True))


def claims(head, row):
    """A row's figures by report column, for each scope that headings open, as `Ant: kB` does."""
    figures, rows, scope, column = defaultdict(dict), {}, "", None
    for heading, cell in zip(head[1:], row[1:], strict=True):
        if named := re.search(r"`(.+?)`|^(\w+):", heading):
            scope = (named[1] or named[2]).lower()
        words = re.findall(r"\w+", heading.lower())
        column = next((COLUMNS[w] for w in words if w in COLUMNS), column if "±" in cell else None)
        if "rows" in words:
            rows[scope] = cell.replace(",", "")
        elif column and FIGURE.fullmatch(cell):
            figures[scope][column] = cell
    return [(scope, rows.get(scope, rows.get("")), own) for scope, own in figures.items()]


def is_about(name, first_cell, scope, rows):
    """Whether a report's row of this name is the one that the manual's row means."""
    names = re.findall(r"`(.+?)`", first_cell) or re.findall(r"^\w+$", first_cell)
    memory = re.search(r"memory=(\d+)", name)
    return (
        all(re.search(rf"(?<!\w){re.escape(each)}(?!\w)", name) for each in names)
        and re.search(rf"\b{re.escape(scope)}", name)
        and (not memory or rows in (None, memory[1]))
    )


def agrees(quoted, reported):
    """Whether the manual's figure is the report's, perhaps rounded or without its interval."""
    ours, theirs = (re.findall(NUMBER, text.replace(",", "")) for text in (quoted, reported))
    return len(ours) <= len(theirs) and all(
        a == b if "." in a else abs(int(a) - float(b)) <= 0.5
        for a, b in zip(ours, theirs, strict=False)
    )


def untraced(text, folder):
    """The rows whose figures are not those of their own row in the report linked above them."""
    for before, table in tables(text):
        section = re.split(r"^#+ ", before, flags=re.MULTILINE)[-1]
        links = re.findall(r"\]\(([^)]*/report\.md)\)", section)
        known = list(summary_rows(folder / links[-1])) if links else []
        if table[1][0].startswith("Performance"):  # Its measures run down the side.
            table = list(zip(*table, strict=True))
        for row in table[1:]:
            estimates = [cell for cell in row if "±" in cell and FIGURE.fullmatch(cell)]
            found = claims(table[0], row) if links else []
            traced = [
                cell
                for scope, rows, figures in found
                if any(
                    is_about(name, row[0], scope, rows)
                    and all(agrees(cell, cells[column]) for column, cell in figures.items())
                    for name, cells in known
                )
                for cell in figures.values()
            ]
            if len(traced) < sum(len(each[2]) for each in found) or set(estimates) - set(traced):
                yield " | ".join(row)
