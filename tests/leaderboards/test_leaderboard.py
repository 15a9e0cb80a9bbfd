"""Entering a strategy, on a track that is small enough to test."""

import json
from pathlib import Path

import pytest

import cl_orl
from cl_orl.leaderboards import entries, scores
from cl_orl.leaderboards.entries import Entry
from cl_orl.leaderboards.tracks import TRACKS, Event, Track
from cl_orl.tasks.plan import make_plan
from tests.helpers import ROOT, small_settings, write_sequence

pytestmark = pytest.mark.horizon(12)
WORK = {"device": "cpu", "threads": 1, "workers": None, "scheduler": None}
WORK |= {"retries": 0, "progress": False}


@pytest.fixture
def track(monkeypatch, in_this_process, tiny, tmp_path):
    """The track `tiny`, with stored scores of two baselines."""
    tuning = (str(write_sequence(tmp_path / "other.json", 1, 0)),)
    settings = small_settings("bc") | {"capture": False}
    events = {"cheetah": Event(str(tiny), memory=5, seeds=2)}
    own = Track("2 kB", events, tuning, ("bc", "none"), {"memory": 4}, 10, settings, 2000)
    monkeypatch.setitem(TRACKS, "tiny", own)
    monkeypatch.setattr(entries, "TRIALS", 2)
    monkeypatch.setattr(scores, "BASELINES", tmp_path / "baselines.csv")
    cells = [("cheetah", 0), ("cheetah", 1)]
    made = entries.scored("tiny", [Entry("bc"), Entry("none")], cells, Path("baselines"), WORK)
    scores.store_scores(made)
    return made


def configs(folder):
    return [json.loads(x.read_bytes())["config"] for x in Path(folder).glob("*/result.json")]


def test_one_command_tunes_a_plug_in_runs_it_alone_and_prints_its_place(track, cli):
    outcome = cli("leaderboard", "tiny", "--replay", f"{ROOT}/examples/hardest.py:Hardest")
    assert not outcome.status, outcome.err
    assert "hardest.py:Hardest takes place" in outcome.out
    runs, tuning = configs("results/leaderboard/runs"), Path("results/leaderboard/tuning/tiny")
    (search,) = json.loads((tuning / "trials.json").read_bytes())["methods"]
    chosen = search["trials"][search["best"]]["settings"]["replay_alpha"]
    assert sorted((x["replay"], x["seed"], x["memory"], x["replay_alpha"]) for x in runs) == [
        ("hardest.py:Hardest", seed, 5, chosen) for seed in (0, 1)
    ]
    assert len(search["trials"]) == 2
    assert {x["tasks"][0] for x in configs(tuning / "trials")} == {"cheetah_dir:1"}


def test_a_baseline_s_own_settings_give_its_scores_and_more_rows_cost_it_its_place(track):
    assert scores.stored_scores() == track
    standings = cl_orl.leaderboard("tiny", "bc", tune=False, progress=False)
    assert standings.mean("bc (yours)", less="bc").interval() == (0, 0, 0)
    assert standings.mean("bc", less="none").value != 0
    greedy = cl_orl.leaderboard("tiny", "bc", memory=10, seeds="1", tune=False, progress=False)
    assert (greedy.place, greedy.seeds) == (None, {"cheetah": [1]})


def test_a_strategy_with_nothing_to_tune_and_a_stack_can_enter(track):
    options = {"seeds": [0], "progress": False}
    assert cl_orl.leaderboard("tiny", "agem", **options).place
    settings = {"replay.orl.alpha": 0.5, "replay.l2.alpha": 2}
    assert cl_orl.leaderboard("tiny", "orl+l2", set=settings, **options).entry == "orl+l2"


class Hoarder(cl_orl.Strategy):
    sees_earlier_tasks = True


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (["standart"], "standard"),
        (["--replay", "orl"], "Name the track"),
        (["standard", "--memory", "5"], "go with --replay"),
        (["standard", "--replay", "orl", "--memory", "5"], "fixes the memory"),
        (["standard", "--replay", "orl", "--set", "replay_batch=640"], "fixes replay_batch"),
        (["standard", "--replay", "orl", "--set", "algo.learning_rate=1"], "fixes algo"),
        (["standard", "--replay", "orl", "--seeds", "7"], "no seed 7"),
        (["standard", "--replay", "independent"], "is a reference"),
        (["standard", "--replay", f"{__file__}:Hoarder"], "sees the earlier tasks"),
    ],
)
def test_a_mistake_is_refused_before_any_training(cli, arguments, words):
    outcome = cli("leaderboard", *arguments)
    assert outcome.status == 2
    assert words in outcome.err
    assert not Path("results").exists()


@pytest.mark.parametrize("name", TRACKS)
def test_no_track_tunes_on_a_task_that_it_reports(name):
    def tasks(event):
        return {str(entry.task) for entry in make_plan(event.dataset, event.tasks).entries}

    tuned = set().union(*(tasks(Event(dataset)) for dataset in TRACKS[name].tuning))
    assert len(tuned) >= 5
    assert not any(tuned & tasks(event) for event in TRACKS[name].events.values())
