"""Unrounded numbers, for other programs."""

import csv
import io
import json
from math import isfinite
from typing import Any

from cl_orl.reporting.result import FORMAT
from cl_orl.reporting.tables.table import Document
from cl_orl.reporting.text import printable


def as_json(document: Document) -> str:
    tables = {
        kind: [{"title": t.title, "notes": t.notes, "rows": _with_nulls(t.records)} for t in tables]
        for kind, tables in document.tables.items()
    }
    content = {"format": FORMAT, **tables, "left_out": document.left_out}
    return json.dumps(content, allow_nan=False) + "\n"


def as_csv(document: Document) -> str:
    """Write one kind of table as CSV, with each table's notes at the end of its first row."""
    rows = [
        {key: _cell(value) for key, value in record.items()}
        | {"notes": "" if row else _cell(" ".join(table.notes))}
        for table in document.in_order
        for row, record in enumerate(_with_nulls(table.records))
    ]
    text = io.StringIO()
    if rows:
        writer = csv.DictWriter(text, rows[0], quoting=csv.QUOTE_NONNUMERIC, lineterminator="\n")
        writer.writeheader()
        writer.writerows(rows)
    return text.getvalue()


def _with_nulls(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _with_nulls(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return list(map(_with_nulls, value))
    return None if isinstance(value, float) and not isfinite(value) else value


def _cell(value: Any) -> Any:
    if isinstance(value, list):
        return json.dumps(value)
    if not isinstance(value, str):
        return value
    text = printable(value)
    is_formula = text.lstrip().startswith(("=", "+", "-", "@"))  # To a spreadsheet.
    return f"'{text}" if is_formula else text
