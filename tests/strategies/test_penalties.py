from dataclasses import replace

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from cl_orl import Batch, Group, Update
from cl_orl.nets.layout import Layout
from cl_orl.nets.parameters import Constants
from cl_orl.strategies.ewc import EWC, fisher
from cl_orl.strategies.l2 import L2
from cl_orl.strategies.mas import MAS
from cl_orl.strategies.none import FineTune
from cl_orl.strategies.r_walk import RWalk
from cl_orl.strategies.si import SI
from tests.helpers import learn, make_learner, make_rows, make_task


class Line:
    """A learner with two weights, whose output is w . s."""

    def __init__(self, *weights):
        self.net = Constants(torch.tensor(weights), Layout(2, 1, 1, "single"))
        self.net.shared_tensors = lambda flat: [flat]
        self.group = Group("line", self.net, None, self.output, 1.0)

    def output(self, rows):
        return rows.observations @ self.net.weights[:, None]

    def retained_groups(self):
        return [self.group]


def states(*rows):
    return Batch.of_states(torch.tensor(rows), 0, None)


def task_of(index, data):
    return replace(make_task(index, count=9), data=data)


def pull(strategy, line, task, moved, own=(0.0, 0.0)):
    """What the penalty adds to the task's `own` gradient, once the weights have moved so far."""
    strategy.begin_task(task, line)
    gradient, before = torch.tensor(own), line.net.weights.clone()
    line.net.weights += torch.tensor(moved)
    strategy.change_gradient(Update(task, line, 0, task.data), line.group, gradient)
    line.net.weights.copy_(before)
    return (gradient - torch.tensor(own)).tolist()


def walk(strategy, line, task, steps):
    """Take these steps, each a gradient and the change that followed it."""
    strategy.begin_task(task, line)
    for gradient, change in steps:
        update, before = Update(task, line, 0, task.data), line.net.weights.clone()
        strategy.change_gradient(update, line.group, torch.tensor(gradient))
        line.net.weights += torch.tensor(change)
        strategy.change_weights(update, line.group, before)
    strategy.end_task(task, line)


def with_alpha(cls, alpha, normalise=False):
    strategy = cls()
    strategy.alpha, strategy.normalise = alpha, normalise
    return strategy


@given(st.integers(1, 8))
def test_the_fisher_squares_before_it_averages(pairs):
    """Gradients of +1 and -1 cancel in a batch, and have a Fisher of 1."""
    assert fisher(Line(3.0, 4.0).group, states(*[(1.0, 0.0), (-1.0, 0.0)] * pairs)).tolist() == [
        1,
        0,
    ]


def test_ewc_by_hand():
    strategy, line = with_alpha(EWC, 10.0), Line(1.0, 1.0)
    first, second = task_of(0, states((1.0, 2.0), (3.0, 0.0))), task_of(1, states((2.0, 2.0)))
    walk(strategy, line, first, [])
    # F = (5, 2) / 2. The gradient of 10 mean(F d^2 / 2) over two weights is 5 F d.
    assert pull(strategy, line, second, (1.0, -2.0)) == pytest.approx([12.5, -10.0])
    walk(strategy, line, second, [((0.0, 0.0), (5.0, 5.0))])
    # F = ((2.5, 1) + (4, 4)) / 2, and d counts from where the second task ended.
    assert pull(strategy, line, task_of(2, first.data), (1.0, -2.0)) == pytest.approx([16.25, -25])


def test_normalised_ewc_by_hand():
    strategy, line, own = with_alpha(EWC, 10.0, normalise=True), Line(3.0, 4.0), (0.6, 0.8)
    first, second = task_of(0, states((3.0, 1.0))), task_of(1, states((0.0, 700.0)))
    walk(strategy, line, first, [])
    # F = (9, 1) has the mean 5, |theta*| is 5 and |g| is 1.
    assert pull(strategy, line, second, (1.0, -2.0), own) == pytest.approx([3.6, -0.8])
    walk(strategy, line, second, [])
    # Each task counts the same, however large its F: Omega = ((1.8, 0.2) + (0, 2)) / 2.
    third = task_of(2, first.data)
    assert pull(strategy, line, third, (1.0, -2.0), own) == pytest.approx([1.8, -4.4])


@given(st.sampled_from([EWC, MAS, L2]), *[st.sampled_from([1e-3, 1.0, 1e3])] * 3)
def test_a_normalised_pull_is_one_share_of_the_gradient_at_any_scale(cls, weights, inputs, loss):
    def share(weights, inputs, loss):
        strategy, line = with_alpha(cls, 5.0, normalise=True), Line(weights, -2 * weights)
        data = states((inputs, 2 * inputs), (3 * inputs, 0.0))
        walk(strategy, line, task_of(0, data), [])
        found = pull(strategy, line, task_of(1, data), (weights, weights), (loss, loss))
        return [each / loss for each in found]

    assert share(weights, inputs, loss) == pytest.approx(share(1.0, 1.0, 1.0), rel=1e-3)


def test_a_task_without_any_importance_holds_nothing():
    strategy, line, data = with_alpha(EWC, 1.0, normalise=True), Line(1.0, 1.0), states((0.0, 0.0))
    walk(strategy, line, task_of(0, data), [])
    assert pull(strategy, line, task_of(1, data), (1.0, 1.0), (1.0, 1.0)) == [0, 0]


