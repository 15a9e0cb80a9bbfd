"""The options that shape a table, and the defaults that make one fit to print."""

import json
import re
from pathlib import Path

import numpy as np
import pytest
from scipy import stats

import cl_orl
from cl_orl.reporting.api import Report
from cl_orl.reporting.formats import FORMATS
from cl_orl.reporting.tables import TABLES
from tests.reporting.synthetic import ending_at

PLUGIN = {"plugins": {"replay": "ab" * 32}}


@pytest.fixture
def runs(add_seeds):
    for dataset, gain in (("hops", 0), ("walks", 5)):
        add_seeds("none", [10, 20, 30], dataset=dataset)
        add_seeds("orl", np.add([40, 51, 62], gain), dataset=dataset)
        add_seeds("orl", [30, 40, 53], dataset=dataset, config={"memory": 2})


def grid(table="summary", **options):
    """The cells of the first table, as Markdown has them."""
    lines = Report("runs", **options).render("markdown", table=table).split("\n\n")[1].splitlines()
    return [[cell.strip() for cell in line.split("|")[1:-1]] for line in [lines[0], *lines[2:]]]


def labels(table=None, **options):
    return list(dict.fromkeys(cl_orl.report("runs", table=table, **options)["label"]))


def test_benchmarks_are_methods_by_sequences(runs, add_seeds):
    add_seeds("ewc", [25, 25, 25], dataset="walks", config={"memory": None})
    assert grid("benchmarks", spread="std", digits=0, sequences="walks,hops") == [
        ["Strategy", "walks", "hops"],
        ["none", "20 ± 10", "20 ± 10"],
        ["ewc", "25 ± 0", "n/a"],
        ["orl (memory=2)", "41 ± 12", "41 ± 12"],
        ["orl (memory=10)", "**56 ± 11**", "**51 ± 11**"],
    ]


def test_a_tuned_method_is_one_row_with_its_plain_name(add_seeds):
    for alpha, dataset in enumerate(("hops", "walks"), 2):
        add_seeds("none", [10], dataset=dataset)
        add_seeds("orl", [20], dataset=dataset, config={"algo.alpha": alpha, "replay_alpha": alpha})
        own = {"algo.alpha": 7, "replay.reach": alpha}
        add_seeds("mine.py:Anchor", [30], dataset=dataset, config=own, provenance=PLUGIN)
    for table in ("benchmarks", "summary", "iqm"):
        assert labels(table) == ["none", "orl", "Anchor"]
    assert grid("benchmarks")[2] == ["orl", "20.0", "20.0"]
    text = Report("runs").render("latex", table="benchmarks")
    assert re.search(r"(?m)^% Tasks of walks.* orl has replay_alpha=3, algo.alpha=3\.", text)
    assert re.search(r"\\caption.*Hyperparameters differ", text)


def test_tuning_each_memory_size_leaves_only_the_size_in_the_label(add_seeds):
    for alpha, (dataset, memory) in enumerate([("a", 5), ("a", 9), ("b", 5), ("b", 9)]):
        add_seeds("orl", [20], dataset=dataset, config={"memory": memory, "replay_alpha": alpha})
    assert labels("benchmarks") == ["orl (memory=5)", "orl (memory=9)"]


def test_a_plain_name_is_not_used_where_it_would_be_ambiguous(add_seeds):
    for dataset, alpha in (("a", 10), ("a", 2), ("b", 2)):
        add_seeds("orl", [50 + alpha], dataset=dataset, config={"replay_alpha": alpha})
    assert grid("benchmarks")[1:] == [
        ["orl (replay_alpha=2)", "52.0", "52.0"],
        ["orl (replay_alpha=10)", "**60.0**", "n/a"],
    ]


def test_unequal_budgets_stay_in_the_labels(add_seeds):
    for dataset, steps in (("a", 5), ("b", 15)):
        add_seeds("none", [10], dataset=dataset, config={"steps": steps})
        add_seeds("orl", [20], dataset=dataset)
    assert labels("benchmarks") == ["none (steps=5 or 15)", "orl (steps=200)"]


