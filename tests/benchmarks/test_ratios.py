"""How the speed benchmarks get from their timings to a ratio and an exit status."""

import json
from importlib import import_module

import pytest


@pytest.mark.parametrize(
    ("target", "fails"),
    [({"least": 1.6}, True), ({"least": 1.5}, False), ({"most": 1.25}, True), ({"most": 2}, False)],
)
def test_a_miss_fails_the_benchmark_and_keeps_its_figures(tmp_path, target, fails):
    outcome, file = import_module("outcome"), tmp_path / "figures.json"
    rows = {"a": outcome.judged("a", {"ratio": 1.5}, **target)}
    if fails:
        with pytest.raises(SystemExit, match="Missed: a"):
            outcome.conclude(rows, file, outcome.missed(rows))
    else:
        outcome.conclude(rows, file, outcome.missed(rows))
    assert json.loads(file.read_bytes())["a"]["missed"] is fails


def test_scaling_a_peers_runs_counts_its_start_up_and_warm_up_once():
    scaled, runs = import_module("table").scaled, [{"seconds": 12.0}, {"seconds": 10.0}]
    assert scaled(25.0, runs, share=2) == 25.0
    assert scaled(25.0, runs, share=8) == 85.0


def test_one_slow_run_among_those_at_once_is_a_miss():
    def timed(*seconds):
        return [{"whole": 10 + training, "training": training} for training in seconds]

    seconds = {"alone": timed(2, 2, 9), "old": timed(4, 4, 4), "at once": timed(3, 3, 3, 6)}
    rows = import_module("sharing").ratios("bc", seconds, "old")
    assert import_module("outcome").missed(rows) == ["bc, training, at once / alone"]
    assert rows["bc, training, alone / old"]["ratio"] == 0.5
