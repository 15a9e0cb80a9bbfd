import gc
import itertools
import logging
import os
import sys
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from types import SimpleNamespace

import pytest
import torch
from hypothesis import settings
from joblib.externals.loky import ProcessPoolExecutor

import cl_orl
from cl_orl.cli.main import main
from cl_orl.envs.cheetah import MacawCheetah
from cl_orl.runs.prepared import PreparedRun
from cl_orl.training.capture.repeater import capturing
from cl_orl.training.devices import cpu_threads
from tests.forked import CAN_FORK, ForkContext
from tests.helpers import ROOT, InThisProcess, small_settings, write_sequence

settings.register_profile("quick", derandomize=True, deadline=None, max_examples=30, database=None)
settings.load_profile("quick")
# Recording a step makes so many objects that collecting after every 700 takes 6% of the time.
gc.set_threshold(50_000, 20, 20)
# pytest listens to every logger, which makes PyTorch's tracers describe each step of an export.
logging.disable(logging.DEBUG)


def pytest_addoption(parser):
    parser.addoption(
        "--exhaustive", action="store_true", help="run every combination, not a covering subset"
    )


def pytest_configure(config):
    config.addinivalue_line("markers", "exhaustive: a case that runs only with --exhaustive")
    config.addinivalue_line("markers", "horizon(steps, *robots): a shorter time limit")


def pytest_collection_modifyitems(config, items):
    if not config.getoption("exhaustive"):
        config.hook.pytest_deselected(items=[x for x in items if "exhaustive" in x.keywords])
        items[:] = [x for x in items if "exhaustive" not in x.keywords]


def pytest_collection_finish():
    gc.freeze()  # Every collection of garbage would otherwise search all the libraries' objects.


@pytest.fixture(scope="session", autouse=True)
def _isolated(tmp_path_factory):
    torch.set_num_threads(1)
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("CL_ORL_CACHE", str(tmp_path_factory.mktemp("cache")))
        patch.setenv("PYTHONPATH", str(ROOT))
        patch.setenv("OMP_NUM_THREADS", "1")
        yield


@pytest.fixture(autouse=True)
def _in_scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("D4RL_DATASET_DIR", str(tmp_path / "d4rl"))
    monkeypatch.setenv("MINARI_DATASETS_PATH", str(tmp_path / "minari"))
    # No test may reach a real host: a download has no address unless a test gives it its own.
    monkeypatch.setattr("cl_orl.data.official.D4RL_URLS", ())
    monkeypatch.setattr("cl_orl.data.official.MINARI_URLS", ())


@pytest.fixture(autouse=True)
def _horizon(request, tmp_path_factory, monkeypatch):
    """Apply that mark to MACAW's cheetah and any robots that it names. Their data is kept apart."""
    if mark := request.node.get_closest_marker("horizon"):
        steps, *robots = mark.args
        for robot in (MacawCheetah, *robots):
            monkeypatch.setattr(robot, "horizon", steps)
        name = "_".join(["cache", str(steps), *(robot.__name__ for robot in robots)])
        monkeypatch.setenv("CL_ORL_CACHE", str(tmp_path_factory.getbasetemp() / name))


@pytest.fixture
def real_data():
    if "CL_ORL_REAL_DATA" not in os.environ:
        pytest.skip("CL_ORL_REAL_DATA does not name a folder of recordings from other projects")
    return Path(os.environ["CL_ORL_REAL_DATA"])


@pytest.fixture
def tiny(tmp_path):
    """A sequence file: cheetah_dir with 600 transitions a task."""
    return write_sequence(tmp_path / "tiny.json", 0, 1)


@pytest.fixture
def run(tiny, tmp_path):
    """`cl_orl.run` with small networks, into a new folder unless `out` is given."""
    counter = itertools.count()

    def small_run(dataset=tiny, set=(), **options):
        defaults = {"steps": 20, "device": "cpu", "progress": False}
        defaults["out"] = tmp_path / f"run{next(counter)}"
        small = small_settings(options.get("algo", "td3_plus_bc"))
        return cl_orl.run(dataset, set=small | dict(set), **defaults | options)

    return small_run


@pytest.fixture
def kernels():
    """cl-orl's CPU kernels, as in a run. They halve the time of many captured updates."""
    with cpu_threads(1):
        yield


@pytest.fixture
def in_this_process(monkeypatch):
    monkeypatch.setattr("cl_orl.sweeps.api.LocalWorkers", InThisProcess)


@pytest.fixture
def forked_workers(monkeypatch):
    """A sweep's workers are real processes, which start at once."""
    if CAN_FORK:
        pool = partial(ProcessPoolExecutor, context=ForkContext())
        monkeypatch.setattr("cl_orl.sweeps.processes.ProcessPoolExecutor", pool)


@pytest.fixture
def _eager_if_short(monkeypatch):
    """A whole run is not captured unless a task has over 30 updates, or an episode 30 steps."""
    usual = PreparedRun._running_users_code

    @contextmanager
    def running(prepared):
        general = prepared.run.settings.general
        horizons = [task.env.horizon for task in prepared.run.sequence if task.env]
        with usual(prepared), capturing(max([general.steps + general.online, *horizons]) > 30):
            yield

    monkeypatch.setattr(PreparedRun, "_running_users_code", running)


@pytest.fixture
def cli(monkeypatch, capsys):
    """The command line, inside this process."""

    def call(*arguments):
        monkeypatch.setattr(sys, "argv", ["cl-orl", *map(str, arguments)])
        with pytest.raises(SystemExit) as stop:
            main()
        out, err = capsys.readouterr()
        return SimpleNamespace(status=stop.value.code, out=out, err=err)

    return call
