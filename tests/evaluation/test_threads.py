"""An evaluation uses all its threads, and its returns do not depend on how many there are."""

import threading

import pytest
import torch

from cl_orl.core.policy import LearnerPolicy, Policy
from cl_orl.envs.families import FamilyTask
from cl_orl.evaluation.evaluator import Evaluator
from cl_orl.nets.layout import Layout
from tests.helpers import make_learner


class Jitters(Policy):
    """Draws on the global generator, so its batches cannot run side by side."""

    def act(self, observations, rewards, state, stream):
        return torch.randn(len(observations), 8), state


def played(name, episodes, threads, own_policy):
    """Each episode's return, and the number of threads that stepped the simulator."""
    env, stepping = FamilyTask.parse(name).env, set()
    env.horizon, step = 25, env.step

    def noted(states, actions):
        stepping.add(threading.get_ident())
        return step(states, actions)

    env.step = noted
    layout, small = Layout(env.observation_size, env.action_size, 1), make_learner("bc")
    policy = Jitters() if own_policy else LearnerPolicy(type(small)(small.config, layout), 0)
    measures = Evaluator([env], layout, [None], 0, threads).measures({0: policy}, episodes)
    return measures[0]["return"].tolist(), len(stepping)


@pytest.mark.parametrize("own_policy", [False, True])
@pytest.mark.parametrize(
    ("name", "episodes"), [("ant_dir:0", 10), ("hopper:0", 10), ("cheetah_dir:0", 50)]
)
def test_one_task_is_shared_among_threads_with_the_same_returns(name, episodes, own_policy):
    alone, one = played(name, episodes, 1, own_policy)
    assert one == 1
    for threads in (2, 5):
        shared, used = played(name, episodes, threads, own_policy)
        assert shared == alone
        assert 2 <= used <= threads + 1
