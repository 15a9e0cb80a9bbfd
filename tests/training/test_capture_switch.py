"""With capture off, no step is recorded and no number differs."""

import json
import random
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch

from cl_orl.training.capture import repeater as capture
from cl_orl.training.capture.repeater import Repeater, capturing
from tests.helpers import numbers, short_episodes, small_settings

pytestmark = short_episodes

MOPO = {"algo": "mopo", "steps": 80, "set": small_settings("mopo")}


@pytest.fixture
def recorded(monkeypatch):
    """The steps that get recorded."""
    steps, record = [], capture.record
    monkeypatch.setattr(capture, "record", lambda *given: steps.append(given[0]) or record(*given))
    return steps


def test_it_covers_updates_rollouts_and_the_fitting_of_models(run, recorded):
    with capturing(False):
        eager = run(**MOPO, seed=71)
    assert not recorded
    assert numbers(run(**MOPO, seed=71)) == numbers(eager)
    assert recorded


def test_it_leaves_the_runs_of_other_threads_alone():
    def records():
        return Repeater("Steps", torch.device("cpu")).records

    with capturing(False), ThreadPoolExecutor(1) as pool:
        assert (records(), pool.submit(records).result()) == (False, True)
    assert records()


def test_the_setting_runs_every_step_eagerly_and_makes_no_other_run(run, recorded, tmp_path):
    eager = run(**MOPO | {"set": MOPO["set"] | {"capture": False}}, seed=72, out=tmp_path / "a")
    assert not recorded
    assert "capture" not in json.dumps(eager.config)
    assert numbers(run(**MOPO, seed=72, out=tmp_path / "a")) == numbers(eager)
    assert not recorded  # It was finished already.
    assert numbers(run(**MOPO, seed=72, out=tmp_path / "b")) == numbers(eager)
    assert recorded


def test_another_thread_s_draws_fail_no_run(run):
    """A Dask worker's threads draw from Python's generator at any time."""
    finished = threading.Event()

    def draw():
        while not finished.wait(0.0002):
            random.random()

    threading.Thread(target=draw).start()
    try:
        disturbed = run(replay="si", steps=200, set={"checkpoint_seconds": 0})
    finally:
        finished.set()
    assert disturbed.policies == run(replay="si", steps=200).policies
