"""Rows say when they mix precisions, lack a diverged seed, or rehearse more than the others."""

import json
from pathlib import Path

import pytest

import cl_orl
from cl_orl.reporting.api import Report
from cl_orl.reporting.result import Result
from cl_orl.reporting.terminal import run_table
from tests.reporting import synthetic
from tests.reporting.synthetic import STORED, ending_at

MACHINE = {"device": "cpu", "hardware": "x86_64", "threads": 1, "versions": {}}
BFLOAT16 = {"precision": "bfloat16"}


def row(table, label):
    lines = Report("runs").render("markdown", table=table).splitlines()
    return next(line for line in lines if line.startswith(f"| {label} ")).replace("\\", "")


def diverge(folder, identity):
    folder.mkdir(parents=True)
    (folder / "run.json").write_text(json.dumps({"format": 1, "identity": identity}))
    (folder / "diverged.json").write_text('{"format": 1, "reason": "The critic loss is nan"}')


@pytest.fixture
def survivors():
    """The stored run with scores, a seed of it that diverged, and one of another method."""
    stored = {key: synthetic.TEMPLATE[key] for key in ("config", "provenance")}
    for replay, performance in (("orl", 50), ("none", 10)):
        stored["config"] = stored["config"] | {"replay": replay}
        synthetic.write(Path("runs", replay), synthetic.result(ending_at(performance)) | stored)
    identity = json.loads((STORED / "finished" / "run.json").read_text())["identity"]
    diverge(Path("runs/lost"), identity | {"replay": "orl", "seed": 7})
    diverge(Path("runs/other"), identity | {"replay": "orl", "seed": 8, "steps": 5})


@pytest.mark.parametrize(
    ("provenance", "named"),
    [
        (BFLOAT16, "but for orl, seed 2, in bfloat16."),
        ({"resumed_from": [MACHINE | BFLOAT16]}, "but for orl, seed 2, in bfloat16 then float32."),
    ],
)
def test_a_row_that_mixes_precisions_says_so(add, add_seeds, provenance, named):
    add_seeds("orl", [50, 60])
    add_seeds("none", [10, 20])
    add(ending_at(70), seed=2, provenance=provenance)
    for format in ("markdown", "csv", "latex", "json", "html"):
        assert f"Computed in float32, {named}" in Report("runs").render(format)
    assert "‡" in row("summary", "orl")
    assert "‡" not in row("summary", "none")
    assert cl_orl.report("runs").computed_in.tolist() == [["float32"], ["bfloat16", "float32"]]


def test_a_method_whose_precision_differs_between_sequences_is_marked_across_them(add):
    add(ending_at(50))
    add(ending_at(50), dataset="hops", provenance=BFLOAT16)
    assert "‡" in row("iqm", "orl")
    assert "‡" not in Report("runs").render(table="summary")


def test_a_diverged_run_is_called_that_with_its_reason(survivors):
    lost, _ = Report("runs").left_out
    assert "lost diverged" in lost
    assert lost.endswith("seed 7): The critic loss is nan.")
    with pytest.raises(cl_orl.UsageError, match=r"diverged .* critic loss is nan"):
        Report("runs/lost")


@pytest.mark.parametrize("table", ["summary", "tasks", "runs"])
def test_a_row_names_its_own_diverged_seeds(survivors, table):
    assert "[seed 7 diverged]" in row(table, "orl")
    assert cl_orl.report("runs", table=table).diverged_seeds.iloc[-1] == [7]


def test_a_row_with_a_diverged_seed_is_never_marked_as_the_best(survivors):
    assert "**" not in row("summary", "orl") + row("tasks", "orl")
    assert "**" in row("summary", "none")
    assert "[seed 7 diverged]" in row("differences", "orl")


def test_peak_bytes_have_a_column_once_a_run_has_them(add):
    add(ending_at(10), "none")
    assert "Peak" not in Report("runs").render()
    add(ending_at(50), "generative", cost={"memory_bytes": 188_000, "peak_bytes": 8_000_000})
    assert [cell.strip() for cell in row("summary", "generative").split("|")[-4:-2]] == [
        "188.0",
        "8000.0",
    ]
    assert row("summary", "none").split("|")[-3].strip() == "n/a"


def test_rehearsing_more_than_replay_batch_is_shown(add):
    for replay, batch, rows in (("gem", 32, 96), ("orl", 32, 32), ("joint", None, 256)):
        add(ending_at(50), replay, config={"replay_batch": batch}, cost={"rehearsed_rows": rows})
    assert ["§" in row("summary", name) for name in ("gem", "orl", "joint")] == [True, False, True]
    assert (
        "gem rehearses up to 96 rows an update, where replay_batch is 32" in Report("runs").render()
    )


def test_a_run_s_table_has_carried_and_peak_bytes_and_any_extra_rehearsal():
    def table(**cost):
        content = synthetic.result(ending_at(50), config={"replay_batch": 32}, cost=cost)
        return run_table(Result(**content))

    assert table().endswith("keeps 584 bytes.")
    assert table(peak_bytes=9000, rehearsed_rows=32).endswith(
        "keeps 584 bytes between tasks, and 9,000 at its peak."
    )
    assert table(rehearsed_rows=96).endswith("up to 96 rows an update.")


def test_names_are_accepted_in_any_letter_case(add_seeds, cli):
    add_seeds("orl", [50, 60])
    add_seeds("none", [10, 20])
    usual = cli("report", "runs", "--format=json", "--table=differences", "--baseline=orl")
    loud = cli("report", "runs", "--format=JSON", "--table=Differences", "--baseline=ORL")
    assert (loud.status, loud.out) == (0, usual.out)


def test_the_main_table_says_where_a_row_learned_too_little(add):
    for dataset, scores in (("hard", [[0, 0], [3, 0], [3, 3]]), ("easy", ending_at(55))):
        add(scores, "ewc", dataset=dataset)
        add(ending_at(55), "orl", dataset=dataset)
    assert "†" not in Report("runs").render("markdown", table="benchmarks")
    text = Report("runs", columns="forgetting").render("markdown", table="benchmarks")
    assert "ewc †" in text
    assert "some task of hard to be ranked on forgetting there" in text
