import hashlib
from types import SimpleNamespace

import numpy as np
import pytest

import cl_orl
from cl_orl.data import transitions
from cl_orl.data.transitions import COLUMNS, Transitions
from cl_orl.tasks.plan import make_plan
from cl_orl.tasks.sequence import prepare
from tests.helpers import columns_of, write_hdf5


def some_rows(seed):
    states, actions = np.random.default_rng(seed).uniform(-1, 1, (2, 41, 3)).astype(np.float32)
    ends, episodes = np.zeros(40, bool), np.zeros(40, np.int64)
    return Transitions(states[:-1], actions[1:], actions[1:, 0].copy(), states[1:], ends, episodes)


def plain_fingerprint(data):
    columns = ((name, getattr(data, name)) for name in COLUMNS)
    parts = (f"{name} {x.dtype} {x.shape}".encode() + x.tobytes() for name, x in columns)
    return hashlib.sha256(b"".join(parts)).hexdigest()


@pytest.mark.parametrize("name", COLUMNS)
def test_a_fingerprint_follows_a_change_in_place(name):
    data = some_rows(0)
    before = data.fingerprint()
    assert before == data.fingerprint() == plain_fingerprint(data)
    getattr(data, name)[7] = 1
    assert before != data.fingerprint() == plain_fingerprint(data)


def test_a_dataset_is_hashed_once_however_often_it_is_read(tmp_path, monkeypatch):
    digests = []
    counting = SimpleNamespace(sha256=lambda: digests.append(hashlib.sha256()) or digests[-1])
    monkeypatch.setattr(transitions, "hashlib", counting)
    path = write_hdf5(tmp_path / "rows.hdf5", columns_of(some_rows(17)))
    (task,) = prepare(make_plan({"tasks": [{"data": str(path)}]}))
    task.load(), task.load()
    assert [digest.hexdigest() for digest in digests] == [task.provenance["sha256"]]


def test_a_file_that_changes_after_it_was_read_is_refused(tmp_path):
    data = some_rows(2)
    path = write_hdf5(tmp_path / "rows.hdf5", columns_of(data))
    (task,) = prepare(make_plan({"tasks": [{"data": str(path)}]}))
    task.load()
    data.rewards[[3, 4]] = data.rewards[[4, 3]]
    write_hdf5(path, columns_of(data))
    with pytest.raises(cl_orl.UsageError, match="changed during the run"):
        task.load()
