"""Which runs are found, and which of them share a row."""

import json
import os
import shutil
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

import cl_orl
from cl_orl.config.strategies import choose_strategy
from cl_orl.reporting.api import Report
from cl_orl.reporting.identity import identity
from cl_orl.reporting.methods import Lineup, methods_of
from tests.helpers import posix_only
from tests.reporting.synthetic import MEASURED, STORED, ending_at, result, write

SCORES = ending_at(50)


def test_real_runs_keep_their_identity_and_their_numbers(run):
    runs = [
        run(replay=replay, steps=4, set={"reward_scale": 2}) for replay in ("orl", "independent")
    ]
    frame = cl_orl.report(*(each.folder for each in runs)).set_index("label")
    for each in runs:
        found = identity(each.config, *map(each.provenance.get, ("datasets", "plugins", "code")))
        assert found == json.loads((each.folder / "run.json").read_text())["identity"]
        row = frame.loc[each.config["replay"]]
        assert row[list(each.metrics)].to_dict() == each.metrics
        assert row["origin"] == "generated"
    assert frame["forward_transfer"].notna().all()


def test_stored_runs_are_reported_and_the_unfinished_one_is_named(caplog):
    frame = cl_orl.report(STORED)
    assert frame[["label", "origin", "seeds"]].values.tolist() == [["bc", "user-supplied", [0]]]
    assert frame["performance"].isna().all()
    assert f"{STORED / 'halfway'} is unfinished" in caplog.text


@pytest.mark.parametrize(
    "change",
    [
        {"config": {"preset": "paper"}},
        {"config": {"replay_critic": True, "n_begin_steps": 0, "reward_scale": 1.0}},
        {"config": {"memory_total": None, "reward_shift": 0.0, "precision": "auto"}},
        {"config": {"replay_model": None}},
        {"provenance": {"device": "cuda:0", "threads": 16, "hardware": "H100"}},
        {"references": MEASURED | {"expert": 1000.01}},
    ],
)
def test_what_is_not_scientific_pools(add, change):
    add(SCORES)
    add(SCORES, seed=1, **change)
    assert cl_orl.report("runs")[["label", "seeds"]].values.tolist() == [["orl", [0, 1]]]


@pytest.mark.parametrize(
    ("change", "labels"),
    [
        ({"config": {"memory": 5}}, {"orl (memory=10)", "orl (memory=5)"}),
        ({"config": {"reward_scale": "range"}}, {"orl", "orl (reward_scale=range)"}),
        ({"config": {"replay_critic": False}}, {"orl", "orl (replay_critic=False)"}),
        ({"config": {"algo.sizes": [4, 4]}}, {"orl", "orl (algo.sizes=4,4)"}),
        ({"config": {"algo": "iql", "algo.tau": 1}}, {"td3_plus_bc / orl", "iql / orl"}),
        ({"replay": "orl+ewc", "config": {"replay.ewc.alpha": 2}}, {"orl", "orl+ewc"}),
        ({"replay": "bc", "config": {"replay_alpha": 7}}, {"orl", "bc"}),
        (
            {"config": {"select": "coverage", "select.samples": 9}},
            {"orl (select=random_transition)", "orl (select=coverage)"},
        ),
        ({"replay": "none"}, {"orl", "none"}),
        ({"replay": "none", "config": {"steps": 9}}, {"orl (steps=200)", "none (steps=9)"}),
        ({"provenance": {"plugins": {"replay": "ab" * 32}}}, {"orl", "orl (replay.code=abababab)"}),
    ],
)
def test_other_settings_are_rows_labelled_by_what_differs(add, change, labels):
    add(SCORES)
    add(SCORES, seed=1, **change)
    assert set(cl_orl.report("runs")["label"]) == labels


@pytest.mark.parametrize(
    ("change", "detail"),
    [
        ({"data": "v2"}, "(data="),
        ({"references": MEASURED | {"source": "given"}}, "(environment="),
        ({"config": {"tasks": ["b", "a"]}}, "(tasks="),
    ],
)
def test_other_data_is_never_averaged(add, change, detail):
    add(ending_at(20))
    add(ending_at(40), seed=1, **change)
    frame = cl_orl.report("runs")
    assert sorted(frame["performance"]) == [20, 40]
    assert frame["sequence"].is_unique
    assert all(detail in label for label in frame["sequence"])


def test_a_setting_that_differs_only_between_tables_is_in_their_notes(add):
    add(SCORES, dataset="a", config={"steps": 7})
    add(SCORES, dataset="b")
    frame = cl_orl.report("runs")
    assert frame[["label", "steps"]].values.tolist() == [["orl", 7], ["orl", 200]]
    assert "Settings, where they apply: steps=7." in frame.attrs["notes"][0]


def test_the_notes_have_each_strategys_tuned_values(add):
    add(SCORES, "ewc", config={"replay_alpha": 326.0})
    add(SCORES, "orl", config={"replay_alpha": 0.14})
    text = Report("runs").render("latex", table="benchmarks")
    assert "ewc has replay_alpha=326.0" in text
    assert "orl has replay_alpha=0.14" in text