def test_the_references_of_tuned_learners_are_rows_only_if_asked_for(add_seeds):
    for replay, alpha in (("none", 2), ("orl", 3)):
        add_seeds(replay, [50], config={"algo.alpha": alpha})
        add_seeds("independent", [40], config={"algo.alpha": alpha})
    frame = cl_orl.report("runs")
    assert frame["label"].tolist() == ["none", "orl"]
    assert frame["forward_transfer"].notna().all()
    assert "--rows can show them" in frame.attrs["left_out"][0]
    assert len(labels(rows="independent")) == 2
    add_seeds("independent", [40], config={"algo.alpha": 4})
    assert len(labels()) == 5


def test_a_plug_in_is_named_by_its_class_unless_another_has_that_name(add):
    for replay in ("a.py:Mine", "b.py:Mine", "orl+a.py:Hold", "a.py:orl", "orl"):
        add(ending_at(50), replay, config={"algo": "net.py:Net"})
    assert set(labels()) == {"a.py:Mine", "b.py:Mine", "orl+Hold", "a.py:orl", "orl"}
    assert labels(rows="Net", where={"replay": "orl+Hold"}) == ["orl+Hold"]


@pytest.mark.parametrize(
    ("rows", "expected"),
    [
        (None, ["none", "ewc", "orl", "Anchor", "independent", "joint"]),
        ("joint, anchor,ORL", ["joint", "Anchor", "orl"]),
    ],
)
def test_every_table_has_its_rows_in_one_order(add_seeds, rows, expected):
    stream = np.random.default_rng(0)
    for replay in ("joint", "a.py:Anchor", "independent", "orl", "none", "ewc"):
        for dataset, order in (("a", None), ("a", (1, 0)), ("b", None)):
            own = PLUGIN if ":" in replay else ()
            add_seeds(replay, [stream.uniform(0, 99)], dataset=dataset, order=order, provenance=own)
    report = Report("runs", rows=rows)
    for table in TABLES:
        shown = list(dict.fromkeys(report.frame(table)["label"]))
        assert shown == (expected[1:] if table in ("differences", "improvement") else expected)


def test_bc_is_the_strategy_where_it_is_also_the_learner(add):
    for replay in ("none", "bc", "orl"):
        add(ending_at(50), replay, config={"algo": "bc"})
    assert labels(rows="bc,none") == ["bc", "none"]
    assert labels("differences", baseline="bc") == ["none", "orl"]


def test_a_new_name_holds_in_every_table(add):
    for dataset, memory in (("a", 5), ("a", 9), ("b", 5)):
        add(ending_at(50), "mine.py:Far", dataset=dataset, config={"memory": memory})
    rename = {"Far (memory=5)": "Small", "mine.py:Far": "Ours"}
    for table in ("summary", "benchmarks"):
        assert labels(table, rename=rename) == ["Small", "Ours (memory=9)"]


def test_a_hidden_reference_still_gives_forward_transfer(add_seeds):
    add_seeds("independent", [20])
    add_seeds("orl", [30])
    for options in ({"rows": ["orl"]}, {"where": {"replay": "orl"}}):
        assert cl_orl.report("runs", **options)["forward_transfer"].tolist() == pytest.approx(
            [1 / 16]
        )


def test_bold_marks_the_rows_that_a_test_cannot_tell_from_the_best(add_seeds):
    scores = {"none": [39, 49, 59.5], "ewc": [20, 60, 55], "orl": [40, 50, 60], "si": [1, 2, 3]}
    for replay, own in scores.items():
        add_seeds(replay, own, first=9 * (replay == "si"))
    assert stats.ttest_rel(scores["none"], scores["orl"]).pvalue < 0.05
    assert stats.ttest_rel(scores["ewc"], scores["orl"]).pvalue > 0.05
    assert stats.ttest_ind(scores["si"], scores["orl"], equal_var=False).pvalue < 0.05
    assert [row[0] for row in grid() if "**" in row[2]] == ["ewc", "orl"]


def test_p_values_are_scipy_s_with_holm_s_correction(runs):
    small, large = (stats.ttest_rel(x, [10, 20, 30]).pvalue for x in ([30, 40, 53], [40, 51, 62]))
    expected = [max(small, 2 * large), 2 * large]
    frame = cl_orl.report("runs", table="differences", sequences="hops")
    assert frame["performance_p"].tolist() == pytest.approx([small, large])
    assert frame["performance_p_holm"].tolist() == pytest.approx(expected)
    assert [row[2] for row in grid("differences")[1:]] == [f"{expected[0]:.3f}", "<0.001"]
    assert [row[1] for row in grid(columns="p_value")] == ["p", "", f"{expected[0]:.3f}", "<0.001"]


