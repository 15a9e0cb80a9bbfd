"""Checkpoints, policies and cached models hold what was written to them, or say that they don't."""

import logging
import os
import shutil
import stat
from pathlib import Path

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from safetensors.torch import load_file, save_file

import cl_orl
from cl_orl.core.policy import LearnerPolicy
from cl_orl.files import remove_leftovers
from cl_orl.training.checkpoint.policy_files import PolicyFiles
from cl_orl.training.checkpoint.tensor_files import read_tensors, readable, write_tensors
from cl_orl.training.scaling import Scaling
from tests.helpers import (
    ROOT,
    eager_if_short,
    make_learner,
    make_rows,
    make_world,
    posix_only,
    short_episodes,
)

pytestmark = [short_episodes, eager_if_short]

TENSORS = {
    "weights": torch.arange(1.0, 13).reshape(3, 4),
    "half": torch.ones(3, dtype=torch.bfloat16),
    "step": torch.tensor(7),
    "mask": torch.tensor([True, False]),
    "column": torch.arange(4.0)[::4],
    "nothing": torch.empty(0, 3),
}


def zero_some_weights(path, name):
    content = path.read_bytes()
    start = content.index(load_file(path)[name].numpy().tobytes())
    path.write_bytes(content[:start] + bytes(16) + content[start + 16 :])


@given(place=st.floats(0, 1, exclude_max=True), bit=st.integers(0, 7))
def test_no_flipped_bit_changes_what_is_read(tmp_path_factory, place, bit):
    path = tmp_path_factory.mktemp("flipped") / "file"
    write_tensors(path, TENSORS, {"task": 1})
    torch.testing.assert_close(read_tensors(path)[0], TENSORS)
    content = bytearray(path.read_bytes())
    content[int(place * len(content))] ^= 1 << bit
    path.write_bytes(content)
    with pytest.raises(cl_orl.UsageError, match="is damaged"):
        read_tensors(path)


@pytest.mark.parametrize("released", [True, False])
@pytest.mark.parametrize("fault", ["zeroed", "renamed"])
def test_a_policy_that_is_not_the_one_scored_is_refused(run, released, fault):
    stored = ROOT / "tests/stored/format1/finished"
    finished = cl_orl.load_run(shutil.copytree(stored, "old")) if released else run()
    first, last = (finished.folder / "policies" / finished.policies[row][0] for row in (0, -1))
    if fault == "zeroed":
        zero_some_weights(last, "weights.actor")
    else:
        shutil.copy(first, last)
    with pytest.raises(cl_orl.UsageError, match=f"{last.name} is damaged"):
        finished.policy(0)


def test_saving_a_policy_again_mends_its_file_and_leaves_an_intact_one_alone(tmp_path):
    learner = make_learner("bc")
    files, policies = PolicyFiles(learner, [], Scaling.none([5] * 3)), [LearnerPolicy(learner, 0)]
    path = tmp_path / files.save(tmp_path, policies)[0]
    os.utime(path, (0, 0))
    files.save(tmp_path, policies)
    assert path.stat().st_mtime == 0
    zero_some_weights(path, "weights.actor")
    files.save(tmp_path, policies)
    loaded = files.load(path, 0).learner
    torch.testing.assert_close(loaded.snapshot(), learner.snapshot(), atol=0, rtol=0)


def test_a_cached_model_with_zeroed_bytes_is_fitted_anew(tmp_path, monkeypatch, caplog):
    monkeypatch.setenv("CL_ORL_CACHE", str(tmp_path))
    world, config = make_world(make_rows(200), fitted=True), make_learner("mopo").config.dynamics
    first = world.fit(config).tensors
    (path,) = tmp_path.glob("dynamics/*.safetensors")
    zero_some_weights(path, max(first, key=lambda name: first[name].numel()))
    with caplog.at_level(logging.WARNING):
        torch.testing.assert_close(world.fit(config).tensors, first, atol=0, rtol=0)
    assert "fitted anew" in caplog.text


@posix_only
@pytest.mark.parametrize("umask", [0o022, 0o007])
def test_every_file_of_a_run_follows_the_umask(run, umask):
    before = os.umask(umask)
    try:
        folder = run(replay="orl").folder
    finally:
        os.umask(before)
    files = [path for path in folder.rglob("[!.]*") if path.is_file()]
    assert {stat.S_IMODE(path.stat().st_mode) for path in files} == {0o666 & ~umask}


@pytest.mark.parametrize(
    ("error", "message"),
    [
        (PermissionError(13, "Permission denied"), "no permission to read"),
        (OSError(116, "Stale file handle"), "Cannot read file: Stale file handle"),
        (torch.OutOfMemoryError("CUDA out of memory. Tried to allocate 2 GiB"), "^CUDA out of"),
    ],
)
def test_a_fault_of_the_machine_is_not_called_damage(error, message):
    with pytest.raises(Exception, match=message) as caught, readable(Path("file")):
        raise error
    assert "damaged" not in str(caught.value)


def test_leftovers_of_killed_writes_go_and_other_files_stay(tmp_path):
    folder = tmp_path / "run"
    (folder / ".weights.0123abcd.partial").mkdir(parents=True)
    (folder / ".weights.0123abcd.partial" / ".tmpAbC123").touch()
    (folder / ".weights.4567abcd.partial").touch()
    (folder / ".tmpBlank1").write_bytes(bytes(100))
    save_file({"json": torch.ones(3, dtype=torch.uint8)}, folder / ".tmpOurs12")
    others = {".tmpTheirs", ".tmp", ".weights.notes.partial", ".other.0123abcd.partial"}
    for name in others:
        (folder / name).write_text("a user's")
    remove_leftovers(folder, "weights")
    assert {path.name for path in folder.iterdir()} == others
