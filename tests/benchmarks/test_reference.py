"""The leaderboard's stored scores, the runs behind them, and the pages that quote them."""

import json
from dataclasses import replace

import pytest

import cl_orl
from cl_orl.code.revisions import revision
from cl_orl.config.options import Options
from cl_orl.config.run_config import resolve
from cl_orl.leaderboards.scores import Score, stored_scores
from cl_orl.leaderboards.tracks import REFERENCES, TRACKS, TRIALS
from cl_orl.tasks.plan import make_plan
from tests.helpers import ROOT

REFERENCE = ROOT / "results" / "reference"


def test_every_stored_score_is_that_of_a_committed_run_of_today_s_code_and_defaults():
    def of_run(score):
        return replace(score, track="", sequence="", settings="")

    files = {Score.of(file, "", "", {}): file for file in REFERENCE.glob("runs/*/result.json")}
    assert set(map(of_run, stored_scores())) <= files.keys()
    for score in (x for x in stored_scores() if x.seed == 0):
        config = json.loads(files[of_run(score)].read_bytes())["config"]
        track = TRACKS[score.track]
        event, fixed = track.events[score.sequence], track.options()
        fixed["set"] |= dict(pair.split("=") for pair in score.settings.split())
        fixed |= {"memory": None, "memory_total": None, **track.rows}
        fixed |= {"memory": event.memory} if event.memory else {}
        unset = dict.fromkeys(("select", "threads", "out"))
        named = {"replay": score.method, "seed": 0, "device": "cpu", "preset": "quick"}
        today = resolve(
            Options.check(**unset, **named, **fixed), make_plan(event.dataset, event.tasks)
        )
        assert json.loads(json.dumps(today.config)).items() <= config.items()
        assert revision(config) == score.revision


@pytest.mark.parametrize("track", TRACKS)
def test_every_baseline_had_the_same_trials_and_keeps_to_the_budgets(track):
    tuning = json.loads((REFERENCE / "tuning" / track / "trials.json").read_bytes())
    strategies = set(TRACKS[track].baselines) - set(REFERENCES)
    assert [len(method["trials"]) for method in tuning["methods"]] == [TRIALS] * len(strategies)
    assert set(cl_orl.leaderboard(track).ranked) == strategies


def test_the_pages_have_the_stored_scores():
    from reference_pages import PAGES, filled

    boards = {track: cl_orl.leaderboard(track) for track in TRACKS}
    for text in (page.read_text(encoding="utf-8") for page in PAGES):
        assert filled(text, boards) == text
        assert filled(misquoted := text.replace(" mixture ", " mine "), boards) != misquoted
