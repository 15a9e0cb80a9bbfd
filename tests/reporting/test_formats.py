import csv
import io
import json
import os
import re
import shutil
import subprocess
from html.parser import HTMLParser
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from markdown_it import MarkdownIt

from cl_orl.reporting.api import Report
from cl_orl.reporting.formats import FORMATS
from cl_orl.reporting.tables import TABLES
from cl_orl.reporting.tables.table import Column, Document, Table
from cl_orl.reporting.text import printable, ranges

AWKWARD = r'[x]_$a^2$ & 5% <b>#~\|---"é`* \input{x}'
MARKUP = [*r"\`*_[]()<>|&$~#!{}%^=+-@;,'" + '"\n\t\x1b aé', "<i>", "&lt;", "**", "__", "~~"]
NAMES = st.lists(st.sampled_from(MARKUP), min_size=1, max_size=12).map("".join)


@pytest.fixture
def study(add_seeds):
    for dataset, order in (("a", None), ("b", None), ("b", (1, 0))):
        add_seeds("none", [10, 20, 31], first=3, dataset=dataset, order=order)
        add_seeds(AWKWARD, [50, 60, 61], first=3, dataset=dataset, order=order)
    Path("runs/stopped").mkdir()
    Path("runs/stopped/run.json").write_text("{}")
    return Report("runs")


class Page(HTMLParser):
    def __init__(self, text):
        super().__init__()
        self.tags, self.texts = [], []
        self.feed(text)

    def handle_starttag(self, tag, attrs):
        self.tags.append(tag)

    def handle_data(self, data):
        self.texts.append(data.strip())


def written(format, name):
    """A table that has this name wherever a user's name can be."""
    table = Table(name, [Column(name, [name])], [f"Of {name}"], [], [{"label": name}])
    return FORMATS[format].write(Document({"summary": [table]}, [f"At {name}"]))


@pytest.mark.parametrize("format", FORMATS)
@pytest.mark.parametrize("table", TABLES)
def test_every_table_states_its_seeds_origin_and_definitions(study, format, table):
    text = " ".join(study.render(format, table=table).split())
    is_of_means = table not in ("runs", "curves")
    assert re.search(r"3-5|\[3, 4, 5\]" if is_of_means else r'Seed|"seed"', text)
    assert "generated data" in text
    assert "MuJoCo 3." in text
    assert re.search(r"\(higher is better\): \w", text)
    assert format == "csv" or "stopped is unfinished" in text


@pytest.mark.parametrize("table", [kind for kind in TABLES if kind != "curves"])
def test_csv_and_json_hold_the_frames_numbers(study, table):
    frame = study.frame(table).select_dtypes(float)
    from_csv = pd.read_csv(io.StringIO(study.render("csv", table=table)))
    tables = json.loads(study.render("json"), parse_constant=pytest.fail)[table]
    from_json = pd.DataFrame([row for each in tables for row in each["rows"]])
    assert not frame.empty
    for other in (from_csv, from_json):
        pd.testing.assert_frame_equal(other[frame.columns].astype(float), frame, rtol=1e-12)


@given(NAMES)
def test_names_stay_text_in_html_and_markdown(name):
    to_html = MarkdownIt().enable(["table", "strikethrough"]).render
    for format, convert in {"html": str, "markdown": to_html}.items():
        page, harmless = (Page(convert(written(format, each))) for each in (name, "harmless"))
        assert page.tags == harmless.tags
        assert not name.strip() or page.texts.count(printable(name).strip()) >= 3


@given(NAMES)
def test_names_are_no_formulas_in_csv_and_no_commands_in_a_terminal(name):
    _, (cell, _) = csv.reader(io.StringIO(written("csv", name)))
    assert cell in (printable(name), f"'{printable(name)}")
    assert not cell.lstrip().startswith(tuple("=+-@"))
    assert written("table", name).replace("\n", "").isprintable()
    assert written("table", name).count("\n") == written("table", "harmless").count("\n")


@given(NAMES)
def test_names_hold_no_latex_commands(name):
    safe = r"\\[#$%&_{}]|\\text[a-z]+\{\}|\\texttt\{\\char34\}|\{[][*]?\}"
    [cell] = re.findall(r"\\midrule\n(.*) \\\\\n", written("latex", name))
    assert not re.search(r"[][\\#$%&_{}^~<>|*`]|--", re.sub(safe, " ", cell))


@pytest.mark.skipif(not shutil.which("pdflatex"), reason="pdflatex is not installed")
def test_latex_fits_a_paper_with_two_columns(study, add):
    study.write("tables.tex")
    for tasks in (12, 60):
        add(np.full((tasks + 1, tasks), 50.0).tolist(), dataset=f"a_long_name_{tasks}")
    Report("runs").write("large.tex", table="tasks")
    Report("runs", columns="performance,forgetting,p_value").write("main.tex", table="benchmarks")
    source = r"\documentclass[twocolumn]{article}\usepackage{booktabs,graphicx}\begin{document}"
    Path("paper.tex").write_text(source + r"\input{tables}\input{large}\input{main}\end{document}")
    command = ["pdflatex", "-interaction=nonstopmode", "-halt-on-error", "-draftmode", "paper.tex"]
    log = subprocess.run(command, capture_output=True, text=True, errors="replace")
    assert log.returncode == 0, log.stdout
    assert not re.search("Overfull|too large", log.stdout), log.stdout


@pytest.mark.parametrize(
    ("tasks", "floats", "grids"), [(2, ["table"], 1), (12, ["table*"], 3), (60, ["table"] * 2, 2)]
)
def test_latex_splits_a_large_table_and_loses_no_number(add, tasks, floats, grids):
    finals = 1000 + np.arange(tasks)
    add(np.tile(finals, (tasks + 1, 1)).tolist(), dataset="a_rather_long_name")
    text = Report("runs").render("latex", table="tasks")
    assert re.findall(r"\\begin\{(table\*?)\}", text) == floats
    assert text.count(r"\begin{tabular}") == grids
    assert re.findall(r"& (\d+)\.0", text) == list(map(str, finals))


def test_a_narrow_terminal_splits_tables_and_loses_no_number(add_seeds, monkeypatch):
    add_seeds("orl", [10, 20, 31])
    wide = Report("runs").render()
    monkeypatch.setattr("sys.stdout.isatty", lambda: True)
    monkeypatch.setattr(shutil, "get_terminal_size", lambda: os.terminal_size((60, 24)))
    narrow = Report("runs").render()
    assert max(map(len, narrow.splitlines())) <= 60 < max(map(len, wide.splitlines()))
    assert re.findall(r"\S+ ± [\d.]+", narrow) == re.findall(r"\S+ ± [\d.]+", wide) != []


def test_seeds_are_given_as_ranges():
    assert ranges([0, 1, 2, 4, 7, 8, 10, 11, 12, 13]) == "0-2, 4, 7, 8, 10-13"
