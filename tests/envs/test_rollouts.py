import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from cl_orl.envs.base import Environment
from cl_orl.envs.rollouts import batches, episode_returns


class Countdown(Environment):
    """Pays 1 a step, and ends after as many steps as its start says."""

    observation_size, action_size, horizon = 1, 1, 10

    def reset(self, streams):
        return np.array(streams, np.float32)[:, None]

    def observe(self, states):
        return states

    def step(self, states, actions):
        return states - 1, np.ones(len(states)), states[:, 0] == 1


@given(st.lists(st.integers(1, 15), min_size=1, max_size=8))
def test_each_episode_runs_to_its_own_end_or_the_time_limit(lengths):
    returns = episode_returns(Countdown(), lambda now: 0 * now.observations, lengths)
    assert returns.tolist() == [min(length, 10) for length in lengths]


@given(st.integers(1, 500), st.integers(1, 50))
def test_batches_cover_every_episode_once(episodes, largest):
    parts = batches(episodes, largest)
    assert [number for part in parts for number in part] == list(range(episodes))
    assert all(1 <= len(part) <= largest for part in parts)
