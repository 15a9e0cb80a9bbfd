"""Acting without a task label."""

import json

import numpy as np
import pytest
import torch
from scipy.stats import multivariate_normal

from cl_orl import Policy, UsageError
from cl_orl.strategies.base.routing import RoutedPolicy
from cl_orl.strategies.router import Mixtures
from cl_orl.testing.miniature import learn
from cl_orl.testing.small import settings_for
from tests.helpers import start_cli

SINGLE = {"heads": "single", "algo.learning_rate": 0.01}


def two_tasks():
    """The second task's first column is far from the first's, so that the scale widens for it."""
    stream, tasks = np.random.default_rng(0), []
    for centre, sign in ((0, 1), (40, -1)):
        states = (stream.normal(size=(400, 3)) + np.array([centre, 0, 0])).astype("f")
        columns = {"observations": states, "next_observations": states + 0.01}
        columns |= {"actions": sign * 0.8 * np.tanh(states[:, 1:]), "rewards": np.ones(400, "f")}
        tasks.append(columns | {"terminals": np.ones(400, bool)})
    return tasks


@pytest.mark.parametrize("replay", ["l2m", "lora+router", "packnet+router", "subspace+router"])
def test_one_policy_acts_rightly_on_both_tasks(run, replay):
    tasks = two_tasks()
    sequence = {"tasks": [{"data": data} for data in tasks]}
    done = run(sequence, algo="bc", replay=replay, steps=300, set=SINGLE)
    assert done.policies[-1][0] == done.policies[-1][1]
    done.export("policy.pt2", task=0)
    program = torch.export.load("policy.pt2")
    act = program.module()
    for data in tasks:
        state = {name: x[:1].repeat(100, 1) for name, x in program.example_inputs[0][2].items()}
        for seen in torch.from_numpy(data["observations"]).split(100):
            actions, state = act(seen, torch.zeros(100), state)
        assert np.mean((actions.numpy() - data["actions"][-100:]) ** 2) < 0.03  # Of 0.25.


def test_the_mixtures_have_scipy_s_density():
    stream = torch.Generator().manual_seed(0)
    means, roots = torch.randn(2, 3, 4, generator=stream), torch.randn(2, 3, 4, 4, generator=stream)
    shares, covariances = torch.tensor([[0.5, 0.3, 0.2], [1, 0, 0]]), roots @ roots.mT
    states = torch.randn(5, 4, generator=stream)
    found = Mixtures(shares, means, covariances, 0.5, torch.device("cpu"))(states)
    for task in range(2):
        parts = zip(shares[task].numpy(), means[task], covariances[task], strict=True)
        density = sum(
            w * multivariate_normal(m, c + torch.eye(4) / 4).pdf(states) for w, m, c in parts
        )
        np.testing.assert_allclose(found[:, task], np.log(density * (2 * np.pi) ** 2), atol=1e-3)


class Adder(Policy):
    def __init__(self, amount):
        self.amount = amount

    def start(self, episodes):
        return {"total": torch.zeros(episodes, 1)}

    def act(self, observations, rewards, state, stream):
        return observations, {"total": state["total"] + self.amount}


def test_each_episode_has_its_own_expert_and_hands_on_its_state():
    factors = torch.tensor([[1.0, 1.0], [0.5, 0.5]])
    policy = RoutedPolicy([Adder(1), Adder(10)], factors, lambda seen: seen, decay=1.0)
    state = policy.start(2)
    for seen in ([[2.0, 0.0], [0.0, 1.0]], [[0.0, 1.0], [3.0, 0.0]]):
        actions, state = policy.act(torch.tensor(seen), torch.zeros(2), state, None)
    assert state["total"].tolist() == [[2], [11]]
    assert actions.tolist() == [[0, 1], [3, 0]]


@pytest.mark.parametrize(
    ("replay", "heads", "message"),
    [
        ("lora", "single", r"--replay lora\+router"),
        ("lora+router", "per_task", "heads=single"),
        ("router", "single", "Stack it on one"),
        ("oer+router", "single", "Stack it on one"),
        ("l2m+router", "single", "each infer the task"),
    ],
)
def test_a_mistake_says_what_to_do(replay, heads, message):
    with pytest.raises(UsageError, match=message):
        learn(settings_for("bc", replay, None, {"heads": heads}))


def test_a_built_in_strategy_s_policy_opens_in_another_process(run):
    settings = {"heads": "single", "replay.compose.threshold": 0, "eval_episodes": 1}
    done = run(algo="dt", replay="compose+router", steps=2, set=settings)
    with start_cli("evaluate", done.folder, "--task=1", "--json", "--device=cpu") as process:
        printed, errors = process.communicate()
    assert json.loads(printed)["tasks"][0]["mean_return"] == done.returns[-1][1], errors