def test_columns_are_chosen_ordered_and_renamed(add):
    cost = {"added_parameters": 2500, "parameters": 9000, "peak_bytes": 700, "train_seconds": 4}
    add(ending_at(50), cost=cost)
    assert not any("Backward" in heading for heading in grid()[0])
    columns = "backward_transfer,added_parameters,parameters,peak_bytes,train_seconds"
    head, row = grid(columns=columns, rename={"backward_transfer": "BWT", "strategy": "Method"})
    assert (head[:2], row) == (["Method", "BWT"], ["orl", "-10.0", "2.5", "9.0", "0.7", "4.0"])
    assert "performance" not in cl_orl.report("runs", columns=columns)


@pytest.mark.parametrize(("spread", "margin"), [("ci", "24.84"), ("SE", "5.77"), ("std", "10.00")])
def test_the_spread_and_the_digits(runs, spread, margin):
    assert grid(spread=spread, digits=2)[1][1] == f"20.00 ± {margin}"


@pytest.mark.parametrize(
    ("words", "expected"),
    [
        (
            ["--rename", "orl=ER,none=Fine-tuning"],
            ["Fine-tuning", "ER (memory=2)", "ER (memory=10)"],
        ),
        (["--rename", "orl (memory=2)=Small, k=2", "--rows", "orl (memory=2)"], ["Small, k=2"]),
        (["--rename", "orl (memory=2)=Small", "--rows", "Small,none"], ["Small", "none"]),
        (["--rows", "orl (memory=10)", "--rows", "none"], ["orl (memory=10)", "none"]),
        (["--where", "memory=1e1"], ["none", "orl"]),
        (["--where", "memory=2,10,replay=ORL"], ["orl (memory=2)", "orl (memory=10)"]),
        (["--where", "algo.actor_optim_factory.betas=[0.9, 0.999]", "--rows=none"], ["none"]),
    ],
)
def test_the_command_line_chooses_and_names_rows(runs, cli, words, expected):
    answer = cli("report", "runs", "--format=json", "--sequences=hops", *words)
    assert [row["label"] for row in json.loads(answer.out)["summary"][0]["rows"]] == expected


@pytest.mark.parametrize("seeds", ["0,2", "2-5,0", [0, 2], range(0, 9, 2), "[0, 2]"])
def test_seeds_are_chosen(runs, seeds):
    assert cl_orl.report("runs", seeds=seeds)["seeds"].tolist() == [[0, 2]] * 6


LAYOUT = {
    "rows": ["orl (memory=10)", "none"],
    "rename": {"none": "Naïve", "walks": "Walker"},
    "spread": "se",
    "tables": {
        "summary": {"columns": ["forgetting"], "digits": 0, "label": "tab:each"},
        "benchmarks": {"caption": "100% of $5.", "label": "tab:main"},
    },
}


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_layout_file_shapes_each_table(runs, cli, encoding):
    Path("paper.json").write_text(json.dumps(LAYOUT, ensure_ascii=False), encoding)
    text = cli("report", "runs", "--layout=paper.json", "--format=latex").out
    assert re.findall(r"\\label\{(.*)\}", text) == ["tab:each-hops", "tab:each-Walker", "tab:main"]
    assert r"\caption{100\% of \$5 (generated data). Means over seeds 0-2," in text
    assert r"Naïve & 40 $\pm$ 6 \\" in text
    assert "Strategy & hops & Walker" in text


def test_options_override_a_layout_file_and_add_to_its_names(runs):
    Path("paper.json").write_text(json.dumps(LAYOUT))
    assert grid(layout="paper.json", digits=2, rename={"orl": "ER"})[1:] == [
        ["ER (memory=10)", "**9.00 ± 6.35**"],
        ["Naïve", "40.00 ± 5.77"],
    ]


