"""Tables with a row for each step: CSV and Parquet files, and pandas frames."""

import io
import re
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, NoReturn

import numpy as np
import pandas as pd

from cl_orl.data.readers.table_columns import ColumnMap, find_columns
from cl_orl.data.readers.table_order import episodes_in_order
from cl_orl.data.rows import DataError, Rows, check_size, from_columns
from cl_orl.envs.base import Array

_FLAGS = ("terminals", "timeouts")
_TRUE = ("true", "yes", "y", "t", "wahr", "vrai", "verdadero", "vero")
_FALSE = ("false", "no", "n", "f", "falsch", "faux", "falso")
_FLAG_WORDS = dict.fromkeys(_TRUE, "1") | dict.fromkeys(_FALSE, "0")
_INDEX = re.compile(r"|index|Unnamed: \d+")
_DECIMAL_COMMAS = re.compile(r"[\[(][^\])]*?(\d,\d+[,;]?\s+[-+]?\d|\d,\d+;|;\s*[-+]?\d+,\d)")
"""A list whose numbers have commas within them, and spaces or semicolons between them."""
_GROUPED = re.compile(r"[\d.,'\s]+")
_ONE_COMMA = r"\W*\d+,\d+\W*"
_LISTS_TO_LINES = bytes.maketrans(b"[](),;\r\n\0", b"        \n")
_ROWS_AT_ONCE = 4096
"""Tables are converted in blocks of this many rows, which stay in the processor's cache."""


@dataclass(frozen=True)
class Table:
    """A frame as it was read, whose cells may still be text.

    Args:
        unit: What messages call a row, which they number by the frame's index.
        decimal_mark: That of the file's numbers, if any of them shows it beyond doubt.
        repairs: What the file's reader has left out.
    """

    frame: pd.DataFrame
    unit: str = "row"
    decimal_mark: str | None = None
    repairs: tuple[str, ...] = ()

    @classmethod
    def of(cls, frame: pd.DataFrame) -> "Table":
        """A frame in memory. The named levels of its index are columns too."""
        levels = [name for name in frame.index.names if name and name not in frame.columns]
        frame = (frame.reset_index(levels) if levels else frame).reset_index(drop=True)
        names = [x if isinstance(x, tuple) else [x] for x in frame.columns]
        return cls(frame.set_axis(["_".join(map(str, x)).strip("_") for x in names], axis=1))

    def numbers(self, name: str, *, is_flag: bool = False) -> Array:
        """A column as [rows, size]. A cell has a number, or a list of them."""
        column = self.frame[name]
        if is_flag:
            column = (
                column.astype(object).where(column.notna(), False) if column.hasnans else column
            )
        elif isinstance(column.dtype, np.dtype) and column.dtype.kind == "f":
            return np.asarray(column)[:, None]  # Its NaNs are sought later, with all the others'.
        self.refuse_empty(name, column)
        if pd.api.types.is_numeric_dtype(column):
            return np.asarray(column)[:, None]
        first = column.iloc[0]
        if np.ndim(first) or str(first).lstrip().startswith(("[", "(")):
            return self._lists(name, column)
        return self._parsed(name, column.astype(str).str.strip().str.lower())[:, None]

    def refuse_empty(self, name: str, column: "pd.Series[Any]") -> None:
        if column.hasnans:
            self._refuse(name, column.isna(), "is empty")

    def _lists(self, name: str, column: "pd.Series[Any]") -> Array:
        if not isinstance(column.iloc[0], str):
            try:
                return np.array(column.tolist())
            except ValueError:
                self._check_sizes(name, column.map(np.size))
                raise DataError(f"the lists in the column {name!r} differ in shape") from None
        texts = column.astype(str)
        if self.decimal_mark != "." and _DECIMAL_COMMAS.search(" ".join(texts.iloc[:100])):
            texts = texts.str.replace(r"(\d),(\d)", r"\1.\2", regex=True)
        elif self.decimal_mark == "," and (unclear := texts.str.fullmatch(_ONE_COMMA)).any():
            self._refuse(name, unclear, "could be one number or two")
        if (numbers := _plain_lists(texts)) is not None:
            return numbers
        words = texts.str.replace(r"np\.\w+|[][(),;]", " ", regex=True).str.split()
        self._check_sizes(name, words.map(len))
        return (
            replace(self, decimal_mark=".")._parsed(name, words.explode()).reshape(len(texts), -1)
        )

    def _check_sizes(self, name: str, sizes: "pd.Series[Any]") -> None:
        if (differs := sizes != sizes.iloc[0]).any():
            self._refuse(name, differs, f"does not have {sizes.iloc[0]} numbers")

    def _parsed(self, name: str, texts: "pd.Series[Any]") -> Array:
        texts = texts.replace(_FLAG_WORDS).str.replace("\u2212", "-")
        if mark := self.decimal_mark:
            group = f"[{'.' if mark == ',' else ','}' \u00a0\u202f]"
            is_grouped = texts.str.fullmatch(rf"[-+]?[1-9]\d{{0,2}}({group}\d{{3}})+([{mark}]\d*)?")
            texts = texts.mask(is_grouped, texts.str.replace(group, "", regex=True))
            texts = texts.str.replace(mark, ".")
        numbers = pd.to_numeric(texts, errors="coerce")
        if not (is_finite := np.isfinite(numbers)).all():
            is_unclear = re.fullmatch(r"[-+]?\d{1,3},\d{3}", str(texts[~is_finite].iloc[0]))
            problem = "could have a decimal comma or thousands" if is_unclear else "is not a number"
            self._refuse(name, ~is_finite, problem)
        return np.asarray(numbers)

    def _refuse(self, name: str, is_wrong: "pd.Series[bool]", problem: str) -> NoReturn:
        place: Any = is_wrong.idxmax()
        value = self.frame[name][place]
        shown = "" if problem == "is empty" else f" has {value!s:.40}, which"
        raise DataError(f"in {self.unit} {place}, the column {name!r}{shown} {problem}")


