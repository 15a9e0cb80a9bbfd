"""`cl-orl tune`, on small real runs."""

import json
import shutil
import subprocess
import sys
from concurrent.futures import Future
from pathlib import Path
from statistics import fmean

import numpy as np
import pytest
from distributed import Client

import cl_orl
from cl_orl.reporting.api import Report
from cl_orl.reporting.tuning_runs import TUNING_SEEDS
from cl_orl.sweeps.jobs import perform
from tests.helpers import ROOT, make_columns, small_settings

FRAGILE = """
from cl_orl import Replay

class Fragile(Replay):
    fault: str = "none"
    search_space = {"alpha": None, "fault": ["nan", "mild"]}

    def extend_batch(self, update):
        rows = super().extend_batch(update)
        if rows and self.fault == "error" and update.step > 4:
            raise KeyError("a bug")
        return rows and rows.weighted(float("nan") if self.fault == "nan" else 1.0)
"""
SETTINGS = small_settings("bc") | {"held_out": 0.25, "capture": False}
QUICK = {"algo": "bc", "steps": 6, "set": SETTINGS, "device": "cpu", "progress": False}


class Workers:
    """Workers that make each job at once, in this process, and keep a list of them."""

    made = []

    def __init__(self, *options):
        self.has_room, self.close = lambda: True, lambda: None

    def start(self, job, progress):
        future = Future()
        try:
            future.set_result(perform(job, progress, "cpu"))
        except Exception as error:
            future.set_exception(error)
        self.made.append(job)
        return future


@pytest.fixture(autouse=True)
def made(monkeypatch):
    monkeypatch.setattr("cl_orl.sweeps.api.LocalWorkers", Workers)
    monkeypatch.setattr(Workers, "made", [])
    return Workers.made


@pytest.fixture
def logged():
    """A sequence file of two tasks that are scored on their data, which is quick."""
    for task in (0, 1):
        columns = make_columns(80, timeouts=(19, 39, 59, 79))
        np.savez(f"{task}.npz", **columns | {"actions": columns["actions"] * (1 - 1.5 * task)})
    Path("logged.json").write_text(json.dumps({"tasks": [{"data": "0.npz"}, {"data": "1.npz"}]}))
    return "logged.json"


def tune(dataset, **options):
    return cl_orl.tune(dataset, **QUICK | {"tuning_seeds": 1, "trials": 2, "out": "t"} | options)


def results(folder):
    return [json.loads(path.read_text()) for path in Path(folder).glob("*/result.json")]


def test_a_trial_scores_what_plain_runs_on_the_tuning_seeds_do():
    np.savez("swing.npz", **make_columns(80, actions=1, timeouts=range(4, 80, 5)))
    task = {"data": "swing.npz", "env": "Pendulum-v1", "horizon": 5, "references": [-80, 0]}
    short = {"tasks": [task, task | {"env_kwargs": {"g": 5.0}}]}
    settings = small_settings("bc") | {"eval_points": 2}
    tuning = tune(short, replay="orl", trials=1, tuning_seeds=2, set=settings)
    options = QUICK | {"replay": "orl", "set": settings, "threads": 1}
    runs = [cl_orl.run(short, seed=seed, **options) for seed in TUNING_SEEDS[:2]]
    assert list(tuning.trials["score"]) == [fmean(run.metrics["performance"] for run in runs)]


def test_the_best_settings_reach_the_final_runs_and_no_trial_reaches_a_report(logged, cli):
    Path("my, own").mkdir()
    shutil.copy(ROOT / "examples/jitter.py", "my, own")
    replay = ["my, own/jitter.py:Jitter", "l2+orl", "none"]
    tuning = tune(logged, replay=replay, trials=3, seeds=[4], out="study/tuning")
    trials = tuning.trials
    assert trials.groupby("method").size().to_dict() == {"bc jitter.py:Jitter": 3, "bc l2+orl": 3}
    assert "bc none                   0" in str(tuning)
    with pytest.raises(cl_orl.UsageError, match="study holds only trials"):
        Report("study")

    outcome = cli("sweep", tuning.file, "--out=study/runs", "--no-reference", "--device=cpu")
    assert not outcome.status, outcome.err
    final = {each["config"]["replay"]: each["config"] for each in results("study/runs")}
    assert {name: config["seed"] for name, config in final.items()} == dict.fromkeys(
        ["jitter.py:Jitter", "l2+orl", "none"], 4
    )
    for method, own in trials.groupby("method"):
        best = own.loc[own["score"].idxmax()].dropna()[4:].to_dict()
        assert len(best) == 2
        assert best.items() <= final[method.removeprefix("bc ")].items()
    assert any("set" in grid for grid in tuning.best["grids"])  # Some defaults were beaten.

    def seeds(*paths):
        return list(cl_orl.report(*paths, table="runs")["seed"])

    assert seeds(".") == seeds("study/runs", "study/tuning/trials") == [4] * 3
    assert seeds("study/tuning/trials") == [TUNING_SEEDS[0]] * 6


