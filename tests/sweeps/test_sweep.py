"""Sweeps, on real worker processes and on a real Dask cluster on loopback."""

import json
import os
import shutil
import signal
import time
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import ExitStack
from pathlib import Path

import pytest
from distributed import Client

import cl_orl
from cl_orl.sweeps.jobs import Failed
from cl_orl.sweeps.workers import worker_devices
from cl_orl.training.checkpoint.tensor_files import read_tensors
from cl_orl.training.task_trainer import TaskTrainer
from tests.forked import start_python
from tests.helpers import (
    ROOT,
    SIGKILL,
    SMALL,
    SMALL_FLAGS,
    InThisProcess,
    eager_if_short,
    make_columns,
    numbers,
    posix_only,
    short_episodes,
    small_settings,
    start_cli,
    whole_episodes,
)

pytestmark = [short_episodes, eager_if_short]

SETTINGS = SMALL | {"eval_points": 2, "checkpoint_seconds": 0}
QUICK = {"steps": 20, "device": "cpu", "progress": False}


def runs_in(folder):
    runs = [cl_orl.load_run(path.parent) for path in Path(folder).glob("*/result.json")]
    return {(run.config["replay"], run.config["seed"]): run for run in runs}


def wait_for(condition, seconds=240):
    deadline = time.monotonic() + seconds
    while not (found := condition()):
        assert time.monotonic() < deadline
        time.sleep(0.02)
    return found


def in_its_second_task(folder):
    """A run's checkpoint, once it is there."""
    for path in Path(folder).glob("[!.]*/checkpoint.safetensors"):
        record = read_tensors(path)[1]["record"]
        if record["task"] == 1 and 0 < record["step"] <= 200:
            return path.parent
    return None


def dask_process(stack, *arguments, cwd):
    command = ["-m", f"distributed.cli.dask_{arguments[0]}", *arguments[1:]]
    command += ["--host", "127.0.0.1", "--no-dashboard", "--dashboard-address", "127.0.0.1:0"]
    process = start_python(*command, cwd=cwd)
    stack.callback(lambda: (process.kill(), process.wait()))
    return process


@posix_only
@whole_episodes
def test_local_workers_a_cluster_that_loses_one_and_single_runs_all_agree(
    run, tiny, tmp_path, forked_workers, pytestconfig
):
    # The workers start elsewhere, where this relative path finds nothing.
    shutil.copy(ROOT / "examples" / "hardest.py", "hardest.py")
    (elsewhere := tmp_path / "elsewhere").mkdir()
    replays = ["independent", "si", "hardest.py:Hardest"]
    seeds = [0, 1] if pytestconfig.getoption("exhaustive") else [1]
    grid = QUICK | {"replay": replays, "seeds": seeds, "set": SETTINGS, "steps": 300}
    with ExitStack() as stack, ThreadPoolExecutor(1) as thread:
        found = ("--scheduler-file", str(tmp_path / "scheduler.json"))
        dask_process(stack, "scheduler", *found, "--port", "0", cwd=elsewhere)
        options = (*found, "--nthreads", "2", "--no-nanny", "--memory-limit", "0")
        for _ in range(2):
            dask_process(stack, "worker", *options, cwd=elsewhere)
        client = stack.enter_context(Client(scheduler_file=found[1], set_as_default=False))
        client.wait_for_workers(2, timeout=120)
        processes = client.run(os.getpid)
        sweep = thread.submit(
            cl_orl.sweep, tiny, **grid, out="dask", scheduler=client.scheduler.address
        )
        wait_for(lambda: sweep.done() or in_its_second_task("dask"))
        busy = max(processes, key=lambda address: len(client.processing()[address]))
        os.kill(processes[busy], SIGKILL)
        assert not sweep.done()
        assert sweep.result(timeout=300).attrs["failed"] == {}
        assert len(client.nthreads()) == 1
    assert len(cl_orl.sweep(tiny, **grid, out="local", workers=2)) == 3
    on_dask, local = runs_in("dask"), runs_in("local")
    for replay in replays:
        for seed in seeds:
            alone = run(replay=replay, seed=seed, steps=300, threads=1, set=SETTINGS)
            assert numbers(alone) == numbers(local[replay, seed]) == numbers(on_dask[replay, seed])


