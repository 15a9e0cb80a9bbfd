"""A full disk, or a job beyond the free memory, ends in one message and loses nothing."""

import errno
import os
import subprocess
import sys

import numpy as np
import pytest
import torch

from cl_orl import UsageError
from cl_orl.resources import ResourceError, free_memory, shortages_explained, within_free_memory
from tests.forked import start_python
from tests.helpers import (
    SMALL_FLAGS,
    eager_if_short,
    numbers,
    posix_only,
    short_episodes,
    start_new_cli,
    whole_episodes,
)

pytestmark = [short_episodes, eager_if_short]

linux_only = pytest.mark.skipif(sys.platform != "linux", reason="only Linux limits allocations")
MB = 2**20


@pytest.fixture
def little_memory(monkeypatch):
    monkeypatch.setattr("cl_orl.resources.free_memory", lambda: 512 * MB)


@linux_only
@pytest.mark.usefixtures("little_memory")
@pytest.mark.parametrize("allocate", [bytearray, np.zeros, torch.empty])
def test_memory_that_is_not_free_is_refused_only_within_the_context(allocate):
    with within_free_memory():
        allocate(MB)
    with pytest.raises(ResourceError, match="more memory than is free"), within_free_memory():
        allocate(1000 * MB)
    assert len(np.empty(1000 * MB, np.uint8)) == 1000 * MB


@pytest.mark.parametrize(
    ("error", "message"),
    [
        (torch.OutOfMemoryError("CUDA out of memory. Tried to allocate 2.00 GiB"), "GPU memory"),
        (RuntimeError("CUDA error: out of memory"), "GPU memory"),
        (RuntimeError("CUDA error: CUBLAS_STATUS_ALLOC_FAILED when calling"), "GPU memory"),
        (OSError(errno.ENOSPC, "No space left on device", "x.csv"), "Cannot write x.csv: No space"),
    ],
)
def test_each_kind_of_shortage_is_named(error, message):
    with pytest.raises(ResourceError, match=message), shortages_explained():
        raise error


def test_a_shortage_is_not_blamed_on_the_plug_in_that_met_it():
    with pytest.raises(ResourceError, match="more memory"), shortages_explained():
        raise UsageError("Mine failed in a trial.") from MemoryError()


@pytest.mark.parametrize("error", [RuntimeError("shapes differ"), OSError(errno.EIO, "I/O error")])
def test_other_errors_pass_unchanged(error):
    with pytest.raises(type(error)) as caught, within_free_memory():
        raise error
    assert caught.value is error


@pytest.mark.parametrize(
    ("membership", "files", "free"),
    [
        ("0::/job/step", {"job/step/memory.max": "max", "job/step/memory.stat": "anon 1"}, 3072),
        ("0::/job/step", {"job/memory.max": "900", "job/memory.stat": "anon 200\nfile 600"}, 700),
        (
            "4:memory:/hidden\n1:cpu:/",
            {"memory/memory.limit_in_bytes": "900", "memory/memory.stat": "rss 1\ntotal_rss 300"},
            600,
        ),
    ],
)
def test_free_memory_is_the_machine_s_within_any_job_s_limit(tmp_path, membership, files, free):
    files = {f"sys/fs/cgroup/{name}": text for name, text in files.items()}
    files["proc/meminfo"] = "MemTotal: 9 kB\nMemAvailable:   2 kB\nSwapFree: 1 kB\n"
    for name, text in (files | {"proc/self/cgroup": membership}).items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    assert free_memory(tmp_path) == free


@linux_only
@whole_episodes
def test_a_run_beyond_the_free_memory_ends_in_one_message(tiny):
    """In a process of its own, which an abort would end."""
    sizes = [
        "--set=algo.critic_encoder_factory.hidden_units=8192,8192,8192",
        "--set=algo.critic_encoder_factory.hidden_units=1024,1024 --set=algo.n_critics=100",
        "--set=algo.critic_encoder_factory.hidden_units=1024,1024 --set=algo.batch_size=65536",
    ]
    script = f"""
import sys, cl_orl.resources, cl_orl.cli.main
cl_orl.resources.free_memory = lambda: 512 * 2**20
for index, size in enumerate({sizes}):
    sys.argv = ["cl-orl", "run", "--dataset", {str(tiny)!r}, "--steps=2", f"--out={{index}}"]
    sys.argv += ["--device=cpu", "--threads=1", *size.split()]
    try:
        cl_orl.cli.main.main()
    except SystemExit as stop:
        print(stop.code)
"""
    printed, errors = start_python("-c", script).communicate()
    assert printed.split() == ["2"] * len(sizes), errors
    assert errors.count("Error: This needs more memory than is free.") == len(sizes)
    assert "Traceback" not in errors


@posix_only
def test_a_run_that_fills_the_disk_says_so_and_goes_on_once_there_is_room(
    run, cli, tiny, monkeypatch
):
    import resource

    monkeypatch.setattr(sys, "dont_write_bytecode", True)  # Python would keep half a .pyc file.
    whole = run(replay="orl")
    last_checkpoint = (whole.folder / "checkpoint.safetensors").stat().st_size
    command = ["run", "--dataset", tiny, "--replay=orl", "--steps=20", "--device=cpu", "--out=full"]
    before = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (last_checkpoint // 2, before[1]))
    try:
        answer = cli(*command, *SMALL_FLAGS)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, before)
    assert answer.status == 2
    assert "Cannot write full/checkpoint.safetensors: File too large. Free some" in answer.err
    assert numbers(run(replay="orl", out="full")) == numbers(whole)


@posix_only
@whole_episodes
def test_an_export_or_a_log_that_fills_the_disk_raises_one_error_and_prints_nothing(run):
    """In a process of its own, which an abort would end."""
    script = f"""
import pathlib, resource, cl_orl
from cl_orl.runs.logs import open_logs
run = cl_orl.load_run({str(run(algo="bc").folder)!r})
resource.setrlimit(resource.RLIMIT_FSIZE, (2000, 2000))
try:
    run.export("policy.pt2", task=0)
except cl_orl.UsageError as error:
    print(error)
try:
    with open_logs(["tensorboard"], pathlib.Path("logs"), {{}}) as logs:
        for updates in range(1000):
            logs.write({{"updates": updates, "task": 0, "returns": [1.0]}})
except OSError as error:
    print(error)
"""
    command = [sys.executable, "-B", "-c", script]
    done = subprocess.run(command, capture_output=True, text=True, timeout=120)
    assert (done.returncode, done.stdout.count("File too large")) == (0, 2), done.stderr
    assert "Traceback" not in done.stderr


@posix_only
def test_generating_data_on_a_full_disk_ends_in_one_message(tiny, tmp_path):
    """In a process of its own, which a crash in HDF5 would end. It would cut .pyc files short."""
    import resource

    with start_new_cli(
        *("data", "generate", tiny),
        env=os.environ | {"CL_ORL_CACHE": str(tmp_path / "cache"), "PYTHONDONTWRITEBYTECODE": "1"},
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (20_000, 20_000)),
    ) as process:
        _, errors = process.communicate()
    assert (process.returncode, "Traceback" in errors) == (2, False)
    assert "File too large" in errors
