import random
import signal
import time

import numpy as np
import pytest
import torch

from cl_orl import DivergedError, Replay, Strategy, UsageError, load_run
from cl_orl.training.checkpoint import tensor_files
from cl_orl.training.checkpoint.checkpointer import Checkpointer
from cl_orl.training.checkpoint.tensor_files import read_tensors
from cl_orl.training.task_trainer import TaskTrainer
from tests.helpers import (
    SIGKILL,
    SMALL_FLAGS,
    case,
    eager_if_short,
    numbers,
    posix_only,
    short_episodes,
    start_cli,
    start_new_cli,
    whole_episodes,
)

pytestmark = [short_episodes, eager_if_short]

OFTEN = {"checkpoint_seconds": 0}


class Stateful(Replay):
    """Keeps several kinds of state, and draws on every global generator."""

    def begin_task(self, task, learner):
        self.anchors = learner.snapshot()
        self.teacher = learner.copy()
        self.calls = 0

    def add_loss(self, update, group):
        self.calls += 1
        scale = np.random.rand() + random.random() + self.calls / 1000
        self.anchors[group.name].lerp_(group.network.weights.detach(), 0.01)
        drift = (group.network.weights - self.anchors[group.name]).square().sum()
        return scale * drift * self.teacher.act(update.batch.observations, 0).abs().mean()


class PowerCutError(Exception):
    pass


def position(folder):
    path = folder / "checkpoint.safetensors"
    history = read_tensors(path)[1]["record"] if path.exists() else {"task": 0, "step": 0}
    return history["task"], history["step"]


@pytest.mark.parametrize(
    "replay",
    ["orl", "independent", Stateful, *(case(x, by_default=False) for x in ("none", "bc", "joint"))],
)
def test_a_run_stopped_after_every_checkpoint_ends_the_same(run, replay, tmp_path, monkeypatch):
    options = {
        "replay": replay,
        "steps": 151,
        "tasks": [0, 1, 0],
        "set": OFTEN | {"eval_points": 2},
    }
    whole, save, stops = run(**options), Checkpointer.save, []

    def save_and_stop(self, path, tensors, content):
        save(self, path, tensors, content)
        if content:  # The preflight check's checkpoint has none.
            raise PowerCutError

    monkeypatch.setattr(Checkpointer, "save", save_and_stop)
    while len(stops) < 20:
        try:
            resumed = run(**options, out=tmp_path / "cut")
            break
        except PowerCutError:
            stops.append(position(tmp_path / "cut"))
    assert stops == [(task, step) for task in range(3) for step in (0, 100, 151)] + [(3, 0)]
    assert numbers(resumed) == numbers(whole)


SCHEDULED = {
    "algo.actor_optim_factory.lr_scheduler_factory.type": "cosine_annealing",
    "algo.actor_optim_factory.lr_scheduler_factory.T_max": 90,
}


@pytest.mark.parametrize(
    ("algo", "replay", "settings"),
    [
        ("cql", "bc", {"replay_critic": False, "n_begin_steps": 105}),
        ("combo", "orl", {}),
        ("mopo", "bc", {"replay_model": True, "algo.carried_model_steps": 110}),
        ("d3rlpy:ReBRAC", Stateful, SCHEDULED),
        ("diffusion_ql", "bc", {}),
        ("diffusion_dice", "orl", {"algo.behaviour_share": 0.95}),
        ("qvpo", "orl", {"algo.entropy_weight": 0.02}),
        ("gmpo", "joint", {"algo.variant": "softmax_static", "algo.path": "otcfm"}),
    ],
)
def test_every_kind_of_learner_resumes_exactly(run, algo, replay, settings, tmp_path, monkeypatch):
    options = {"algo": algo, "replay": replay, "steps": 111, "set": OFTEN | settings}
    whole, save, resumed = run(**options), Checkpointer.save, None

    def save_and_stop(self, path, tensors, content):
        save(self, path, tensors, content)
        if content and content["record"]["step"] in (100, 200):
            raise PowerCutError

    monkeypatch.setattr(Checkpointer, "save", save_and_stop)
    stops = 0
    while resumed is None:
        try:
            resumed = run(**options, out=tmp_path / "cut")
        except PowerCutError:
            stops += 1
    assert stops >= 2
    assert (numbers(resumed), resumed.dynamics) == (numbers(whole), whole.dynamics)


