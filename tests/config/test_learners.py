"""Each kind of learner through a whole run, in the cases that are easy to get wrong."""

import d3rlpy
import numpy as np
import pytest
import torch

import cl_orl
from cl_orl import DivergedError, Strategy
from cl_orl.config.learners import choose_learner
from tests.helpers import LEARNERS, ROOT, eager_if_short, make_columns, short_episodes

pytestmark = [short_episodes, eager_if_short]

KINDS = ["iql", "combo", "diffusion_dice", "d3rlpy:CRR"]
ROBOTS = {
    "name": "robots",
    "tasks": [
        {"task": f"{family}:0", "generate": "random", "transitions": 200}
        for family in ("hopper", "walker2d")
    ],
}


@pytest.mark.parametrize("preset", ["quick", "paper"])
@pytest.mark.parametrize("algo", [*LEARNERS, "d3rlpy:ReBRAC"])
def test_a_preset_sets_only_what_exists(algo, preset):
    chosen = choose_learner(algo)
    given = chosen.preset(preset)
    _, resolved = chosen.configure(given)
    for key in (key for key in given if key.startswith("algo.")):
        assert np.array_equal(resolved[key], given[key])


@pytest.mark.parametrize(
    ("algo", "settings"),
    [*((algo, {}) for algo in KINDS), ("mopo", {"replay_model": True, "heads": "one_hot"})],
)
def test_robots_of_different_sizes_get_policies_of_their_own_size(run, algo, settings):
    result = run(ROBOTS, algo=algo, replay="orl", steps=6, set=settings)
    for task, (observations, actions) in enumerate([(11, 3), (17, 6)]):
        result.policy(task).save("policy.d3")
        policy = d3rlpy.load_learnable("policy.d3")
        assert policy.predict(np.zeros((2, observations), np.float32)).shape == (2, actions)


@pytest.mark.parametrize("algo", KINDS)
def test_a_user_s_selector_works_on_data_without_a_simulator(run, algo):
    data = {"name": "own", "tasks": [{"data": make_columns(90, terminals=[29, 59, 89])}] * 2}
    result = run(data, algo=algo, replay=f"{ROOT}/examples/hardest.py:Hardest", steps=4, memory=9)
    assert 9 * 4 * 10 <= result.cost["memory_bytes"] < 9 * 4 * 20


@pytest.mark.parametrize("algo", KINDS)
def test_divergence_is_an_explicit_failure(run, algo):
    class Ruins(Strategy):
        def change_gradient(self, update, group, gradient):
            if update.step == 5:
                gradient.fill_(torch.nan)

    with pytest.raises(DivergedError, match=r"step [67] of task 0"):
        run(algo=algo, replay=Ruins)


def test_a_learner_in_the_user_s_file_runs_and_reopens(run, tmp_path):
    path = tmp_path / "mine.py"
    path.write_text("from cl_orl.algos.iql import IQL\n\nclass Mine(IQL):\n    pass\n")
    own, built_in = run(algo=f"{path}:Mine", steps=4), run(algo="iql", steps=4)
    assert (own.config["algo"], own.policies) == ("mine.py:Mine", built_in.policies)
    assert cl_orl.load_run(own.folder, algo=f"{path}:Mine").policy(0).action_size == 6


def test_orl_s_weight_suits_the_learner_unless_a_subclass_has_its_own(run):
    class Own(cl_orl.Replay):
        alpha = 0.03

    hardest = f"{ROOT}/examples/hardest.py:Hardest"
    weights = [
        run(algo=algo, replay=replay, steps=1, tasks=[0]).config["replay_alpha"]
        for algo, replay in (("iql", "orl"), ("cql", "orl"), ("cql", hardest), ("cql", Own))
    ]
    assert weights == [0.02, 0.5, 0.5, 0.03]
