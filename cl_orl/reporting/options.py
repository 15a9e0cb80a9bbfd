"""What a user may choose about a report, by options or in a layout file."""

import re
from collections.abc import Collection, Mapping
from pathlib import Path
from typing import Annotated, Any

from pydantic import BeforeValidator, Field, StringConstraints, field_validator

from cl_orl.errors import unknown_name
from cl_orl.reporting.statistics import Spread
from cl_orl.tasks.sequence_file import read_json
from cl_orl.validation import Strict, checked

_BRACKETED = r"\([^()]*\)|\[[^][]*\]"
_ITEM = re.compile(f"(?:{_BRACKETED}|[^,])+")
"""What lies between commas. A comma in brackets, as in a row's label, divides nothing."""
_PAIR = re.compile(f"((?:{_BRACKETED}|[^=([])+)=(.*)", re.DOTALL)


def _items(value: Any) -> Any:
    """A text such as `none,orl`, as a list."""
    if isinstance(value, str):
        return [item.strip() for item in _ITEM.findall(value) if item.strip()]
    return value if isinstance(value, Collection) else [value]


def _pairs(value: Any) -> Any:
    """Texts such as `orl (memory=100)=Small` or `memory=10,100,algo=iql`, as a dictionary."""
    texts = [value] if isinstance(value, str) else value
    if not isinstance(texts, list) or not all(isinstance(text, str) for text in texts):
        return value
    pairs: dict[str, str] = {}
    for text in texts:
        key = None
        for item in _ITEM.findall(text) or [text]:
            pair = _PAIR.fullmatch(item)
            if key is not None and (pair is None or item[0].isspace()):
                pairs[key] += f",{item}"
            elif pair is None:
                raise ValueError(f"it takes a name, = and a value, not {text!r}")
            elif (key := pair[1].strip()) in pairs:
                raise ValueError(f"{key} is given twice")
            else:
                pairs[key] = pair[2]
    return pairs


def _spans(value: Any) -> Any:
    """Seeds such as `0-4,7` or `[0, 1]`, as the first and the last of each span."""
    text = ",".join(map(str, _items(value))).strip("[]")
    spans = [re.fullmatch(r"(\d{1,19})(?:-(\d{1,19}))?", x) for x in text.replace(",", " ").split()]
    if not spans or not all(spans):
        raise ValueError(f"it takes numbers and ranges such as 0-4,7, not {value!r:.80}")
    return [sorted((int(x[1]), int(x[2] or x[1]))) for x in spans if x]


def _lower_case(value: Any) -> Any:
    return value.lower() if isinstance(value, str) else value


Text = Annotated[str, StringConstraints(strip_whitespace=True, min_length=1, max_length=2000)]
Names = Annotated[list[Text], Field(min_length=1), BeforeValidator(_items)]
Values = Annotated[list[Any], Field(min_length=1), BeforeValidator(_items)]


class TableLayout(Strict):
    """How one kind of table is printed. docs/reports.md explains each option."""

    columns: Names | None = None
    spread: Annotated[Spread, BeforeValidator(_lower_case)] = "ci"
    digits: int | None = Field(None, ge=0, le=10)
    caption: Text | None = None
    label: Text | None = None

    @field_validator("label")
    @classmethod
    def _is_safe_in_latex(cls, label: str | None) -> str | None:
        if label is not None and not re.fullmatch(r"[A-Za-z0-9:._/-]+", label):
            raise ValueError("it may hold only letters, digits and :._/-, as in tab:main")
        return label


class Layout(TableLayout):
    """Which runs a report shows, under which names, and how its tables are printed."""

    baseline: Text | None = None
    seeds: Annotated[list[tuple[int, int]], BeforeValidator(_spans)] | None = None
    where: Annotated[dict[Text, Values], BeforeValidator(_pairs)] = {}
    sequences: Names | None = None
    rows: Names | None = None
    rename: Annotated[dict[Text, Text], BeforeValidator(_pairs)] = {}
    tables: dict[Annotated[str, BeforeValidator(_lower_case)], TableLayout] = {}
    """The tables to show unless one is asked for, each with what it prints differently."""

    def of_table(self, kind: str) -> "Layout":
        own = self.tables.get(kind, TableLayout())
        return self.model_copy(update=own.model_dump(exclude_unset=True))


def read_layout(path: Path | None, options: Mapping[str, Any]) -> Layout:
    """The layout in a JSON file, if there is one. Options that are not None override it.

    Those of `rename` and `where` add to the file's.
    """
    keys, stored = list(Layout.model_fields), Layout()
    if path is not None:
        stored = checked(
            Layout.model_validate,
            read_json(path, "layout"),
            lambda key: f"In {path}, {key or 'the content'}",
            keys,
        )
    given = {key: value for key, value in options.items() if value is not None}
    asked = checked(Layout.model_validate, given, lambda key: f"--{key}", keys)
    changes = {key: getattr(asked, key) for key in given}
    for_each = {key: changes[key] for key in TableLayout.model_fields if key in changes}
    tables = {kind: own.model_copy(update=for_each) for kind, own in stored.tables.items()}
    added = {"rename": stored.rename | asked.rename, "where": stored.where | asked.where}
    return stored.model_copy(update={"tables": tables} | changes | added)


def known_name(kind: str, name: str, known: Collection[str]) -> str:
    """The name as it is spelt among the known ones, which may be in another letter case."""
    alike = [each for each in known if each.casefold() == name.casefold()]
    if name not in alike and len(alike) != 1:
        raise unknown_name(kind, name, known)
    return name if name in alike else alike[0]
