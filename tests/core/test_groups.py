import pytest
import torch
from d3rlpy.models import VectorEncoderFactory
from d3rlpy.optimizers import AdamFactory, WarmupSchedulerFactory

from cl_orl import Group
from cl_orl.core.optimiser import Optimiser
from tests.helpers import make_learner, make_rows


@pytest.mark.parametrize("power", [1, 2])
@pytest.mark.parametrize(
    ("algo", "options", "passes", "at_once"),
    [
        ("td3_plus_bc", {}, 1, True),
        ("td3_plus_bc", {"heads": "one_hot"}, 1, True),
        ("td3_plus_bc", {}, 2, False),
        ("td3_plus_bc", {"encoder": VectorEncoderFactory([8], "swish")}, 1, False),
        ("cql", {}, 1, True),
    ],
)
def test_mean_powers_of_gradients_are_those_of_each_row_s_own(
    algo, options, passes, at_once, power, monkeypatch
):
    rows = make_rows(9, task=1)
    for group in make_learner(algo, **options).retained_groups():

        def of(some, group=group):
            return sum(group.output(some) ** 2 for _ in range(passes))

        expected = sum(gradient.abs() ** power for gradient in group.row_gradients(rows, of)) / 9
        with monkeypatch.context() as patch:
            if at_once:
                patch.setattr(Group, "row_gradients", lambda *arguments: [])
            found = group.mean_gradient_power(rows, of, power)
        torch.testing.assert_close(found, expected, rtol=1e-4, atol=1e-9)


def test_a_head_s_warm_up_clips_the_gradient_too():
    _, actor = make_learner(actor_optim_factory=AdamFactory(clip_grad_norm=0.5)).groups()
    optimiser = Optimiser(actor, one_task_only=True)
    optimiser.step_head(torch.ones_like(actor.network.weights), 1)
    assert optimiser.state["mean"].norm().item() == pytest.approx(0.1 * 0.5, rel=1e-4)


def test_a_stock_group_has_its_base_rate_whatever_its_scheduler_starts_at():
    warm_up = AdamFactory(lr_scheduler_factory=WarmupSchedulerFactory(100))
    learner = make_learner("d3rlpy:BC", optim_factory=warm_up, learning_rate=0.01)
    assert learner.groups()[0].learning_rate == 0.01
