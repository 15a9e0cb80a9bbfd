"""Episode boundaries, which other loaders get wrong without a word."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from cl_orl import load_dataset
from tests.helpers import columns_of, make_columns, write_macaw


@pytest.mark.parametrize(
    ("successors", "kept"), [(True, [0, 1, 2, 3, 4, 5]), (False, [0, 1, 3, 4, 5])]
)
def test_only_a_terminal_stops_bootstrapping(successors, kept):
    columns = make_columns(6, timeouts=[2], terminals=[5], successors=successors)
    data = load_dataset(columns)
    assert np.array_equal(data.observations, columns["observations"][kept])
    assert data.terminals.tolist() == [row == 5 for row in kept]
    assert data.episode_ids.tolist() == [row // 3 for row in kept]


@pytest.mark.parametrize("successors", [True, False])
def test_timed_out_episodes_have_their_own_whole_returns(successors):
    data = load_dataset(make_columns(30, timeouts=[9, 19, 29], successors=successors))
    assert data.returns.tolist() == [10, 10, 10]


@given(
    st.lists(st.tuples(st.sampled_from([2, 3, 9, 701]), st.booleans()), min_size=1, max_size=8),
    st.booleans(),
)
def test_no_transition_crosses_a_reset_and_the_source_is_untouched(episodes, successors):
    lasts = np.cumsum([length for length, _ in episodes]) - 1
    over = np.array([terminal for _, terminal in episodes])
    columns = make_columns(lasts[-1] + 1, 3, 2, lasts[over], lasts[~over], successors)
    columns["infos/row"] = np.arange(lasts[-1] + 1)
    before = {key: column.copy() for key, column in columns.items()}
    data = load_dataset(columns)
    assert np.abs(data.next_observations - data.observations).max() < 1
    assert data.returns.tolist() == [length for length, _ in episodes]
    assert data.terminals.sum() == over.sum()
    assert len(data) == lasts[-1] + 1 - (0 if successors else (~over).sum())
    assert np.array_equal(data.actions, before["actions"][data.infos["row"]])
    assert all(np.array_equal(columns[key], before[key]) for key in before)


def test_an_episode_of_one_timed_out_step_vanishes():
    columns = make_columns(7, timeouts=[0, 3, 4], terminals=[5, 6])
    data = load_dataset(columns)
    assert np.array_equal(data.next_observations, columns["observations"][[2, 3, 5, 6]])
    assert data.returns.tolist() == [3, 1, 1]


def maze_walk(xy, terminals=(), timeouts=()):
    columns = make_columns(len(xy), 29, 8, terminals, timeouts)
    columns["observations"][:, :2] = xy
    return columns | {"rewards": columns["terminals"].astype(float)}


def test_a_teleporting_ant_s_transition_is_dropped_and_counted():
    xy = [(18.4, 21.2), (18.5, 21.2), (18.6, 21.3), (0.8, 0.8), (0.9, 0.8), (1.0, 0.8)]
    data = load_dataset(maze_walk(xy, timeouts=[5]))
    assert data.observations[:, 0].tolist() == pytest.approx([18.4, 18.5, 0.8, 0.9])
    assert data.episode_ids.tolist() == [0, 0, 1, 1]
    assert "1 episodes ended without a flag" in data.repairs[0]


def test_a_run_of_terminals_in_a_maze_is_one_successful_trajectory():
    data = load_dataset(maze_walk([(0.1 * i, 0) for i in range(7)], [2, 3, 4], [6]))
    assert data.returns.tolist() == [1]
    assert data.terminals.tolist() == [0, 0, 1, 1, 1, 0]
    assert data.next_observations[:, 0].tolist() == pytest.approx(np.arange(1, 7) / 10)


def test_goals_stay_aligned_when_timeout_rows_are_dropped():
    columns = make_columns(9, timeouts=[2, 5, 8])
    data = load_dataset(columns | {"infos/goal": columns["observations"][:, :2] + 7})
    assert len(data) == 6
    assert np.array_equal(data.infos["goal"], data.observations[:, :2] + 7)


@pytest.mark.parametrize(
    ("lasts", "remaining"),
    [
        ([199, 399, 599], []),
        ([199, 236, 436], [236]),  # Only the fall at step 37 is a true end.
        ([9, 19, 29], [9, 19, 29]),  # Ten steps are too few for a time limit.
        ([199, 236], [199, 236]),  # One round length may be chance.
    ],
)
def test_a_time_limit_flagged_as_terminal_becomes_a_timeout(lasts, remaining):
    data = load_dataset(make_columns(lasts[-1] + 1, terminals=lasts, successors=True))
    assert np.flatnonzero(data.terminals).tolist() == remaining
    assert np.flatnonzero(data.ends).tolist() == lasts
    assert bool(data.repairs) == (remaining != lasts)


def test_a_file_that_tells_the_two_apart_keeps_a_terminal_at_the_limit():
    data = load_dataset(make_columns(600, terminals=[199, 399], timeouts=[599], successors=True))
    assert data.terminals.sum() == 2


def test_the_task_supplies_the_time_limit_that_a_file_lacks():
    columns = make_columns(2300, 11, 3, terminals=[99])
    del columns["timeouts"]
    assert load_dataset(columns, "hopper:0").returns.tolist() == [100, 1000, 1000, 200]


def test_a_robot_that_cannot_fall_has_no_terminals():
    columns = make_columns(30, 20, 6, terminals=[12, 29], successors=True)
    assert not load_dataset(columns, "cheetah_dir:0").terminals.any()


def test_an_unflagged_reset_shows_in_the_stored_successors():
    columns = make_columns(12, timeouts=[3, 7, 11], successors=True)
    del columns["timeouts"]
    assert load_dataset(columns).returns.tolist() == [4, 4, 4]


def test_successors_from_after_an_auto_reset_are_discarded():
    columns = make_columns(12, timeouts=[3, 11], terminals=[7])
    columns["next_observations"] = np.roll(columns["observations"], -1, 0)
    data = load_dataset(columns)
    assert np.abs(data.next_observations - data.observations).max() < 1
    assert len(data) == 10


def test_one_long_recording_cut_into_episodes_keeps_its_successors():
    columns = make_columns(12, successors=True)
    columns["timeouts"][[3, 7, 11]] = True
    assert len(load_dataset(columns)) == 12


def test_macaw_s_backward_episodes_are_turned_around_and_keep_their_order(tmp_path):
    columns = make_columns(20, timeouts=[6, 19], terminals=[7, 11], successors=True)
    forwards = load_dataset(columns | {"rewards": np.arange(20.0)})
    data = load_dataset(write_macaw(tmp_path / "buffer", forwards))
    assert (data.format, data.fingerprint()) == ("macaw", forwards.fingerprint())
    assert data.repairs == ("3 episodes were stored backwards in time, and were turned around",)


def test_a_wrapped_macaw_ring_loses_no_row_and_joins_nothing_across_its_seam(tmp_path):
    import h5py

    forwards = load_dataset(make_columns(20, timeouts=[9, 19], successors=True))
    with h5py.File(write_macaw(tmp_path / "buffer", forwards), "r+") as file:
        for key in set(file) - {"discount_factor"}:
            file[key][:] = np.roll(file[key][()], 4, 0)
    data = load_dataset(tmp_path / "buffer")
    assert data.returns.tolist() == [4, 10, 6]
    inner = ~data.ends[:-1]
    assert np.array_equal(data.next_observations[:-1][inner], data.observations[1:][inner])


def test_one_reversed_episode_among_others_is_turned_around():
    forwards = load_dataset(make_columns(12, timeouts=[3, 7, 11], successors=True))
    columns = columns_of(forwards)
    del columns["timeouts"]
    episodes = [{k: v[start : start + 4] for k, v in columns.items()} for start in (0, 4, 8)]
    episodes[1] = {key: column[::-1] for key, column in episodes[1].items()}
    assert load_dataset(episodes).fingerprint() == forwards.fingerprint()