def _plain_lists(texts: "pd.Series[str]") -> Array | None:
    """Lists like `[1.5, 2]` as [rows, size], by pandas' fast parser. None if any cell is odd."""
    blocks = []
    try:
        for start in range(0, len(texts), _ROWS_AT_ONCE):
            cells = "\0".join(texts.iloc[start : start + _ROWS_AT_ONCE].tolist())
            lines = io.BytesIO(cells.encode().translate(_LISTS_TO_LINES))
            blocks.append(pd.read_csv(lines, sep=r"\s+", header=None, dtype=float).to_numpy())
        numbers = np.concatenate(blocks)
    except ValueError:
        return None
    return numbers if len(numbers) == len(texts) and np.isfinite(numbers).all() else None


def read_parquet(paths: list[Path], names: list[str] | None = None) -> Table:
    """These files as one table, with only the columns of these `names` if they are given."""
    check_size(sum(path.stat().st_size for path in paths))
    try:
        import pyarrow.parquet as pq

        # Unlike `pd.read_parquet`, this never holds two copies of the table.
        stored = (pq.read_pandas(path, columns=names) for path in paths)
        frames = [table.to_pandas(split_blocks=True, self_destruct=True) for table in stored]
    except ImportError:
        raise DataError("it is stored as Parquet, which needs `pip install pyarrow`") from None
    except ValueError as error:
        raise DataError(f"it is damaged or cut off ({error})") from None
    return Table.of(pd.concat(frames) if len(frames) > 1 else frames[0])


def read(table: Table, format: str, given: ColumnMap) -> Rows:
    """The table's rows, episode by episode. Columns without a role become `infos`."""
    roles = find_columns(list(table.frame.columns), given)
    table = _without_filler(table, roles["actions"][0])
    frame, columns = table.frame, dict[str, Any]()
    for role, names in roles.items():
        if role not in ("episode", "step"):
            parts = [table.numbers(name, is_flag=role in _FLAGS) for name in names]
            columns[role] = _joined(parts, keeps_integers=role == "actions")
    used = {name for role, own in roles.items() if role != "episode" for name in own}
    kept = frame.loc[:, ~frame.columns.duplicated()]
    infos = {str(x): _info(kept[x]) for x in kept if x not in used and not _INDEX.fullmatch(str(x))}
    columns.setdefault("terminals", np.zeros(len(frame), bool))
    try:
        rows = from_columns(columns, format)
    except DataError as error:
        for name in (x for role in columns if role not in _FLAGS for x in roles[role]):
            table.refuse_empty(name, frame[name])
        raise DataError(f"{error}. Rows count from 0, below the header") from None
    for name in roles.get("step", []):
        if isinstance(first := frame[name].iloc[0], str) and _GROUPED.fullmatch(first):
            with suppress(DataError):  # It may be a date, such as 31.01.2024.
                frame = frame.assign(**{name: table.numbers(name)[:, 0]})
    order, ends = episodes_in_order(frame, roles.get("episode", []), roles.get("step", []))
    rows.keys |= {role: names[0] for role, names in roles.items()}
    rows.infos = infos
    if order is not None:
        rows.change_columns(lambda column: column[order])
    rows.ends = ends
    rows.repairs += table.repairs
    if unused := [name for name in infos if name not in roles.get("episode", [])]:
        rows.repairs.append(f"nothing is learned from the columns {', '.join(unused[:20])}")
    return rows


def _info(column: "pd.Series[Any]") -> Array:
    """A column without a role, as a new array. Text gets one spelling of each accented letter."""
    if not pd.api.types.is_string_dtype(column):
        return np.array(column)
    codes, texts = pd.factorize(column)
    # The code of an empty cell is -1.
    return np.array([*texts.str.normalize("NFC"), np.nan], object)[codes]


def _without_filler(table: Table, column: str) -> Table:
    """The table without its empty rows, and without any that repeat the header."""
    frame = table.frame
    if frame[column].hasnans:
        frame = frame.dropna(how="all")
    if len(frame) and isinstance(frame[column].iloc[0], str):
        frame = frame[~is_header] if (is_header := frame[column] == column).any() else frame
    if frame.empty:
        raise DataError("it has no rows")
    return replace(table, frame=frame)


def _joined(parts: list[Array], *, keeps_integers: bool) -> Array:
    """Columns side by side, as a new array. Integer actions stay so, since they may be discrete."""
    if any(part.ndim > 2 or part.dtype.kind not in "biuf" for part in parts):
        return parts[0] if len(parts) == 1 else np.empty(0, object)  # It is refused by name.
    is_whole = keeps_integers and all(part.dtype.kind != "f" for part in parts)
    shape = len(parts[0]), sum(part.shape[1] for part in parts)
    joined = np.empty(shape, np.int64 if is_whole else np.float32)
    with np.errstate(over="ignore"):
        for start in range(0, len(joined), _ROWS_AT_ONCE):
            at = slice(start, start + _ROWS_AT_ONCE)
            np.concatenate([part[at] for part in parts], axis=1, out=joined[at], casting="unsafe")
    return joined
