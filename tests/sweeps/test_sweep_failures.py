"""Sweeps whose workers, scheduler or shared files fail. Clusters are real, and on loopback."""

import os
import signal
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from pathlib import Path

import dask
import psutil
import pytest
from distributed import Client

import cl_orl
from cl_orl.runs.folder import RunFolder
from cl_orl.training.checkpoint.tensor_files import read_tensors, write_tensors
from cl_orl.training.task_trainer import TaskTrainer
from tests.forked import start_python
from tests.helpers import (
    SMALL,
    SMALL_FLAGS,
    eager_if_short,
    numbers,
    short_episodes,
    small_settings,
    start_cli,
)

pytestmark = eager_if_short

QUICK = {"steps": 20, "device": "cpu", "progress": False, "set": SMALL}
FOUND = ("--scheduler-file", "scheduler.json")
PLUGINS = """
import os, pathlib, time
from cl_orl import Strategy

class Slow(Strategy):
    '''It goes slowly in the first process that trains it.'''
    def before_update(self, task, learner, step):
        if task.steps > 100:
            first = pathlib.Path("first")
            if not first.exists():
                first.write_text(str(os.getpid()))
            if first.read_text() == str(os.getpid()):
                time.sleep(0.01)

class Spoils(Strategy):
    '''As in CUDA, all that a process does after its first error fails too.'''
    def begin_task(self, task, learner):
        if task.steps == 20:
            first = pathlib.Path("first")
            if not first.exists():
                first.write_text(str(os.getpid()))
            if first.read_text() == str(os.getpid()):
                raise RuntimeError("CUDA error: an illegal memory access was encountered")
"""


@pytest.fixture(autouse=True)
def _plugins(_in_scratch_folder):
    Path("mine.py").write_text(PLUGINS)


@pytest.fixture
def start_dask():
    def kill(process):
        if process.poll() is None:
            for child in psutil.Process(process.pid).children(recursive=True):
                child.kill()
            process.kill()
            process.wait()

    def start(role, *options):
        command = ["-m", f"distributed.cli.dask_{role}", *FOUND, *options]
        command += ["--host", "127.0.0.1", "--no-dashboard", "--dashboard-address", "127.0.0.1:0"]
        command += ["--port=0"] if role == "scheduler" else ["--nthreads=1", "--memory-limit=0"]
        process = start_python(*command)
        stack.callback(kill, process)
        return process

    with ExitStack() as stack:
        yield start


def connect():
    return Client(scheduler_file=FOUND[1], set_as_default=False)


def wait_for(condition, seconds=90):
    deadline = time.monotonic() + seconds
    while not (found := condition()):
        assert time.monotonic() < deadline
        time.sleep(0.02)
    return found


def first_process():
    return int(wait_for(lambda: Path("first").exists() and Path("first").read_text()))


def all_numbers(out):
    return {
        it.parent.name: numbers(cl_orl.load_run(it.parent)) for it in out.glob("[!.]*/result.json")
    }


@pytest.mark.parametrize("how", ["lifetime", "SIGTERM"])
def test_a_worker_that_leaves_hands_its_run_on_at_no_cost(run, tiny, start_dask, how):
    start_dask("scheduler")
    for _ in range(2):
        start_dask("worker", "--no-nanny")
    grid = QUICK | {
        "algo": "bc",
        "steps": 300,
        "replay": "mine.py:Slow",
        "set": small_settings("bc"),
    }
    with connect() as client, ThreadPoolExecutor(1) as thread:
        client.wait_for_workers(2, timeout=120)
        addresses = {pid: address for address, pid in client.run(os.getpid).items()}
        options = {"scheduler": client, "retries": 0, "reference": False, "out": "out"}
        sweep = thread.submit(cl_orl.sweep, tiny, **grid, **options)
        leaving = first_process()
        if how == "SIGTERM":
            os.kill(leaving, signal.SIGTERM)
        else:  # What the worker calls when its --lifetime is over.
            client.run(
                lambda dask_worker: dask_worker.loop.add_callback(dask_worker.close_gracefully),
                workers=[addresses[leaving]],
            )
        assert sweep.result(timeout=120).attrs["failed"] == {}
        assert addresses[leaving] not in client.nthreads()
    assert [*all_numbers(Path("out")).values()] == [numbers(run(**grid, threads=1))]


@pytest.mark.parametrize("ending", ["kill", "terminate", "suspend"])
def test_a_dead_scheduler_ends_the_sweep_with_a_message(tiny, start_dask, ending):
    scheduler = start_dask("scheduler")
    with connect() as client:
        address = client.scheduler.address
    thread = ThreadPoolExecutor(1)
    with dask.config.set({"distributed.comm.timeouts.connect": "2s"}):
        sweep = thread.submit(cl_orl.sweep, tiny, **QUICK, scheduler=address, out="out")
        wait_for(lambda: sweep.done() or list(Path("out").glob(".sweep-*")))
        getattr(psutil.Process(scheduler.pid), ending)()
        with pytest.raises(cl_orl.SweepError, match="scheduler has stopped"):
            sweep.result(timeout=60)
    assert not list(Path("out").glob(".sweep-*"))