@pytest.mark.parametrize(
    ("algo", "replays", "given", "first_tasks"),
    [
        ("td3_plus_bc", "none,orl,bc,ewc,l2,mas,agem,gem,joint,generative,orl+l2", {}, 1),
        (
            "td3_plus_bc",
            "si,r_walk,oer,bc+si",
            {"replay_alpha": "1,9", "replay.si.alpha": "1,9"},
            5,
        ),
        ("mopo", "orl", {"replay_model": True}, 1),
        ("d3rlpy:TD3PlusBC", "orl", {}, 1),
    ],
)
def test_a_first_task_is_trained_once_and_changes_no_number(
    run, tiny, in_this_process, monkeypatch, algo, replays, given, first_tasks
):
    trained, train = [], TaskTrainer.train_block

    def count(self, *arguments, **named):
        trained.extend([self.task.index] * (self.task.steps != 4))  # A trial has four.
        return train(self, *arguments, **named)

    monkeypatch.setattr(TaskTrainer, "train_block", count)
    small = small_settings(algo) | {"eval_points": 2, "eval_episodes": 1}
    small |= {"replay.samples": 3} if algo == "td3_plus_bc" else {}
    grid = QUICK | {"algo": algo, "select": "max_reward", "steps": 6, "memory": 50}
    cl_orl.sweep(tiny, **grid, replay=replays, set=small | given, out="all")
    assert trained.count(0) == first_tasks
    for path in Path("all").glob("*/result.json"):
        shared = cl_orl.load_run(path.parent)
        own = {k: shared.config[k] for k in small | given if shared.config.get(k) is not None}
        alone = run(**grid, replay=shared.config["replay"], threads=1, set=own)
        assert (numbers(shared), shared.dynamics) == (numbers(alone), alone.dynamics)
        logs = [
            (it.folder / "training_logs/csv/critic_loss.csv").read_text() for it in (shared, alone)
        ]
        assert logs[0] == logs[1]


class Meddles(cl_orl.Replay):
    def add_loss(self, update, group):
        return group.network.weights.square().sum()


def work(dataset, **options):
    return cl_orl.sweep(dataset, dry_run=True, progress=False, **options)["work"].tolist()


@pytest.mark.parametrize(
    "options", [{"replay": "orl", "select": "mbes"}, {"replay": "orl", "algo": "combo"}]
)
def test_runs_that_would_wait_for_the_same_model_do_not_start_together(tiny, monkeypatch, options):
    started, running = [], []

    class TwoIdlers(InThisProcess):
        def has_room(self):
            if len(running) < 2:
                return True
            running.pop().set_exception(Failed("over"))
            running.pop().set_exception(Failed("over"))
            return False

        def start(self, job, progress):
            started.extend([] if job.is_first_task else [job.identity["seed"]])
            running.append(Future())
            return running[-1]

    monkeypatch.setattr("cl_orl.sweeps.api.LocalWorkers", TwoIdlers)
    monkeypatch.setattr("cl_orl.runs.prepared.PreparedRun.preflight", lambda self: None)
    alphas = {"replay_alpha": [1, 2]}
    with pytest.raises(cl_orl.SweepError):
        cl_orl.sweep(tiny, seeds=[0, 1], set=alphas, reference=False, **options, **QUICK)
    assert started == [0, 1, 0, 1]


def test_a_class_that_has_promised_nothing_trains_its_own_first_task(tiny):
    listing = cl_orl.sweep(tiny, replay=[Meddles, "orl"], steps=10, dry_run=True, progress=False)
    assert dict(zip(listing["work"], listing["updates"], strict=True)) == {
        "the first task of tiny td3_plus_bc none seed=0": 10,
        "tiny td3_plus_bc Meddles seed=0": 20,
        "tiny td3_plus_bc orl seed=0": 10,
        "tiny td3_plus_bc independent seed=0": 10,
    }
    assert not Path("results").exists()


def test_a_value_applies_to_the_runs_that_have_it_and_equal_runs_are_one(tiny):
    given = {"replay.margin": "0, 1", "replay_alpha": [0.1, "0.10"]}
    found = work(tiny, replay="none,gem,orl", memory=[5, 6], set=given, reference=False)
    assert [label.split(" ", 2)[2].removesuffix(" seed=0") for label in found[1:]] == [
        "none",
        *(f"gem memory={n} replay.margin={x}" for n in (5, 6) for x in (0.0, 1.0)),
        *(f"orl memory={n} replay_alpha=0.1" for n in (5, 6)),
    ]


