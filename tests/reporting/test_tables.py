"""The numbers in each table."""

import numpy as np
import pytest
from scipy import stats

import cl_orl
from cl_orl.reporting.api import Report
from tests.reporting.synthetic import ending_at

TRANSFERS = ["backward_transfer", "forward_transfer", "zero_shot_transfer"]


def interval(row, name):
    return row[f"{name}_low"], row[f"{name}_high"]


def rows(table=None, **options):
    return cl_orl.report("runs", table=table, **options).set_index("label")


def test_two_tasks_worked_by_hand(add):
    add([[1, 2], [80, 10], [50, 90]], cost={"memory_bytes": 2500, "train_seconds": 7})
    row = rows().loc["orl"]
    names = ["performance", "forgetting", "backward_transfer", "zero_shot_transfer"]
    assert row[[*names, "memory_bytes", "train_seconds"]].tolist() == [70, 30, -30, 8, 2500, 7]
    stages = ["task", "untrained", "just_learned", "final", "final_return"]
    assert rows("tasks")[stages].values.tolist() == [
        ["walks:0", 1, 80, 50, 500],
        ["walks:1", 2, 90, 90, 900],
    ]
    assert rows("runs")["scores"].tolist() == [[[1, 2], [80, 10], [50, 90]]]
    printed = Report("runs").render().splitlines()[3].split()
    assert printed == ["orl", "70.0", "30.0", "2.5", "7.0"]


def test_one_task_has_no_forgetting_and_no_transfer(add):
    add([[0], [50]], "independent")
    add([[0], [70]])
    frame = rows()
    assert frame["performance"].tolist() == [70, 50]
    assert frame[["forgetting", "max_forgetting", *TRANSFERS]].isna().all(axis=None)


def test_means_have_students_interval(add_seeds):
    add_seeds("orl", [40, 50, 66])
    expected = stats.ttest_1samp([40, 50, 66], 0).confidence_interval()
    assert interval(rows().loc["orl"], "performance") == pytest.approx(expected)
    assert "52.0 ± 32.6" in Report("runs").render(table="summary")


def test_forward_transfer_takes_the_reference_with_the_same_conditions(add):
    for seed, reached in enumerate([40, 80]):
        add([[0, 0], [reached, 0], [reached, reached]], "independent", seed, points=2)
    for other in ({"config": {"algo.alpha": 9}}, {"config": {"steps": 9}}, {"data": "other"}):
        add(ending_at(5), "independent", **other)
    own = {"memory": 7, "select": "mine.py:Far", "select.k": 1, "replay.ewc.alpha": 2}
    own |= {"replay_critic": False}
    plugins = {"plugins": {"replay": "a" * 64, "select": "b" * 64}}
    scores = [[0, 0], [60, 20], [30, 100]]
    add(scores, "orl+ewc", config=own, provenance=plugins, points=2)
    add(scores, "bc", config={"eval_points": 9})
    transfer = rows().set_index("replay")["forward_transfer"]
    # The areas are 0.45 and 0.8, and the reference's 0.45 and 0.45.
    assert transfer["orl+ewc"] == pytest.approx((0 + 0.35 / 0.55) / 2)
    assert np.isnan(transfer["bc"])


@pytest.mark.parametrize(("first", "is_paired"), [(0, True), (5, False)])
def test_forward_transfer_is_paired_only_on_the_same_seeds(add_seeds, first, is_paired):
    add_seeds("independent", [20, 50, 80])
    add_seeds("orl", [30, 60, 90], first)
    row = rows().loc["orl"]
    assert row["forward_transfer"] == pytest.approx(0.1)
    assert (interval(row, "forward_transfer") == pytest.approx((0.1, 0.1))) is is_paired


def test_raw_returns_say_so_and_have_no_forward_transfer(add):
    add(ending_at(50), "independent", references=None)
    frame = rows()
    assert frame["forward_transfer"].isna().all()
    assert "raw returns" in frame.attrs["notes"][0]