@given(
    st.lists(
        st.fixed_dictionaries(
            {"algo": st.sampled_from("ab"), "replay": st.sampled_from(["orl", "own"])},
            optional=dict.fromkeys(
                ["select", "memory", "steps", "replay_alpha", "algo.x", "replay.x", "select.x"],
                st.sampled_from([1, 2, "own"]),
            ),
        ),
        min_size=2,
        max_size=40,
    )
)
def test_no_two_methods_of_a_table_share_a_label(settings):
    without_one = [{k: v for k, v in each.items() if k != "select"} for each in settings]
    methods = list(dict.fromkeys(methods_of([*settings, *without_one])))
    for some in (methods, methods[::2]):
        assert len({name.label({}) for name in Lineup(some).names.values()}) == len(some)


@posix_only
def test_a_run_counts_once_however_it_is_reached(add):
    first = add(ending_at(10))
    add(ending_at(30), seed=1)
    shutil.copytree(first, "runs/deep/er/copy")
    shutil.copy(first / "result.json", "renamed.json")
    Path("runs/loop").symlink_to(Path("runs").resolve())
    Path("runs/linked").symlink_to(
        write(Path("elsewhere"), result(ending_at(80), seed=2)).resolve()
    )
    write(Path("runs/.hidden/run"), result(SCORES, seed=3))
    found = Report("runs", first, first.resolve() / "result.json", "renamed.json")
    assert found.frame()[["seeds", "performance"]].values.tolist() == [[[0, 1, 2], 40]]
    assert found.left_out == []


def test_a_repeated_seed_with_other_scores_is_named_whatever_the_order(add):
    first, second = add(ending_at(10)), add(ending_at(30))
    for found in (Report(first, second), Report(second, first)):
        assert found.frame()["performance"].tolist() == [10]
        [problem] = found.left_out
        assert problem.startswith(str(second))


@pytest.mark.parametrize(
    ("damage", "cause"),
    [
        ("", "damaged"),
        ("[]", "damaged"),
        ({"format": 2}, "newer cl-orl"),
        ({"config": {}}, "config.dataset is missing"),
        ({"provenance": None}, "provenance"),
        ({"scores": [[1, 2], [3, 4]]}, "do not fit"),
        ({"scores": [[1, 2], [3, 4], [5, None]]}, "do not fit"),
        ({"scores": [[1, 2], [3, 4], [5, float("nan")]]}, "finite"),
        ({"curves": []}, "do not fit"),
        ({"cost": {}}, "cost.updates is missing"),
    ],
)
def test_an_unreadable_run_is_named_and_the_others_count(add, damage, cause):
    add(SCORES)
    file = add(SCORES, seed=1) / "result.json"
    file.write_text(damage if isinstance(damage, str) else json.dumps(result(SCORES) | damage))
    found = Report("runs")
    [problem] = found.left_out
    assert str(file) in problem
    assert cause in problem
    assert found.frame()["seeds"].tolist() == [[0]]


def test_closed_and_empty_folders_are_named(add, monkeypatch):
    add(SCORES)
    closed, scandir = add(SCORES, seed=1), os.scandir
    Path("empty").mkdir()

    def refusing(folder):
        if folder == closed:
            raise PermissionError(13, "Permission denied")
        return scandir(folder)

    monkeypatch.setattr(os, "scandir", refusing)
    problems = [f"Cannot read {closed}: Permission denied.", "empty holds no run."]
    assert Report("runs", "empty").left_out == problems


def test_a_strategy_s_own_selector_goes_without_saying(add):
    for replay in ("orl", "oer", "distill"):
        own = choose_strategy(replay, None).selector_name
        add(ending_at(50), replay, config={"select": own})
    add(ending_at(50), "bc", config={"select": "mbes"})
    assert set(cl_orl.report("runs").label) == {"orl", "oer", "distill", "bc (select=mbes)"}


def test_the_same_data_scored_from_two_zeros_is_in_two_tables(run):
    earlier = run(out="runs/earlier", seed=1).folder / "result.json"
    earlier.write_text(earlier.read_text().replace("measured_idle", "measured"))
    run(out="runs/later")
    text = Report("runs").render()
    assert "tiny (zero=idle)" in text
    assert "tiny (zero=random)" in text


@pytest.mark.parametrize("algo", ["td3_plus_bc", "cql"])
def test_a_maze_s_own_budget_and_settings_are_the_same_method_across_sequences(run, algo):
    maze = {"tasks": [{"task": "ant_umaze:2", "generate": "expert", "transitions": 9}]}
    run(out="runs/cheetah", steps=10, algo=algo)
    run(maze, out="runs/maze", steps=30, algo=algo)
    assert len(cl_orl.report("runs", table="iqm")) == 1


@pytest.mark.parametrize(("episodes", "is_joined"), [(25, True), (10, False)])
def test_a_slow_family_s_fewer_episodes_are_the_same_method(add, episodes, is_joined):
    fitted = {"family_settings": {"eval_episodes": [25, 50]}}
    add(ending_at(50), config={"eval_episodes": 50})
    add(ending_at(70), dataset="arms", config={"eval_episodes": episodes}, provenance=fitted)
    assert len(cl_orl.report("runs", table="iqm")) == is_joined