@pytest.mark.parametrize(
    ("value", "runs"),
    [
        ("8,8", 1),
        ("[8,8]", 1),
        ([8, 8], 1),
        ("[8,8],[9]", 2),
        ("[[8, 8], [9]]", 2),
        ([[8], [9]], 2),
    ],
)
def test_a_setting_that_is_a_list_has_several_values_only_in_brackets(tiny, value, runs):
    given = {"algo.encoder_factory.hidden_units": value}
    assert len(work(tiny, algo="bc", set=given, reference=False)) == runs


def test_a_file_has_parts_and_paths_of_its_own_and_yields_to_options(cli, tiny, tmp_path):
    (folder := tmp_path / "study").mkdir()
    shutil.move(tiny, folder)
    shutil.copy(ROOT / "examples" / "anchor.py", folder)
    parts = [{"replay": "orl+anchor.py:Anchor"}, {"replay": "bc", "set": {"replay_alpha": [2, 3]}}]
    content = {"dataset": "tiny.json", "seeds": [0, 1], "steps": 5, "grids": parts}
    (folder / "sweep.json").write_text(json.dumps(content), encoding="utf-8-sig")
    result = cli("sweep", "study/sweep.json", "--seeds", "7", "--dry-run", "--no-reference")
    assert [line.split("td3_plus_bc ")[1] for line in result.out.splitlines()] == [
        "none seed=7",
        "orl+anchor.py:Anchor seed=7",
        "bc replay_alpha=2.0 seed=7",
        "bc replay_alpha=3.0 seed=7",
    ]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--replay", "orl,ecw"], "Did you mean 'ewc'"),
        (["--replay", ","], "--replay is empty"),
        (["--seeds", "0,x"], "--seed cannot be 'x'"),
        (["--set", "replay.margin=0,1"], "Unknown setting"),
        (["--set", "algo.alpha=1,much"], "algo.alpha cannot be 'much'"),
        (["--orders", "1", "--orders", "2"], "--orders is given 2 times"),
        (["--seeds", "0-99999999999"], "over 100,000 numbers"),
        (["--set", "seed=1,2"], "use --seed"),
        (["--algo", "iql,bc", "--replay", "orl", "--select", "max_supervise"], "no critic"),
        (["--workers", "2", "--scheduler", "tcp://127.0.0.1:1"], "size the cluster"),
        (["--scheduler", "nonsense://x"], "Cannot reach the Dask scheduler"),
        (["--seeds", ",".join(map(str, range(999))), "--memory", "1," * 999], "over 100,000 runs"),
        (["missing.json"], "Cannot read missing.json"),
    ],
)
def test_a_mistake_exits_2_before_any_work(cli, tiny, in_this_process, arguments, message):
    result = cli("sweep", "--dataset", tiny, *arguments)
    assert (result.status, result.out) == (2, "")
    assert message in result.err
    assert not Path("results").exists()


def test_a_key_that_another_setting_brings_applies_to_the_runs_that_get_it(tiny):
    given = {"algo.encoder_factory.type": "vector,simba", "algo.encoder_factory.n_blocks": "1,2"}
    found = work(tiny, algo="bc", set=given, reference=False)
    assert [label.replace("algo.encoder_factory.", "").split()[3:-1] for label in found] == [
        ["type=vector"],
        ["type=simba", "n_blocks=1"],
        ["type=simba", "n_blocks=2"],
    ]


def test_a_setting_that_no_run_uses_is_pointed_out(cli, tiny):
    flags = ("--replay", "none,orl+ewc", "--memory", 5, "--set", "replay_alpha=1,2", "--dry-run")
    errors = cli("sweep", "--dataset", tiny, *flags).err
    assert "No run of this sweep uses replay_alpha" in errors
    assert "memory" not in errors


def test_a_misspelt_key_in_a_file_is_named(cli):
    Path("sweep.json").write_text('{"grids": [{"seed": 1}]}')
    assert (
        "grids[0].seed is not a known key. Did you mean 'seeds'?" in cli("sweep", "sweep.json").err
    )


TROUBLE = """
import os, pathlib
from cl_orl import Strategy

class Dies(Strategy):
    def end_task(self, task, learner):
        if task.steps == 20 and not pathlib.Path("died").exists():
            pathlib.Path("died").touch()
            os._exit(9)

class Raises(Strategy):
    def end_task(self, task, learner):
        if task.steps == 20:
            with open("attempts", "a") as file:
                file.write("x")
            raise KeyError("lost")
"""


