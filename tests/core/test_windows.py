"""Windows against d3rlpy's slices, and as rows of a batch."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from d3rlpy.dataset import BasicTrajectorySlicer, Episode
from hypothesis import given
from hypothesis import strategies as st

from cl_orl import Batch, UsageError, Window, windows_of
from cl_orl.core.windows import Episodes
from cl_orl.strategies.base.memory import Memory, WholeTasks
from cl_orl.testing.miniature import learn
from cl_orl.testing.small import settings_for
from tests.helpers import make_columns, make_rows

LENGTHS = st.lists(st.integers(1, 7), min_size=1, max_size=5)


def episodes_of(lengths, window, task=0):
    rows = make_rows(sum(lengths), task)
    ids = torch.arange(len(lengths)).repeat_interleave(torch.tensor(lengths))
    return Episodes.of(replace(rows, terminals=0 * rows.terminals), ids, window)


@given(LENGTHS, st.integers(1, 6))
def test_windows_into_the_past_are_d3rlpy_s(lengths, size):
    data = episodes_of(lengths, window := Window(before=size - 1))
    columns = (x.split(lengths) for x in (data.observations, data.actions, data.rewards[:, None]))
    episodes = [Episode(*(x.numpy() for x in own), False) for own in zip(*columns, strict=True)]
    slices = [BasicTrajectorySlicer()(x, end, size) for x in episodes for end in range(x.size())]
    found = windows_of(data, window)._asdict()
    found["masks"] = found.pop("mask")
    for name, ours in found.items():
        theirs = np.stack([getattr(each, name) for each in slices]).reshape(ours.shape)
        np.testing.assert_allclose(ours, theirs, atol=1e-5, err_msg=name)


@given(LENGTHS, st.integers(0, 3), st.integers(0, 3))
def test_no_window_leaves_its_episode(lengths, before, after):
    data = episodes_of(lengths, window := Window(before, after))
    padded = (torch.nn.functional.pad(x, (before, after)) for x in data.rewards.split(lengths))
    expected = torch.cat([rewards.unfold(0, window.size, 1) for rewards in padded])
    found = windows_of(data, window)
    assert torch.equal(found.rewards, expected)
    assert torch.equal(found.mask > 0, expected != 0)


def test_a_terminal_ends_a_window_s_episode():
    rows = replace(make_rows(4), rewards=torch.ones(4), terminals=torch.tensor([0.0, 1, 0, 0]))
    found = windows_of(Episodes.of(rows, torch.zeros(4), window := Window(before=1)), window)
    assert found.timesteps.tolist() == [[0, 1], [1, 2], [0, 1], [1, 2]]
    assert found.returns_to_go.tolist() == [[0, 2], [2, 1], [0, 2], [2, 1]]


@pytest.mark.parametrize("memory", [Memory(), WholeTasks(40)], ids=["kept", "whole"])
def test_a_row_keeps_its_window_in_memory_and_in_a_joined_batch(memory):
    tasks = [episodes_of([6, 4], window := Window(2, 1), task) for task in range(2)]
    for data in tasks:
        memory.add(data)
    order = torch.randperm(20)
    found = windows_of(memory.rows[order], window)
    joined = windows_of(Batch.concatenate(tasks), window)
    apart = zip(*(windows_of(data, window) for data in tasks), strict=True)
    for ours, together, parts in zip(found, joined, apart, strict=True):
        assert torch.equal(together, torch.cat(parts))
        assert torch.equal(ours, together[order])


def test_a_made_up_row_is_an_episode_of_one_step():
    data = episodes_of([5], window := Window(before=2))
    for rows in (make_rows(1), Batch.concatenate([data[[4]], make_rows(1)])):
        assert windows_of(rows, window).timesteps[-1].tolist() == [0, 0, 1]


def test_a_new_scale_reaches_every_state_of_a_window():
    rows = episodes_of([5], window := Window(before=2))[:]
    doubled = windows_of(rows.with_states(lambda states: 2 * states), window)
    assert torch.equal(doubled.observations, 2 * windows_of(rows, window).observations)


@pytest.mark.parametrize(("option", "windows"), [({}, [3, 3]), ({"memory_total": 15}, [2, 3])])
def test_a_window_costs_its_steps(option, windows, monkeypatch):
    sizes = []
    monkeypatch.setattr(Memory, "__bool__", lambda own: sizes.append(own.sizes) or len(own) > 0, 0)
    learn(settings_for("dt", "orl", None, option))  # 10 rows a task, and windows of 3 steps.
    assert sizes[-1] == windows


def test_a_memory_too_small_for_a_window_is_refused():
    with pytest.raises(UsageError, match="windows have 11 steps"):
        learn(settings_for("dt", "orl", None, {"algo.context_size": 11}))


def test_a_rehearsed_window_counts_once(run):
    tasks = {"tasks": [{"data": make_columns(60, timeouts=[59], successors=True)}] * 2}
    costs = [run(tasks, algo="dt", replay=replay, steps=4).cost for replay in ("orl", "joint")]
    assert [cost["rehearsed_rows"] for cost in costs] == [32, 32]
