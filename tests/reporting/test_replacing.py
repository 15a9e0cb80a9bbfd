"""A report replaces a report or its plots, all at once, and never another file."""

import os
import shutil
from pathlib import Path

import numpy as np
import pytest
from matplotlib.figure import Figure

from cl_orl.reporting.api import Report
from cl_orl.reporting.formats import FORMATS
from cl_orl.reporting.tables import TABLES
from tests.helpers import posix_only
from tests.reporting.synthetic import STORED, ending_at

RELEASED = Path(__file__).parent / "released"
"""What cl-orl 0.1 made of one synthetic run. Never write these anew."""


@pytest.fixture
def runs(add_seeds):
    for dataset in ("walks", "hops"):
        add_seeds("none", [10, 20], dataset=dataset)
        add_seeds("orl", [50, 60], dataset=dataset)
    add_seeds("orl", [40, 50], order=(1, 0))


@pytest.mark.parametrize(
    "name", ["data.npz", "sequence.json", "task-0.hdf5", "notes.md", "paper.tex", "data.csv", "a"]
)
def test_a_file_that_is_no_report_is_left_alone(add, cli, name):
    add(ending_at(50))
    if name.endswith(".npz"):
        np.savez(name, observations=np.ones(3))
    elif (STORED / name).exists():
        shutil.copy(STORED / name, name)
    else:
        Path(name).write_text("### Results on our robot, real data\n\nThey are good.\n")
    before = Path(name).read_bytes()
    answer = cli("report", "runs", "--out", name, "--plots", "plots")
    assert (answer.status, Path(name).read_bytes()) == (2, before)
    assert f"{name} exists, and is not a report" in answer.err
    assert not Path("plots").exists()


@pytest.mark.parametrize("format", FORMATS)
def test_every_report_can_be_replaced(runs, format):
    report = Report("runs", STORED / "halfway")
    Path("out").touch()
    for table in (None, *TABLES, "summary"):
        report.write("out", format, table=table)
    assert Path("out").read_text("utf-8") == report.render(format, table="summary")


@pytest.mark.parametrize("format", ["markdown", "latex", "table"])
@pytest.mark.parametrize("edited", ["{}\nOur method wins\n", "Our method wins.\n\n{}"])
def test_a_document_that_quotes_a_report_is_left_alone(runs, cli, format, edited):
    Path("paper").write_text(edited.format(Report("runs").render(format)), "utf-8")
    assert "is not a report" in cli("report", "runs", "--out", "paper").err


def test_reports_and_plots_of_the_released_version_are_replaced(add):
    add(ending_at(40))
    folder, report = shutil.copytree(RELEASED, Path("old")), Report("runs")
    for path in folder.glob("report.*"):
        report.write(path)
    for _ in ("released", "current"):
        report.plot(folder)
    for path in RELEASED.iterdir():
        assert (folder / path.name).read_bytes() != path.read_bytes()


@pytest.mark.parametrize("name", ["walks-memory.png", "walks-memory.pdf"])
def test_a_user_s_figure_with_a_plot_s_name_is_left_alone(add, cli, name):
    add(ending_at(50))
    Figure().savefig(name, dpi=150)
    before = Path(name).read_bytes()
    assert "is not a plot of cl-orl's" in cli("report", "runs", "--plots", ".").err
    assert Path(name).read_bytes() == before
    assert list(Path().glob("walks-*")) == [Path(name)]


def test_a_write_that_fails_leaves_the_earlier_report(runs, cli, monkeypatch):
    def fill_the_disk(descriptor):
        raise OSError(28, "No space left on device")

    cli("report", "runs", "--out", "report.md")
    before = Path("report.md").read_bytes()
    monkeypatch.setattr(os, "fsync", fill_the_disk)
    assert "No space left" in cli("report", "runs", "--table=runs", "--out", "report.md").err
    assert Path("report.md").read_bytes() == before
    assert not list(Path().glob(".*"))


def test_a_report_cannot_pose_as_an_unfinished_run_s_result(runs, cli):
    shutil.copytree(STORED / "halfway", "halfway")
    assert "belongs to a run" in cli("report", "runs", "--out", "halfway/result.json").err


@posix_only
def test_a_link_and_a_pipe_are_written_through(runs):
    report = Report("runs")
    Path("link.csv").symlink_to("real.csv")
    report.write("link.csv")
    assert Path("real.csv").read_text("utf-8") == report.render("csv")
    os.mkfifo("pipe")
    reader = os.open("pipe", os.O_RDONLY | os.O_NONBLOCK)
    report.write("pipe", table="iqm")
    assert os.read(reader, 13) == b"Interquartile"
    os.close(reader)
