import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.optimize import nnls

from cl_orl import Update
from cl_orl.strategies.agem import AGEM
from cl_orl.strategies.base.quadratic import active_set, least_nonnegative
from cl_orl.strategies.gem import GEM, projected
from cl_orl.training.capture.recording import record
from tests.helpers import make_learner, make_rows, make_task


def exact(gradient, old, margin):
    """The same programme as least squares, for SciPy."""
    if (old @ gradient >= 0).all():
        return gradient
    tall = np.vstack([old.T, 1e-3**0.5 * np.eye(len(old))])
    wanted = np.concatenate([-gradient, np.zeros(len(old))]) - margin * tall.sum(1)
    return gradient + old.T @ (margin + nnls(tall, wanted, maxiter=10_000)[0])


@settings(max_examples=150)
@given(
    st.integers(0, 10**6),
    st.integers(1, 20),
    st.integers(2, 40),
    st.sampled_from([0.0, 0.5]),
    st.sampled_from([0.0, 3.0]),
)
def test_gem_agrees_with_an_exact_solver(seed, tasks, size, margin, likeness):
    stream = np.random.default_rng(seed)
    old = stream.normal(size=(tasks, size)) + likeness * stream.normal(size=size)
    old *= 10 ** stream.uniform(-1.5, 0.5, size=(tasks, 1))
    gradient = stream.normal(size=size) - stream.uniform(0, 3) * old.mean(0)
    ours = projected(torch.tensor(gradient), torch.tensor(old), margin).numpy()
    scale = np.linalg.norm(gradient) + margin * np.linalg.norm(old)
    assert np.linalg.norm(ours - exact(gradient, old, margin)) < 1e-3 * scale


@pytest.mark.parametrize(
    ("old", "expected"),
    [
        ([[-1, 1], [-1, 1]], [0.5, 0.5]),
        ([[-1e4, 1e4], [-1e4, 1e4]], [0.5, 0.5]),
        ([[-1, 0]], [0, 0]),
        ([[0, 0]], [1, 0]),
    ],
)
def test_gem_survives_singular_memories(old, expected):
    result = projected(torch.tensor([1.0, 0]), torch.tensor(old, dtype=torch.float32), 0.0)
    assert result.tolist() == pytest.approx(expected, abs=2e-3)


@given(st.integers(0, 1000), st.integers(1, 12))
def test_the_solver_that_stops_early_agrees_with_the_one_that_never_branches(seed, size):
    factor = torch.tensor(np.random.default_rng(seed).normal(size=(size + 1, size + 3)))
    matrix, linear = factor[1:] @ factor[1:].T, factor[0, :size]
    expected = active_set(matrix, linear, stops_early=False)
    assert torch.equal(least_nonnegative(matrix, linear), expected)


def test_a_projection_is_recorded_in_as_few_calls_for_forty_old_tasks_as_for_two():
    old = torch.randn(41, 50)
    few, many = (
        record(lambda n=n: projected(old[0], old[1 : n + 1], 0.05), old.device)[1] for n in (2, 40)
    )
    assert not many.obstacle
    assert len(many.calls) == len(few.calls)


def test_gem_s_margin_counts_only_once_a_loss_would_rise():
    old = torch.tensor([[0.0, 1], [-0.1, 0]])
    assert projected(torch.tensor([-1.0, 1]), old, 0.5).tolist() == [-1, 1]
    assert projected(torch.tensor([-1.0, -0.1]), old, 0.5).tolist() == pytest.approx([-1.05, 0.4])


class Fixed:
    def __init__(self, *gradient):
        self.gradient = lambda rows: torch.tensor(gradient)


@pytest.mark.parametrize(
    ("old", "expected"), [((-1.0, 1.0), [0.5, 0.5]), ((1.0, 5.0), [1, 0]), ((0.0, 0.0), [1, 0])]
)
def test_agem_by_hand(old, expected):
    strategy, gradient = AGEM(), torch.tensor([1.0, 0])
    strategy.memory.add(make_rows(3))
    strategy.change_gradient(Update(make_task(1), None, 0, None), Fixed(*old), gradient)
    assert gradient.tolist() == expected


def test_gem_holds_each_old_task_s_loss_and_agem_only_their_mean():
    learner, kept = make_learner("bc", heads="single"), [make_rows(1, task) for task in (0, 1)]
    (group,) = learner.groups()
    old = torch.stack([group.gradient(rows) for rows in kept])
    agreements = {}
    for strategy in (GEM(), AGEM()):
        strategy.margin, gradient = 0.0, 0.5 * old[0] / old[0].norm() - old[1] / old[1].norm()
        for rows in kept:
            strategy.memory.add(rows)
        strategy.change_gradient(Update(make_task(2), learner, 0, None), group, gradient)
        agreements[type(strategy)] = old @ gradient
    assert agreements[GEM].min() > -2e-3
    assert agreements[AGEM].mean() > -1e-6
    assert agreements[AGEM].min() < -0.05