def test_differences_pair_the_seeds_that_both_have(add_seeds):
    add_seeds("none", [99, 10, 50, 30])
    add_seeds("orl", [12, 53, 34, 0], first=1)
    add_seeds("bc", [70], first=9)
    frame = rows("differences")
    expected = stats.ttest_rel([12, 53, 34], [10, 50, 30]).confidence_interval()
    assert frame.loc["orl", ["seeds", "performance", "forgetting"]].tolist() == [[1, 2, 3], 3, -3]
    assert interval(frame.loc["orl"], "performance") == pytest.approx(expected)
    assert frame.loc["bc", "n_seeds"] == 0
    assert np.isnan(frame.loc["bc", "performance"])


@pytest.mark.parametrize(
    ("replays", "baseline", "pairs"),
    [
        (["orl", "none"], None, {"a / orl": "a / none", "b / orl": "b / none"}),
        (["orl", "none"], "orl", {"a / none": "a / orl", "b / none": "b / orl"}),
        (["orl", "none"], "b", {"a / none": "b / none", "a / orl": "b / orl"}),
        (["orl"], "b / orl", {"a / orl": "b / orl"}),
        (["orl"], None, {"b / orl": "a / orl"}),
        (["none"], None, {"b / none": "a / none"}),
    ],
)
def test_each_row_meets_its_nearest_baseline(add, replays, baseline, pairs):
    for algo in "ba":
        for replay in replays:
            add(ending_at(50), replay, config={"algo": algo})
    assert rows("differences", baseline=baseline)["baseline"].to_dict() == pairs


@pytest.mark.parametrize("scores", [[[0, 0], [1, 0], [1, 1]], [[0, 0], [60, 0], [60, 1]]])
def test_a_strategy_that_never_learned_is_not_best_at_not_forgetting(add, scores):
    add(scores, "frozen")
    add(ending_at(55), "orl")
    add(ending_at(35), "none")
    assert rows()["learned_little"].to_dict() == {"orl": False, "none": False, "frozen": True}
    lines = Report("runs").render("markdown", table="summary").splitlines()
    forgetting = {line.split("|")[1].strip(): line.split("|")[3].strip() for line in lines[4:7]}
    assert forgetting == {"orl": "**5.0**", "none": "25.0", "frozen †": "0.0"}


def test_across_sequences_worked_by_hand(add_seeds):
    add_seeds("orl", [10, 30], dataset="a")
    add_seeds("orl", [50, 100], dataset="b")
    add_seeds("none", [10, 20], dataset="a")
    add_seeds("none", [0, 40], dataset="b")
    assert rows("iqm")["iqm"].to_dict() == {"orl": 40, "none": 15}
    assert rows("improvement")["probability"].to_dict() == {"orl": (2.5 / 4 + 1) / 2}
    assert rows("improvement", baseline="orl")["probability"].to_dict() == {"none": 1.5 / 8}


def test_methods_are_aggregated_only_over_the_same_sequences(add_seeds):
    for dataset, performance in {"a": 10, "b": 20, "c": 90}.items():
        add_seeds("none", [performance], dataset=dataset)
    for dataset in "ab":
        add_seeds("orl", [30], dataset=dataset)
    assert cl_orl.report("runs", table="iqm")[["sequences", "label", "iqm"]].values.tolist() == [
        [["a", "b", "c"], "none", 40],
        [["a", "b"], "none", 15],
        [["a", "b"], "orl", 30],
    ]


def test_origins_versions_and_raw_returns_are_not_aggregated_together(add_seeds):
    for dataset in "ab":
        add_seeds("orl", [10], dataset=dataset)
        add_seeds("orl", [70], dataset=dataset.upper(), origin="official")
        add_seeds("orl", [99], dataset="twice", data=dataset)
    add_seeds("orl", [5000], dataset="raw", references=None)
    found = Report("runs")
    assert found.frame("iqm").set_index("origin")["iqm"].to_dict() == {
        "generated": 10,
        "official": 70,
    }
    assert [problem[:3] for problem in found.left_out] == ["raw", "twi", "twi"]
