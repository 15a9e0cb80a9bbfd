"""Recordings of random environments give their true transitions, or a message with the cause."""

from collections.abc import Callable
from contextlib import suppress
from typing import NamedTuple

import gymnasium
import numpy as np
import pytest
from hypothesis import assume, given, note, settings
from hypothesis import strategies as st

from cl_orl import UsageError, load_dataset
from tests.data.recordings import (
    FLAT_LAYOUTS,
    LAYOUTS,
    assert_true_transitions,
    record,
    register,
    without,
)

KINDS = ("smooth", "wraps", "kicked", "noisy")


class Recording(NamedTuple):
    truth: dict
    load: Callable
    """Saves these columns in the drawn layout, and opens that."""
    successors: bool
    """Whether the layout stores them."""

    def __repr__(self):
        return f"Recording of {len(self.truth['rewards'])} rows"


@st.composite
def recordings(draw, layouts=LAYOUTS, kinds=KINDS, falls=(0.0, 0.01)):
    layout = draw(st.sampled_from(sorted(layouts)))
    name = register(
        draw(st.integers(23, 64)),
        size=draw(st.integers(3, 6)),
        kind=draw(st.sampled_from(kinds)),
        start=draw(st.sampled_from([0.0, 0.01, 1.0])),
        falls=draw(st.sampled_from(falls)),
    )
    truth = record(name, draw(st.integers(6, 12)), draw(st.integers(0, 999)))
    assume(truth["timeouts"].sum() >= 4)
    successors = layout == "macaw" or (draw(st.booleans()) and not layout.startswith("d3rlpy"))
    task = draw(st.sampled_from([name, None]))

    note(f"{layout}, {gymnasium.spec(name)}, successors={successors}, task={task}")

    def load(columns, ends=None):
        ends = truth["terminals"] | truth["timeouts"] if ends is None else ends
        stored = columns if successors else without(columns, "next_observations")
        return load_dataset(LAYOUTS[layout](stored, ends), task)

    return Recording(truth, load, successors)


def ends_of(columns):
    return columns["terminals"] | columns["timeouts"]


def inserted(columns, places, rows):
    return {key: np.insert(column, places, rows.get(key, 0), 0) for key, column in columns.items()}


@pytest.mark.parametrize("layout", LAYOUTS)
@settings(max_examples=10)
@given(st.data())
def test_a_clean_recording_is_left_alone(layout, drawn):
    truth, load, successors = drawn.draw(recordings([layout]))
    assert_true_transitions(load(truth), truth, successors)


@given(recordings(set(LAYOUTS) - {"d3rlpy v2", "minari"}), st.sampled_from([str.upper, str.title]))
def test_the_letter_case_of_keys_does_not_matter(recording, change):
    truth, load, successors = recording
    kept = ("next_observations", "timeouts")  # The layouts' writers look for these.
    data = load({key if key in kept else change(key): column for key, column in truth.items()})
    assert_true_transitions(data, truth, successors)


@given(
    recordings(set(LAYOUTS) - {"d3rlpy v2", "minari"}),
    st.sampled_from(["dones", "terminals"]),
    st.booleans(),
)
def test_time_limits_among_the_terminals_become_timeouts(recording, key, has_timeouts):
    truth, load, successors = recording
    ends = ends_of(truth)
    # A fall at the very limit cannot be told from it without timeouts.
    lengths = np.diff(np.flatnonzero(ends), prepend=-1)
    assume(not truth["terminals"][ends][lengths == lengths.max()].any())
    stored = without(truth, "terminals", *["timeouts"][has_timeouts:]) | {key: ends}
    assert_true_transitions(load(stored), truth, successors)


@given(recordings(set(FLAT_LAYOUTS) | {"pickled episodes", "d3rlpy v1", "d3rlpy v2", "minari"}))
def test_a_vector_environment_s_reset_steps_are_dropped(recording):
    truth, load, successors = recording
    lasts = np.flatnonzero(ends_of(truth))[:-1]
    resets = {
        "observations": truth["next_observations"][lasts],
        "actions": truth["actions"][lasts - 1],
        "next_observations": truth["observations"][lasts + 1],
    }
    stored = inserted(truth, lasts + 1, resets)
    assert_true_transitions(load(stored, ends_of(stored)), truth, successors)


@given(recordings(FLAT_LAYOUTS), st.booleans(), st.integers(2, 40))
def test_padding_is_dropped(recording, after_each_episode, rows):
    truth, load, successors = recording
    lasts = np.flatnonzero(ends_of(truth))[0 if after_each_episode else -1 :]
    data = load(inserted(truth, np.repeat(lasts + 1, rows), {}))
    if after_each_episode and not truth["observations"][0].any():  # It may be a rest at the start.
        assert "Remove any that is padding" in data.repairs[0]
    else:
        assert_true_transitions(data, truth, successors)


@given(recordings(FLAT_LAYOUTS, KINDS[:3]), st.booleans())
def test_resets_without_a_flag_are_found(recording, has_empty_timeouts):
    truth, load, successors = recording
    empty = {"timeouts": np.zeros_like(truth["timeouts"])} if has_empty_timeouts else {}
    assert_true_transitions(load(without(truth, "timeouts") | empty), truth, successors)


@given(recordings(FLAT_LAYOUTS, KINDS[:3]))
def test_successors_from_after_an_auto_reset_are_discarded(recording):
    truth, load, _ = recording
    data = load(truth | {"next_observations": np.roll(truth["observations"], -1, 0)})
    assert_true_transitions(data, truth, successors=False)


@given(recordings(FLAT_LAYOUTS, KINDS[:3]), st.integers(0, 99))
def test_shuffled_rows_are_named(recording, seed):
    truth, load, successors = recording
    order = np.random.default_rng(seed).permutation(len(truth["rewards"]))
    try:
        message = " ".join(load({key: column[order] for key, column in truth.items()}).repairs)
    except UsageError as error:
        assert not successors
        message = str(error)
    assert "shuffled" in message


@given(recordings(set(FLAT_LAYOUTS) | {"pickled episodes", "minari"}, KINDS[:3]), st.booleans())
def test_inverted_flags_are_refused(recording, of_terminals):
    truth, load, _ = recording
    key = "terminals" if of_terminals else "timeouts"
    with pytest.raises(UsageError, match="seems inverted"):
        load(truth | {key: ~truth[key]})


@settings(max_examples=60)
@given(st.data(), st.sampled_from([1, 2, 3, 5, 12, 70]), st.sampled_from([None, "Pendulum-v1"]))
def test_any_small_file_gives_finite_transitions_or_a_message(drawn, rows, task):
    stream = np.random.default_rng(drawn.draw(st.integers(0, 999)))

    def column(*shape):
        share = drawn.draw(st.sampled_from([0.0, 0.1, 0.5, 1.0]))
        return (stream.random((rows, *shape)) < share) * 1.0

    columns = {key: column(3) for key in ("observations", "next_observations")}
    columns |= {key: column() for key in ("rewards", "terminals", "timeouts")}
    lacks = drawn.draw(st.sets(st.sampled_from(["next_observations", "timeouts"])))
    with suppress(UsageError):
        data = load_dataset(without(columns, *lacks) | {"actions": column(1) / 2}, task)
        assert 0 < len(data) == len(data.next_observations) == len(data.episode_ids) <= rows
        assert np.isfinite(data.returns).all()