def test_a_search_resumes_and_is_the_same_on_a_cluster(logged, made, monkeypatch):
    monkeypatch.setattr("cl_orl.sweeps.tuning.proposals._FIRST_ROUND", 2)
    tune(logged, replay="l2", trials=3)
    shutil.rmtree(made[-1].folder.path)
    made.clear()
    resumed = tune(logged, replay="l2", trials=4)
    assert sum(not job.is_first_task for job in made) == 2
    local = {"processes": False, "n_workers": 1, "threads_per_worker": 1}
    local |= {"protocol": "tcp", "host": "127.0.0.1", "dashboard_address": "127.0.0.1:0"}
    with Client(**local, set_as_default=False) as client:
        whole = tune(logged, replay="l2", trials=4, scheduler=client, out="whole")
    assert resumed.trials.equals(whole.trials)
    assert whole.trials["score"].nunique() == 4
    for name in ("best.json", "trials.json"):
        assert Path("t", name).read_text() == Path("whole", name).read_text()


def test_a_diverged_trial_counts_and_is_not_repeated_but_a_crash_stops_the_search(logged, made):
    Path("fragile.py").write_text(FRAGILE)
    tuning = tune(logged, replay="fragile.py:Fragile", trials=3)
    diverged = tuning.trials.set_index("replay.fault")["score"].isna().to_dict()
    assert diverged == {"none": False, "nan": True, "mild": False}
    assert list(tuning.trials["best"]) == [True, False, False]  # A tie goes to the defaults.
    made.clear()
    assert tune(logged, replay="fragile.py:Fragile", trials=3).trials.equals(tuning.trials)
    assert not made
    with pytest.raises(cl_orl.SweepError, match=r"Tuning has stopped.*a bug"):
        tune(logged, replay="fragile.py:Fragile", space={"replay.fault": "error"}, retries=0)


def test_a_method_that_always_diverges_fails_the_command(logged, cli):
    Path("fragile.py").write_text(FRAGILE)
    flags = [f"--set={key}={value}" for key, value in (SETTINGS | {"replay.fault": "nan"}).items()]
    flags += ["--algo=bc", "--steps=6", "--trials=2", "--tuning-seeds=1", "--device=cpu"]
    flags += ["--replay=fragile.py:Fragile", "--space=replay_alpha=1..2"]
    outcome = cli("tune", "--dataset", logged, *flags)
    assert (outcome.status, "every trial diverged" in outcome.out) == (1, True)


def test_a_class_without_a_file_is_tuned_and_an_earlier_file_is_kept(logged, capsys):
    class Idle(cl_orl.Strategy):
        rate: float = 1.0

        def end_task(self, task, learner):
            self.weight = self.alpha

    Path("t").mkdir()
    Path("t/best.json").write_text("mine")
    tuning = tune(logged, replay=Idle, seeds=0)
    notices = capsys.readouterr().err
    assert "cannot name the class Idle" in notices
    assert "Idle declares no `search_space`, so tuning leaves out replay.rate" in notices
    assert "every trial scored the same" in str(tuning)
    assert (tuning.file, Path("t/best.1.json").read_text()) == (None, "mine")
    work = cl_orl.sweep(**tuning.best, reference=False, dry_run=True, progress=False)
    assert list(work["work"]) == ["logged bc Idle seed=0"]


def test_a_dry_run_shows_the_spaces_and_writes_nothing(logged, cli):
    flags = ["--replay=ewc,none", "--algo=bc", "--steps=10", "--orders=2", "--dry-run"]
    outcome = cli("tune", "--dataset", logged, *flags)
    assert "bc ewc   replay_alpha     30.0     log:1..900\n" in outcome.out
    assert "at most 80 runs and 1,600 updates" in outcome.err
    assert not Path("results").exists()


@pytest.mark.parametrize(
    ("flag", "message"),
    [
        ("--trials=0", "--trials cannot be 0"),
        ("--tuning-seeds=101", "--tuning-seeds cannot be 101"),
        ("--sampler=grid", "--sampler cannot be 'grid'"),
        ("--space=replay_alpha", "--space takes KEY=RANGE"),
        (f"--seeds={TUNING_SEEDS[0]}", "kept for tuning"),
        ("--set=held_out=0", "have no score"),
        ("--out=.", "Tuning did not make"),
    ],
)
def test_a_mistake_is_refused_before_training(logged, cli, made, flag, message):
    Path("trials.json").write_text("mine")
    outcome = cli("tune", "--dataset", logged, "--algo=bc", "--replay=orl", flag)
    assert (outcome.status, message in outcome.err, made) == (2, True, []), outcome.err


def test_optuna_is_imported_only_to_tune():
    code = "import sys, cl_orl.cli.main; cl_orl.tune, cl_orl.sweep; print('optuna' in sys.modules)"
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "False\n"


def test_online_trials_that_share_a_first_task_score_what_plain_runs_do(made):
    task = {"env": "Pendulum-v1", "horizon": 5, "references": [-80, 0]}
    short = {"tasks": [task, task | {"env_kwargs": {"g": 5.0}}]}
    settings = small_settings("td3_plus_bc") | {"online_random_steps": 10, "online_envs": 2}
    options = {"algo": "td3_plus_bc", "replay": "orl", "memory": 8, "steps": 0, "online": 20}
    tuning = tune(short, set=settings | {"capture": False}, **options)
    assert made[0].is_first_task
    assert options.items() <= (tuning.best | tuning.best["grids"][0]).items()
    _, trial = tuning.trials.itertuples()
    options["set"] = settings | {"replay_alpha": trial.replay_alpha, "capture": False}
    alone = cl_orl.run(short, seed=TUNING_SEEDS[0], threads=1, **QUICK | options)
    assert trial.score == alone.metrics["performance"]
