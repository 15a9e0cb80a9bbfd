import json
import subprocess
import sys
from pathlib import Path

import pytest

import cl_orl
from cl_orl.reporting.api import Report
from tests.reporting.synthetic import STORED, ending_at


def test_a_report_needs_no_torch_and_keeps_notices_off_standard_output():
    command = [
        sys.executable,
        "-X",
        "importtime",
        "-m",
        "cl_orl",
        "report",
        STORED,
        "--format=json",
    ]
    done = subprocess.run(command, capture_output=True, text=True, check=True)
    imported = {line.rpartition("|")[2].strip() for line in done.stderr.splitlines()}
    assert "numpy" in imported
    assert not imported & {"torch", "d3rlpy", "pandas", "matplotlib"}
    [problem] = json.loads(done.stdout)["left_out"]
    assert f"Left out: {problem}" in done.stderr


@pytest.mark.parametrize(
    ("name", "options", "format"),
    [("a/b.TEX", [], "latex"), ("b.tex", ["--format=csv"], "csv"), ("b", [], "table")],
)
def test_a_file_has_the_format_that_is_asked_for_or_else_its_suffixs(
    add, cli, name, options, format
):
    add(ending_at(50))
    assert cli("report", "runs", "--out", name, *options).out == ""
    expected = Report("runs").render(format)
    assert (
        Path(name).read_text("utf-8") == cli("report", "runs", "--format", format).out == expected
    )


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["nowhere"], "There is no folder or file nowhere"),
        ([STORED / "halfway"], "halfway is unfinished"),
        ([STORED / "sequence.json"], "Found no finished run"),
        (["runs", "--format=latx"], "Did you mean 'latex'?"),
        (["runs", "--table=task"], "Did you mean 'tasks'?"),
        (["runs", "--table=iqm"], "no iqm table"),
        (["runs", "--baseline=olr"], "Unknown baseline 'olr'"),
        (["runs", "--out=runs"], "Use another --out"),
        (["runs", "--out=runs/000/result.json"], "belongs to a run"),
        (["runs", "--plots=runs/000/result.json"], "Use another --plots"),
    ],
)
def test_mistakes_are_explained(add, cli, arguments, message):
    add(ending_at(50))
    answer = cli("report", *arguments)
    assert (answer.status, answer.out) == (2, "")
    assert message in answer.err


@pytest.mark.parametrize(
    ("paths", "options", "message"),
    [([], {}, "one path"), ([["runs"]], {}, "one path"), (["runs"], {"format": "csv"}, "render")],
)
def test_mistakes_in_python_are_explained(paths, options, message):
    with pytest.raises(cl_orl.UsageError, match=message):
        cl_orl.report(*paths, **options)
