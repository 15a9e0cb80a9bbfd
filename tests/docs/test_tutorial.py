"""The commands and code of the tutorial and of the page on tuning, as written but far smaller."""

import json
import re
import shlex
from pathlib import Path

import pytest

import cl_orl
from cl_orl.config.options import Options
from cl_orl.data import generation
from cl_orl.envs.cheetah import MacawCheetah
from cl_orl.sweeps.tuning.api import TuneOptions
from cl_orl.testing.small import small_settings
from tests.docs.snippets import blocks
from tests.helpers import ROOT

TUTORIAL, TUNING = ROOT / "docs/tutorial.md", ROOT / "docs/tuning.md"


@pytest.fixture(autouse=True)
def _small(monkeypatch, tmp_path, in_this_process):
    """Two trials on one seed, and runs of four updates a task with episodes of three steps."""
    check, check_tuning, cached = Options.check, TuneOptions.check, generation.cached

    def small_run(**values):
        small = small_settings(values["algo"]) | {"eval_episodes": 1, "eval_points": 1}
        settings = dict(values["set"]) | small | {"capture": False}
        return check(**values | {"steps": 4, "set": settings, "device": "cpu"})

    def small_search(options):
        return check_tuning(options | {"trials": 2, "tuning_seeds": 1})

    monkeypatch.setattr(Options, "check", small_run)
    monkeypatch.setattr(TuneOptions, "check", small_search)
    monkeypatch.setattr("cl_orl.sweeps.tuning.api._FINAL_SEEDS", "0")
    monkeypatch.setattr(generation, "cached", lambda task, kind, _: cached(task, kind, 60))
    monkeypatch.setattr("cl_orl.reporting.plots.OF_A_SEQUENCE", {})  # The page names none of these.
    monkeypatch.setattr(MacawCheetah, "horizon", 3)
    monkeypatch.setenv("CL_ORL_CACHE", str(tmp_path / "cache"))


def commands(page):
    text = "".join(blocks(page, "console")).replace("\\\n", "")
    return [shlex.split(line)[1:] for line in text.replace("--seeds 0-2", "--seeds 0").splitlines()]


def test_three_commands_take_a_plug_in_to_a_table_and_figures(cli):
    (strategy,) = blocks(TUTORIAL, "python")
    assert strategy == (ROOT / "examples/jitter.py").read_text()
    Path("jitter.py").write_text(strategy)
    assert [words[0] for words in commands(TUTORIAL)] == ["tune", "sweep", "report"]
    for words in commands(TUTORIAL):
        outcome = cli(*words)
        assert not outcome.status, outcome.err

    searches = json.loads(Path("results/tuning/trials.json").read_text())["methods"]
    assert [len(search["trials"]) for search in searches] == [2, 2, 2]
    assert len(cl_orl.report("results", table="runs")) == 3 * 2 * 3  # methods, sequences, orders

    def rows(latex):
        """Each row's name, without marks such as that for too little learning, and its cells."""
        return [(x.split()[0], x.count(" & ")) for x in latex.splitlines() if " & " in x]

    (shown,) = blocks(TUTORIAL, "latex")
    assert rows(Path("table.tex").read_text()) == rows(shown) != []
    figures = re.findall(r"`(figures/\S+\.pdf)`", TUTORIAL.read_text(encoding="utf-8"))
    assert figures
    assert [name for name in figures if not Path(name).is_file()] == []


@pytest.mark.exhaustive
def test_the_page_on_tuning_works(cli):
    for words in commands(TUNING):
        outcome = cli(*words)
        assert not outcome.status, outcome.err
    assert set(cl_orl.report("results", table="runs")["seed"]) == {0}
    names = {"__name__": "__main__"}
    exec("\n".join(blocks(TUNING, "python")), names)
    assert len(names["tuning"].trials) == 2
