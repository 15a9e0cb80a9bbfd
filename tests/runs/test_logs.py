import struct

import numpy as np
import pytest
from tensorboardX import SummaryWriter
from tensorboardX.proto.event_pb2 import Event

from cl_orl import UsageError
from cl_orl.training.task_trainer import TaskTrainer
from cl_orl.training.updater import Updater
from tests.forked import python_output
from tests.helpers import SMALL_FLAGS, eager_if_short, short_episodes, whole_episodes

pytestmark = [short_episodes, eager_if_short]


def column(run, name):
    """(task, updates, value) for each point."""
    return np.loadtxt(run.folder / "training_logs" / "csv" / f"{name}.csv", delimiter=",", ndmin=2)


def test_csv_has_each_evaluation_and_each_block_s_mean_loss(run, monkeypatch):
    critic_losses, update = [], Updater.update

    def watch(self, *arguments):
        critic_losses.append(float((losses := update(self, *arguments))[0][1]))
        return losses

    monkeypatch.setattr("cl_orl.training.task_trainer.is_capturable", lambda cls: False)
    monkeypatch.setattr(Updater, "update", watch)
    result = run(steps=200, set={"eval_points": 2})
    means = np.reshape(critic_losses, (4, 100)).mean(1)
    expected = np.column_stack([[0, 0, 1, 1], [100, 200, 300, 400], means])
    np.testing.assert_allclose(column(result, "critic_loss"), expected)
    points = [[point["updates"], point["returns"][1]] for point in result.curves]
    assert column(result, "task_1_return")[:, 1:].tolist() == points


def test_a_resumed_run_logs_no_point_twice(run, tmp_path, monkeypatch):
    whole, end = run(steps=200), TaskTrainer.end
    with monkeypatch.context() as patch:
        patch.setattr(TaskTrainer, "end", lambda self: 1 / (1 - self.task.index) and end(self))
        with pytest.raises(ZeroDivisionError):
            run(steps=200, out=tmp_path / "cut")
    resumed = run(steps=200, out=tmp_path / "cut")
    for name in ("actor_loss", "task_0_score"):
        assert column(resumed, name).tolist() == column(whole, name).tolist()


def scalars(path):
    """A TensorBoard file is records of a length, a checksum, an event and another checksum."""
    content = path.read_bytes()
    while content:
        (length,) = struct.unpack_from("<Q", content)
        event, content = Event.FromString(content[12 : 12 + length]), content[16 + length :]
        yield from ((it.tag, event.step, it.simple_value) for it in event.summary.value)


def test_tensorboard_has_the_same_points_by_update(run):
    result = run(set={"logs": "csv,tensorboard"})
    (path,) = (result.folder / "training_logs" / "tensorboard").rglob("events.*")
    found = [point[1:] for point in scalars(path) if point[0] == "metrics/task_0_return"]
    np.testing.assert_allclose(found, column(result, "task_0_return")[:, 1:], rtol=1e-6)


@whole_episodes
def test_weights_and_biases_offline(tiny, tmp_path, monkeypatch):
    offline = {"WANDB_MODE": "offline", "WANDB_ERROR_REPORTING": "false", "HOME": str(tmp_path)}
    for name, value in offline.items():
        monkeypatch.setenv(name, value)
    flags = ["--dataset", str(tiny), "--steps", "5", "--set", "logs=wandb", *SMALL_FLAGS]
    assert python_output("-m", "cl_orl", "run", *flags).startswith("tiny (generated data)")
    (path,) = tmp_path.glob("wandb/offline-run-*/*.wandb")
    assert all(name in path.read_bytes() for name in (b"critic_loss", b"task_1_score", b"algo.tau"))


def test_logs_are_no_part_of_a_run_s_identity_and_can_be_off(run):
    silent = run(out=None, set={"logs": "none"})
    assert not (silent.folder / "training_logs").exists()
    assert run(out=None).folder == silent.folder


def test_a_missing_extra_is_named(run, monkeypatch):
    monkeypatch.setattr("cl_orl.runs.logs.find_spec", lambda name: None)
    with pytest.raises(UsageError, match=r"cl-orl\[tensorboard\]"):
        run(set={"logs": "tensorboard"})


def test_the_map_of_kept_states_shows_the_selector_s_rows_among_the_data(run):
    result = run(replay="orl", select="coverage", memory=30)
    assert [path.name for path in (result.folder / "kept").iterdir()] == ["0.npz"]
    with np.load(result.folder / "kept" / "0.npz") as file:
        data, kept = file["data"], file["kept"]
    assert (data.shape, kept.shape) == ((600, 2), (30, 2))
    assert np.abs(kept[:, None] - data).sum(2).min(1).max() < 1e-4
    assert data[:, 0].var() > data[:, 1].var() > 1


@pytest.mark.parametrize("name", ["critic_loss.csv", "params.json"])
def test_logs_that_no_run_wrote_are_not_replaced(run, tmp_path, name):
    theirs = tmp_path / "out" / "training_logs" / "csv" / name
    theirs.parent.mkdir(parents=True)
    theirs.write_text('{"batch_size": 256}')
    with pytest.raises(UsageError, match="no run of cl-orl wrote"):
        run(out="out")
    assert theirs.read_text() == '{"batch_size": 256}'


def test_a_user_s_files_beside_the_logs_outlast_starting_and_resuming(run, tmp_path):
    logs, both = tmp_path / "out" / "training_logs", {"logs": "csv,tensorboard"}
    with SummaryWriter(logs / "tensorboard" / "runs" / "d3rlpy") as writer:
        writer.add_scalar("metrics/critic_loss", 1.0)
        writer.add_scalar("metrics/time_step", 1.0)
    (logs / "csv").mkdir()
    (logs / "csv" / "notes.csv").write_text("mine")
    theirs = {path: path.read_bytes() for path in logs.rglob("*") if path.is_file()}
    whole = column(first := run(out="out", set=both), "critic_loss")
    (logs / "csv" / "smoothed_critic_loss.csv").write_text("0,1,2.0")
    theirs[logs / "csv" / "smoothed_critic_loss.csv"] = b"0,1,2.0"

    (first.folder / "result.json").unlink()
    assert column(run(out="out", set=both), "critic_loss").tolist() == whole.tolist()
    assert {path: path.read_bytes() for path in theirs} == theirs
    assert len(list(logs.glob("tensorboard/runs/out/events.*"))) == 1


def test_the_map_of_kept_states_replaces_no_other_file(run, tmp_path):
    (tmp_path / "out" / "kept").mkdir(parents=True)
    np.savez("out/kept/0.npz", observations=np.ones(3))
    run(replay="orl", out="out")
    with np.load("out/kept/0.npz") as file:
        assert list(file) == ["observations"]
