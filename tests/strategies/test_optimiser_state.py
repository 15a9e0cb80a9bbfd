"""Strategies give no extra steps, and cost the optimiser none of its state."""

import pytest

from cl_orl.config.plugins import find_plugin
from cl_orl.config.registry import STRATEGIES
from cl_orl.strategies.base.memory import Memory
from tests.helpers import REPLAYS, learn, make_learner, make_task


@pytest.mark.parametrize("name", REPLAYS)
def test_each_network_has_one_adam_that_takes_one_step_an_update(name):
    learner, strategy, earlier = make_learner(), find_plugin(STRATEGIES, name).cls(), Memory()
    vars(strategy).update(samples=2, most_rows=20)
    for index in range(3):
        task = make_task(index, 4, rows=100, earlier=earlier)
        optimisers = learn(learner, strategy, task).updater.optimisers
        earlier.add(task.data)
    steps = {group.name: int(it.state["steps"]) for group, it in optimisers.items()}
    assert (steps["critic"], steps["actor"]) == (4, 2)