@pytest.mark.parametrize("format", FORMATS)
def test_a_shaped_report_keeps_its_origin_and_can_be_replaced(runs, format):
    Path("paper.json").write_text(json.dumps(LAYOUT))
    for table in ("benchmarks", "summary", None):
        Report("runs", layout="paper.json").write("out", format, table=table)
        assert "generated data" in Path("out").read_text("utf-8")


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["--rows=olr"], "Unknown row 'olr'"),
        (["--rows=,"], "--rows cannot be"),
        (["--rows=orl", "--baseline=none"], "Unknown baseline 'none'"),
        (["--columns=forgeting"], "Did you mean 'forgetting'?"),
        (["--sequences=hop"], "Did you mean 'hops'?"),
        (["--rename=orl"], "a name, = and a value"),
        (["--rename=orl="], "--rename"),
        (["--rename=orl=A", "--rename=orl=B"], "orl is given twice"),
        (["--rename=orl (memory=2)=none"], "call two things 'none'"),
        (["--rename=hops=walks"], "call two things 'walks'"),
        (["--seeds=7-9"], "They have 0-2"),
        (["--seeds=first"], "such as 0-4,7"),
        (["--where=memroy=2"], "Did you mean 'memory'?"),
        (["--where=memory=3"], "They have 2; 10"),
        (["--spread=sd"], "'ci', 'se' or 'std'"),
        (["--digits=99"], "--digits cannot be 99"),
        (["--table=summary", r"--label=a}\input{b"], "only letters, digits"),
        (["--caption=All"], "Add --table"),
        (["--table=orders"], "in two orders"),
        (["--layout=nowhere.json"], "Cannot read nowhere.json"),
        (
            ["--layout=typo.json"],
            "In typo.json, colums is not a known key. Did you mean 'columns'?",
        ),
    ],
)
def test_mistakes_are_explained(runs, cli, words, message):
    Path("typo.json").write_text('{"colums": ["performance"]}')
    answer = cli("report", "runs", *words)
    assert (answer.status, answer.out) == (2, "")
    assert message in answer.err


def test_a_name_that_nothing_has_is_reported(runs, caplog):
    Report("runs", rename={"olr": "ER", "orl": "ER"})
    assert "Unknown name for --rename 'olr'" in caplog.text
    assert "--rename 'orl'" not in caplog.text
    cl_orl.report("runs", table="tasks", columns="forgetting")
    assert "--columns does not apply to the tasks table" in caplog.text


@pytest.mark.parametrize("format", ["table", "markdown", "latex"])
def test_notes_appear_once(runs, format):
    text = " ".join(Report("runs").render(format).split())
    assert text.count("Performance (higher is better)") == text.count("Tasks of hops") == 1


def test_latex_prints_the_origin_and_keeps_provenance_in_comments(runs):
    lines = Report("runs").render("latex").splitlines()
    assert {line[0] for line in lines if "MuJoCo" in line} == {"%"}
    assert {"generated data" in line for line in lines if line.startswith(r"\caption")} == {True}


def test_online_and_offline_runs_share_no_table(add_seeds):
    for dataset in ("hops", "walks"):
        add_seeds("orl", [10], dataset=dataset)
        add_seeds("orl", [20], first=1, dataset=dataset, config={"online": 0})
        add_seeds("orl", [70, 80], dataset=dataset, config={"online": 5000})
        add_seeds("none", [40], dataset=dataset, config={"online": 5000})
        add_seeds("orl", [90], dataset=dataset, config={"online": 100})
    report = Report("runs")
    means = {(0, "orl", 15), (100, "orl", 90), (5000, "none", 40), (5000, "orl", 75)}
    for table, name in {
        "summary": "performance",
        "benchmarks": "performance",
        "iqm": "iqm",
    }.items():
        assert set(map(tuple, report.frame(table)[["online", "label", name]].values)) == means
    assert report.frame("differences")["performance"].tolist() == [30, 30]
    assert (report.frame()["sequence"].nunique(), report.left_out) == (6, [])
    for tables in (
        json.loads(report.render("json"))[kind] for kind in ("benchmarks", "tasks", "iqm")
    ):
        for table in tables:
            [steps] = {row["online"] for row in table["rows"]}
            assert (f"{steps:,} steps of online interaction" in table["title"]) == (steps > 0)
    assert labels(where="online=100") == ["orl"]


def test_curves_hold_every_evaluation(add):
    add([[0, 2], [80, 10], [50, 90]], seed=4, points=2)
    frame = cl_orl.report("runs", table="curves").fillna({"learning": ""})
    first = frame[frame["task"] == "walks:0"]
    assert first[["seed", "updates", "learning", "score", "return"]].values.tolist() == [
        [4, 0, "", 0, 0],
        [4, 100, "walks:0", 40, 400],
        [4, 200, "walks:0", 80, 800],
        [4, 300, "walks:1", 65, 650],
        [4, 400, "walks:1", 50, 500],
    ]
    assert len(frame) == 10
