"""CSV files as programs and spreadsheets save them: any separator, decimal mark and title rows."""

import csv
import gzip
import json
import re
import warnings
from collections.abc import Iterable
from itertools import islice
from pathlib import Path
from typing import Any, NamedTuple, TextIO

import pandas as pd

from cl_orl.data.readers.table_columns import ColumnMap, is_header
from cl_orl.data.readers.tables import Table
from cl_orl.data.rows import DataError, check_size

_SEPARATORS = ",;\t| "
_SAMPLE_LINES, _TITLE_LINES, _LONGEST_LINE = 2000, 50, 2**17
_SAMPLE_NUMBERS, _LONGEST_NUMBER = 10_000, 40
# Neither matches a number whose mark could also separate thousands, such as 1,234.
_DECIMAL = (
    r"[-+\u2212]?(?![1-9]\d{{0,2}}[{0}]\d{{3}}$)[\d{1}' \u00a0\u202f]*[{0}]\d+([eE][-+]?\d+)?"
)
_SHOWS_MARK = {mark: re.compile(_DECIMAL.format(mark, other)) for mark, other in (".,", ",.")}
_NUMBER = re.compile(r"[\[(\s]*(np\.\w+\()?[-+\u2212.,]*\d[^/]*")
_SUMMARY = re.compile(r"(grand )?totals?|sum(me)?|mean|average|gesamt", re.IGNORECASE)


class _Dialect(NamedTuple):
    separator: str
    title_lines: int
    names: list[str]


def read(path: Path, columns: ColumnMap, *, is_gzip: bool = False) -> Table:
    """The file's table. Its header is the first line that names an observation and an action."""
    check_size(path.stat().st_size)
    opened: Any = gzip.open if is_gzip else open
    with opened(path, "rb") as file:
        encoding = json.detect_encoding(file.read(4))
    # Numbers are ASCII in every code page, so other bytes need only stay distinct.
    with opened(path, "rt", encoding=encoding, errors="backslashreplace") as text:
        lines = list(islice(iter(lambda: text.readline(_LONGEST_LINE), ""), _SAMPLE_LINES))
        separator, title_lines, names = _dialect(lines[:_TITLE_LINES], columns)
        rows = [row for row in _cells(lines[title_lines + 1 :], separator) if any(row)]
        if not rows:
            raise DataError("it has no rows")
        skipped, repairs = title_lines + 1, []
        below = _cells(lines[skipped : skipped + 1], separator)
        if len(rows) > 1 and any(below[0]) and not any(map(_NUMBER.fullmatch, below[0])):
            skipped, rows = skipped + 1, rows[1:]
            repairs.append(f"line {skipped} has no numbers, and was taken for a row of units")
        # R and pandas can leave the name of an index column out, with its separator.
        if all(len(row) == len(names) + 1 for row in rows) and all(row[-1] for row in rows):
            names = ["", *names]
        mark = _decimal_mark(cell for row in rows for cell in row)
        options: dict[str, Any] = {"header": None, "index_col": False, "skip_blank_lines": False}
        options |= {"sep": r"\s+" if separator == " " else separator, "decimal": mark or "."}
        options |= {"names": range(max(len(names), *map(len, rows))), "skipinitialspace": True}
        frame = _parse(text, skipped, options | {"keep_default_na": False, "na_values": [""]})
    frame.index += skipped + 1
    if (beyond := frame.iloc[:, len(names) :].notna().any(axis=1)).any():
        raise DataError(
            f"line {beyond.idxmax()} has more values than the header has names. If numbers have "
            "decimal commas, save it with semicolons between them"
        )
    if (line := _line_of_totals(frame)) is not None:
        frame = frame.drop(line)
        repairs.append(f"line {line} sums up the others, and was dropped")
    return Table(frame.iloc[:, : len(names)].set_axis(names, axis=1), "line", mark, tuple(repairs))


def _parse(text: TextIO, skipped: int, options: dict[str, Any]) -> pd.DataFrame:
    """The lines after the `skipped` ones.

    Parsing in blocks takes far less memory. It will not do if a column has text in only some
    blocks, since the numbers in its other blocks would lose their spelling.
    """

    def parse(*, in_blocks: bool) -> pd.DataFrame:
        text.seek(0)
        for _ in range(skipped):
            text.readline()
        try:
            frame: pd.DataFrame = pd.read_csv(text, **options, low_memory=in_blocks)
        except pd.errors.ParserError as error:
            reason = str(error).rpartition("error: ")[2].strip()
            raise DataError(f"its lines after the header do not fit it: {reason}") from None
        return frame

    with warnings.catch_warnings():
        warnings.simplefilter("error", pd.errors.DtypeWarning)
        try:
            return parse(in_blocks=True)
        except pd.errors.DtypeWarning:
            return parse(in_blocks=False)


def _line_of_totals(frame: pd.DataFrame) -> int | None:
    """The last line with values, if a word such as `Total` labels it and not the line before."""
    last = frame.tail(_TITLE_LINES).dropna(how="all").tail(2)
    labelled = [any(_SUMMARY.fullmatch(str(x).strip(" :")) for x in row) for row in last.to_numpy()]
    return int(last.index[-1]) if labelled == [False, True] else None


def _cells(lines: Iterable[str], separator: str) -> list[list[str]]:
    if separator == " ":
        lines = (line.strip() for line in lines)
    reader = csv.reader(lines, delimiter=separator, skipinitialspace=True)
    try:
        return [[cell.strip() for cell in row] for row in reader]
    except csv.Error as error:
        raise DataError(f"it is not a table: {error}") from None


def _dialect(lines: list[str], columns: ColumnMap) -> _Dialect:
    """Without a header that it knows, the first of the widest lines, for a message to quote."""
    tried = [
        _Dialect(separator, number, _cells([line.lstrip("# ")], separator)[0])
        for number, line in enumerate(lines)
        for separator in _SEPARATORS
    ]
    known = (dialect for dialect in tried if is_header(dialect.names, columns))
    if found := next(known, None):
        return found
    widest = max((x for x in tried if x.separator != " "), key=lambda x: len(x.names))
    return next(
        x
        for x in tried
        if x.separator == widest.separator and len(x.names) >= len(widest.names) // 2
    )


def _decimal_mark(cells: Iterable[str]) -> str | None:
    """The mark that most of these cells' numbers show, or None if none does."""
    marked = (x for x in cells if ("." in x or "," in x) and len(x) < _LONGEST_NUMBER)
    distinct = set(islice(marked, _SAMPLE_NUMBERS))
    votes = {mark: sum(1 for _ in filter(x.fullmatch, distinct)) for mark, x in _SHOWS_MARK.items()}
    return max(votes, key=votes.__getitem__) if any(votes.values()) else None