@whole_episodes
def test_a_crash_is_retried_and_a_failure_is_reported_without_losing_the_others(
    cli, tiny, forked_workers
):
    Path("trouble.py").write_text(TROUBLE)
    replays = "trouble.py:Dies,trouble.py:Raises,bc"
    flags = ("--steps", 20, "--set", "replay_alpha=1,1e38", "--workers", 1, "--retries", 1)
    result = cli("sweep", "--dataset", tiny, "--replay", replays, *flags, *SMALL_FLAGS)
    assert result.status == 1
    assert result.err.count("Trying again, after TerminatedWorkerError") == 1
    assert "Raises replay_alpha=1.0 seed=0: KeyError: 'lost'" in result.err
    assert Path("attempts").read_text() == "xxxx"
    assert {replay for replay, _ in runs_in("results/runs")} == {
        "trouble.py:Dies",
        "bc",
        "independent",
    }
    assert "unfinished" in result.out.lower()


def test_what_is_finished_is_skipped_and_a_diverged_run_is_not_retried(
    cli, run, tiny, in_this_process
):
    single = run(replay="orl", out=None, threads=1)
    written = (single.folder / "result.json").stat().st_mtime_ns
    rates = ("--set", "algo.critic_learning_rate=1e-3,1e30", "--no-reference")
    result = cli("sweep", "--dataset", tiny, "--replay", "orl", "--steps", 20, *rates, *SMALL_FLAGS)
    assert result.status == 1
    assert "1 finished, 1 to do" in result.err
    assert "Try a lower learning rate" in result.err
    assert "Trying again" not in result.err
    assert (single.folder / "result.json").stat().st_mtime_ns == written


@posix_only
@pytest.mark.parametrize("number", [signal.SIGTERM, SIGKILL])
@whole_episodes
def test_when_a_sweep_is_ended_its_workers_stop_and_it_resumes_exactly(
    cli, run, tiny, in_this_process, number
):
    flags = ("--dataset", tiny, "--replay", "orl", "--steps", 1500, "--no-reference", *SMALL_FLAGS)
    flags += ("--set", "checkpoint_seconds=0")
    process = start_cli("sweep", *flags)
    folder = wait_for(lambda: in_its_second_task("results/runs"))
    process.send_signal(number)
    _, errors = process.communicate(timeout=60)  # The worker holds these pipes until it ends.
    assert not (folder / "result.json").exists()
    assert number == SIGKILL or (process.returncode, "Traceback" in errors) == (143, False)
    assert cli("sweep", *flags).status == 0
    assert numbers(cl_orl.load_run(folder)) == numbers(run(replay="orl", steps=1500, threads=1))


def test_workers_are_spread_over_the_gpus(monkeypatch):
    monkeypatch.setattr("torch.cuda.is_available", lambda: True)
    monkeypatch.setattr("torch.cuda.device_count", lambda: 2)
    monkeypatch.setattr("cl_orl.training.devices._fault_of", lambda device: "")
    monkeypatch.setattr("cl_orl.sweeps.workers.usable_cores", lambda: 64)
    assert worker_devices(None, "auto", 1) == ["cuda:0", "cuda:1"] * 8
    assert worker_devices(3, "cuda:1", 1) == ["cuda:1"] * 3
    assert worker_devices(None, "cpu", 4) == ["cpu"] * 16


def test_a_type_s_own_keys_can_be_swept_and_those_of_another_type_are_refused(tiny):
    own = "algo.optim_factory.lr_scheduler_factory"
    given = {f"{own}.type": "cosine_annealing", f"{own}.T_max": [10, 20]}
    work = cl_orl.sweep(tiny, algo="d3rlpy:BC", set=given, reference=False, dry_run=True, **QUICK)
    assert sum("T_max=" in label and "first" not in label for label in work.work) == 2
    given = {"algo.encoder_factory.type": "simba", "algo.encoder_factory.hidden_units": "8,8"}
    with pytest.raises(cl_orl.UsageError, match="Unknown setting"):
        cl_orl.sweep(tiny, algo="bc", set=given, dry_run=True, **QUICK)


def test_datasets_in_memory_that_differ_in_one_row_are_two():
    first, second = (make_columns(2000, timeouts=(999, 1999)) for _ in range(2))
    second["rewards"][1000] = 5
    datasets = [{"tasks": [{"data": columns}]} for columns in (first, second)]
    assert len(cl_orl.sweep(datasets, dry_run=True, **QUICK)) == 2