def test_mas_by_hand():
    strategy, line = with_alpha(MAS, 1.0), Line(1.0, -1.0)
    data = states((1.0, 2.0), (3.0, 1.0))
    walk(strategy, line, task_of(0, data), [])
    # The outputs are -1 and 2, so 2 f s is (-2, -4) and (12, 4), and Omega is (7, 4).
    assert pull(strategy, line, task_of(1, data), (1.0, 1.0)) == pytest.approx([7, 4])
    walk(strategy, line, task_of(1, data), [])
    assert pull(strategy, line, task_of(2, data), (1.0, 0.5)) == pytest.approx([14, 4])


STEPS = [((-2.0, 1.0), (0.5, 0.1)), ((-1.0, 1.0), (0.5, 0.1))]  # w = (1.5, -0.2), d = (1, 0.2)


def test_si_by_hand():
    strategy, line, data = with_alpha(SI, 1.0), Line(0.0, 0.0), states((1.0, 1.0))
    walk(strategy, line, task_of(0, data), STEPS)
    assert pull(strategy, line, task_of(1, data), (1.0, 1.0)) == pytest.approx([1.5 / 1.1, 0])
    # The penalty pulls in the second of these steps, and is no part of w.
    walk(strategy, line, task_of(1, data), [((-1.0, -1.0), (1.0, 0.1))] * 2)
    expected = [1.5 / 1.1 + 2 / 4.1, -0.2 / 0.14 + 0.2 / 0.14]
    assert pull(strategy, line, task_of(2, data), (1.0, 1.0)) == pytest.approx(expected, abs=1e-6)


def test_r_walk_by_hand():
    strategy, line, data = with_alpha(RWalk, 2.0), Line(0.0, 0.0), states((2.0, 4.0))
    walk(strategy, line, task_of(0, data), STEPS)
    # F = (2, 8), and S = (1.5 / (2 + 0.1), 0) / 2.
    assert pull(strategy, line, task_of(1, data), (1.0, 1.0)) == pytest.approx([2 + 0.75 / 2.1, 8])


@pytest.mark.parametrize("algo", ["td3_plus_bc", "d3rlpy:TD3PlusBC"])
def test_the_fisher_of_an_actor_and_a_critic_is_that_of_d3rlpy_s_networks(algo):
    learner, rows = make_learner(algo, tasks=1, heads="single"), make_rows(7)
    impl = learner.to_d3rlpy(0).impl
    outputs = {
        "actor": (impl.policy, lambda s, a: impl.policy(s).squashed_mu),
        "critic": (
            impl.q_function,
            lambda s, a: torch.cat([q(s, a).q_value for q in impl.q_function]),
        ),
    }
    for group in learner.retained_groups():
        module, output = outputs[group.name]
        squares = 0
        for s, a in zip(rows.observations.split(1), rows.actions.split(1), strict=True):
            for value in output(s, a).flatten():
                parts = torch.autograd.grad(
                    value, list(module.parameters()), retain_graph=True, materialize_grads=True
                )
                squares += torch.cat([part.flatten() for part in parts]).square()
        # The two lay their weights out in different orders.
        torch.testing.assert_close(fisher(group, rows).sort().values, (squares / 7).sort().values)


def test_with_many_outputs_random_signs_estimate_the_same_fisher():
    line, mixing = Line(1.0, 1.0), torch.linspace(-1, 2, 12)
    group = replace(line.group, output=lambda rows: line.output(rows) * mixing)
    torch.manual_seed(0)
    estimate = fisher(group, states(*[(1.0, 2.0)] * 1500))
    torch.testing.assert_close(
        estimate, torch.tensor([1.0, 4]) * mixing.square().sum(), rtol=0.1, atol=0
    )


def test_l2_is_the_mean_over_each_tensor_summed_over_tensors_and_spares_the_new_head():
    learner, strategy, task = make_learner(), with_alpha(L2, 3.0), make_task(1)
    learn(learner, strategy, make_task(0))
    old, group = learner.copy(), learner.groups()[0]
    strategy.begin_task(task, learner)
    learner.critic.weights += torch.randn_like(learner.critic.weights)
    with learner.critic.trainable() as weights:
        *trunk, heads = learner.critic.blocks(weights - old.critic.weights)
        tensors = [member for block in (*trunk, heads[:, 0]) for member in block]
        (expected,) = torch.autograd.grad(3 * sum(t.square().mean() / 2 for t in tensors), weights)
    gradient = torch.zeros_like(expected)
    strategy.change_gradient(Update(task, learner, 0, task.data), group, gradient)
    assert len(tensors) == 10
    torch.testing.assert_close(gradient, expected)


@pytest.mark.parametrize(
    ("cls", "alpha"), [(EWC, 1e4), (MAS, 300), (SI, 3e3), (RWalk, 1e4), (L2, 100)]
)
def test_it_keeps_more_of_the_old_task_than_fine_tuning_and_still_learns(cls, alpha):
    def errors(strategy):
        learner, strategy.samples = make_learner("bc", tasks=2, learning_rate=3e-3), 100
        for index in (0, 1):
            learn(learner, strategy, make_task(index, 400, count=2))
        return [learner.actor_loss(make_rows(500, task, seed=1)).mean() for task in (0, 1)]

    (forgotten, _), (old, new) = errors(FineTune()), errors(with_alpha(cls, alpha))
    assert old < forgotten / 2
    assert new < 0.7 * make_rows(500, 1).actions.var()