def test_a_local_worker_is_replaced_after_a_cuda_error(cli, tiny, forked_workers):
    flags = ("--replay", "mine.py:Spoils", "--seeds", "0,1", "--steps", 20, "--no-reference")
    result = cli("sweep", "--dataset", tiny, *flags, "--workers", 1, *SMALL_FLAGS)
    assert result.status == 0
    assert result.err.count("Trying again, after CudaError: CUDA error: an illegal") == 1
    assert not psutil.pid_exists(first_process())


def test_a_dask_worker_is_replaced_after_a_cuda_error(tiny, start_dask):
    start_dask("scheduler")
    start_dask("worker")
    grid = QUICK | {"replay": "mine.py:Spoils", "seeds": [0, 1], "reference": False}
    with connect() as client:
        assert cl_orl.sweep(tiny, **grid, scheduler=client, retries=1).attrs["failed"] == {}
        assert first_process() not in client.run(os.getpid).values()


def test_a_killed_sweep_ends_its_workers_where_getppid_never_changes(tiny, tmp_path, monkeypatch):
    (site := tmp_path / "site").mkdir()
    (site / "sitecustomize.py").write_text("import os\nos.getppid = lambda pid=os.getppid(): pid")
    monkeypatch.setenv("PYTHONPATH", str(site), prepend=os.pathsep)
    flags = ("--replay", "mine.py:Slow", "--steps", 10**6, "--no-reference", *SMALL_FLAGS)
    sweep = start_cli("sweep", "--dataset", tiny, *flags)  # Its worker is a new interpreter.
    worker = psutil.Process(first_process())
    sweep.kill()
    try:
        sweep.communicate(timeout=20)  # The worker holds these pipes until it ends.
    except subprocess.TimeoutExpired:
        worker.kill()
        raise


@short_episodes
@pytest.mark.parametrize("held", ["independent", ".first_tasks"])
def test_a_sweep_waits_for_work_that_another_process_has(tiny, in_this_process, capsys, held):
    grid = QUICK | {"replay": "orl", "out": "out", "retries": 0}
    folders = cl_orl.sweep(tiny, **grid, dry_run=True)["folder"]
    (folder,) = (Path(name) for name in folders if held in name.rpartition("out")[2])
    with ThreadPoolExecutor(1) as thread:
        with RunFolder(folder).claimed(None):
            sweep = thread.submit(cl_orl.sweep, tiny, **grid)
            wait_for(lambda: sweep.done() or "Waiting for another" in capsys.readouterr().err)
            assert not sweep.done()
        assert sweep.result(timeout=60).attrs["failed"] == {}
    assert len(all_numbers(Path("out"))) == 2


def test_two_sweeps_with_one_out_both_report_their_common_runs(tiny):
    flags = ("--dataset", tiny, "--steps", 600, "--workers", 1, "--retries", 0, *SMALL_FLAGS)
    sweeps = [start_cli("sweep", *flags, "--replay", name) for name in ("none", "none,l2")]
    for sweep in sweeps:
        table, errors = sweep.communicate(timeout=120)
        assert (sweep.returncode, "independent" in table) == (0, True), errors
    assert len(all_numbers(Path("results/runs"))) == 3


def cut(path):
    path.write_bytes(path.read_bytes()[:100])


def zero_some(path):
    content = bytearray(path.read_bytes())
    content[-400:-200] = bytes(200)
    path.write_bytes(content)


def drop_the_weights(path):
    """The file is well formed, so this shows only when a run starts from it."""
    write_tensors(path, {}, read_tensors(path)[1])


@short_episodes
@pytest.mark.parametrize(
    ("pattern", "damage", "trainings"),
    [
        ("learned.safetensors", cut, 1),
        ("learned.safetensors", zero_some, 1),
        ("policies/*", zero_some, 1),
        ("policies/*", Path.unlink, 1),
        ("learned.safetensors", lambda path: cut(path.rename(path.with_stem("checkpoint"))), 1),
        ("learned.safetensors", drop_the_weights, 2),
    ],
)
def test_a_damaged_first_task_is_made_again(
    tiny, in_this_process, monkeypatch, pattern, damage, trainings
):
    grid = QUICK | {"replay": "orl", "out": "out"}
    cl_orl.sweep(tiny, **grid)
    out, trained, train = Path("out"), [], TaskTrainer.train_block
    expected = all_numbers(out)
    for name in expected:
        (out / name).rename(out / f".{name}")
    (shared,) = out.glob(".first_tasks/*")
    damage(next(shared.glob(pattern)))

    def count(self, *arguments, **named):
        trained.append((self.task.index, self.task.steps))
        return train(self, *arguments, **named)

    monkeypatch.setattr(TaskTrainer, "train_block", count)
    assert cl_orl.sweep(tiny, **grid).attrs["failed"] == {}
    assert all_numbers(out) == expected
    assert trained.count((0, 20)) == trainings
