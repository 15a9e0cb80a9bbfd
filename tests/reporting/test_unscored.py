"""Reports on runs with `eval_tasks=seen`, alone and beside runs that scored every task."""

import json
from pathlib import Path

import numpy as np
import pytest

import cl_orl
from cl_orl.reporting.api import Report
from cl_orl.reporting.formats import FORMATS
from tests.reporting.drawing import drawn, numbers
from tests.reporting.synthetic import ending_at

SCORES = [[1, 2], [80, 10], [50, 90]]


@pytest.fixture
def add_seen(add):
    """As `add`, without the scores of tasks that are not yet learned."""

    def write(*arguments, **options):
        path = add(*arguments, config={"eval_tasks": "seen"}, **options) / "result.json"
        content = json.loads(path.read_bytes())
        rows = [*enumerate(content["scores"]), *enumerate(content["returns"])]
        for point in content["curves"]:
            seen = 0 if point["task"] is None else point["task"] + 1
            rows += [(seen, point["scores"]), (seen, point["returns"])]
        for seen, row in rows:
            row[seen:] = [None] * len(row[seen:])
        path.write_text(json.dumps(content))

    return write


def test_only_zero_shot_transfer_is_lost(add, add_seen):
    for write, dataset in ((add, "all"), (add_seen, "seen")):
        write(SCORES, dataset=dataset, points=4)
        write(ending_at(60), "independent", dataset=dataset, points=4)
    frame = cl_orl.report("runs").set_index(["dataset", "label"])
    every, seen = frame.loc["all", "orl"], frame.loc["seen", "orl"]
    names = ["performance", "forgetting", "max_forgetting", "backward_transfer", "forward_transfer"]
    assert seen[names].notna().all()
    assert seen[names].tolist() == every[names].tolist()
    assert (every["zero_shot_transfer"], np.isnan(seen["zero_shot_transfer"])) == (8, True)
    # A method is the same on a short sequence and on a long one.
    assert sorted(cl_orl.report("runs", table="iqm")["label"]) == ["independent", "orl"]


def test_seeds_pool_whatever_they_scored_and_the_fuller_copy_counts(add, add_seen):
    add_seen(SCORES)
    add(SCORES)
    add_seen(SCORES, seed=1)
    report = Report("runs")
    assert report.left_out == []
    assert report.frame()["seeds"].tolist() == [[0, 1]]
    assert report.frame()["zero_shot_transfer"].isna().all()
    assert report.frame("runs")["zero_shot_transfer"].tolist()[0] == 8


def test_a_strategy_that_never_learned_is_still_marked(add_seen):
    add_seen(SCORES)
    add_seen([[0, 0], [3, 0], [3, 3]], "ewc")
    marked = cl_orl.report("runs").set_index("label")["learned_little"]
    assert marked.to_dict() == {"orl": False, "ewc": True}


def test_raw_returns_without_a_starting_point_mark_no_row(add_seen):
    add_seen(SCORES, references=None)
    assert not cl_orl.report("runs")["learned_little"].any()


@pytest.mark.parametrize("format", FORMATS)
def test_no_format_prints_a_nan(add_seen, format):
    for seed in range(2):
        add_seen(SCORES, seed=seed)
        add_seen(ending_at(9), "none", seed)
    for table in ("summary", "tasks", "runs", "differences"):
        assert "nan" not in Report(Path("runs")).render(format, table=table).lower()


def test_plots_leave_out_what_was_not_scored(add, add_seen):
    add(SCORES, points=2)
    add_seen(SCORES, seed=1, points=2)
    assert numbers(drawn("matrix").axes[0]) == {(1, 1): 80, (1, 2): 50, (2, 2): 90}
    first, second = (panel.lines[-1].get_xydata().tolist() for panel in drawn("curves").axes)
    assert first == [[0.5, 40.5], [1, 80], [1.5, 65], [2, 50]]
    assert second == [[1.5, 50], [2, 90]]