@posix_only
@pytest.mark.parametrize(
    ("number", "start"),
    [(SIGKILL, start_cli), (signal.SIGTERM, start_cli), (signal.SIGINT, start_new_cli)],
)
@whole_episodes
def test_a_process_ended_inside_its_second_task_resumes_exactly(run, tiny, tmp_path, number, start):
    out, steps = tmp_path / "killed", 1500
    # A signal that can be caught must save by itself; kill -9 falls back on the last checkpoint.
    seconds = 0 if number == SIGKILL else 1000
    flags = ["--steps", steps, "--out", out, "--device=cpu", f"--set=checkpoint_seconds={seconds}"]
    with start("run", "--dataset", tiny, "--replay", "orl", *flags, *SMALL_FLAGS) as process:
        while position(out) < (1, 200 if number == SIGKILL else 0):
            assert process.poll() is None, process.communicate()
            time.sleep(0.01)
        time.sleep(0.1)
        process.send_signal(number)
        _, errors = process.communicate()
    assert process.returncode == (-number if number == SIGKILL else 128 + number)
    assert "Traceback" not in errors
    assert "Gym" not in errors  # Only a new interpreter imports it.
    assert (1, 0) < position(out) < (1, steps)
    assert numbers(run(replay="orl", steps=steps, out=out)) == numbers(
        run(replay="orl", steps=steps)
    )


def test_a_finished_run_is_only_reprinted(cli, tiny, monkeypatch):
    command = ("run", "--dataset", tiny, "--steps", 5, *SMALL_FLAGS)
    first = cli(*command)
    monkeypatch.delattr(TaskTrainer, "train_block")
    again = cli(*command, "--threads", 2)
    assert (again.status, again.out) == (0, first.out)


def test_other_settings_are_refused_and_nothing_is_lost(run):
    finished = run(replay="orl")
    with pytest.raises(UsageError, match="memory is 1000 there and 50 here"):
        run(replay="orl", memory=50, out=finished.folder)
    assert load_run(finished.folder) == finished


def test_a_folder_with_a_foreign_result_is_left_alone(run, tmp_path):
    (tmp_path / "result.json").write_text("precious")
    with pytest.raises(UsageError, match="another --out"):
        run(out=tmp_path)
    assert (tmp_path / "result.json").read_text() == "precious"


@whole_episodes
def test_a_second_process_in_the_folder_is_refused(cli, tiny, tmp_path):
    command = ("run", "--dataset", tiny, "--steps", 10**8, "--out", "busy", *SMALL_FLAGS)
    with start_cli(*command) as process:
        while not (tmp_path / "busy" / "run.json").exists():
            assert process.poll() is None, process.communicate()
            time.sleep(0.05)
        try:
            second = cli(*command)
        finally:
            process.kill()
    assert second.status == 2
    assert "Another process" in second.err


def test_a_write_that_fails_halfway_leaves_the_last_checkpoint(run, tmp_path, monkeypatch):
    save, calls = tensor_files.save_file, []

    def fill_the_disk(tensors, path):
        calls.append("checkpoint" in path.name)
        save(tensors, path)
        if sum(calls) == 3:
            path.write_bytes(path.read_bytes()[:100])
            raise OSError("No space left on device")

    with monkeypatch.context() as patch:
        patch.setattr(tensor_files, "save_file", fill_the_disk)
        with pytest.raises(OSError, match="No space"):
            run(steps=300, set=OFTEN, out="full")
    assert position(tmp_path / "full") == (0, 100)
    assert not list((tmp_path / "full").glob("*.partial"))
    resumed = run(steps=300, out="full", threads=2)
    assert [machine["threads"] for machine in resumed.provenance["resumed_from"]] == [1]


def test_a_damaged_checkpoint_is_named(run):
    folder = run().folder
    (folder / "result.json").unlink()
    (folder / "checkpoint.safetensors").write_bytes(b"cut off")
    with pytest.raises(UsageError, match=r"checkpoint.safetensors is damaged"):
        run(out=folder)


def test_a_loss_that_is_not_finite_names_its_step_and_keeps_the_last_checkpoint(run, tmp_path):
    class Explodes(Strategy):
        def add_loss(self, update, group):
            if (update.task.index, update.step, group.name) == (1, 136, "actor"):
                return group.network.weights.sum() * torch.nan
            return None

    with pytest.raises(DivergedError, match="actor loss was nan at step 137 of task 1"):
        run(replay=Explodes, steps=300, set=OFTEN, out="nan")
    assert position(tmp_path / "nan") == (1, 100)
    tensors, _ = read_tensors(tmp_path / "nan" / "checkpoint.safetensors")
    assert all(tensor.isfinite().all() for tensor in tensors.values())


def test_weights_spoilt_by_a_block_s_last_update_are_not_saved(run, tmp_path):
    class SpoilsGradient(Strategy):
        def change_gradient(self, update, group, gradient):
            if update.step == 99 and group.name == "actor":  # No loss is taken after this one.
                gradient[0] = torch.nan

    with pytest.raises(DivergedError, match="actor weights are not finite at step 100 of task 0"):
        run(replay=SpoilsGradient, steps=300, set=OFTEN, out="nan")
    assert position(tmp_path / "nan") == (0, 0)
