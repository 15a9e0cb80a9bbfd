import threading
from contextlib import nullcontext

import pytest
import torch

from cl_orl.kernels.launch import Sharing, kernels_on
from cl_orl.kernels.team import Team
from cl_orl.nets.products import product
from cl_orl.training.capture.pacing import Pacer
from tests.helpers import numbers, short_episodes

pytestmark = short_episodes


def large_product(threads):
    torch.manual_seed(0)
    with kernels_on(threads):
        return [product(torch.randn(3, 700, 70), torch.randn(3, 70, 90)) for _ in range(20)]


@pytest.mark.parametrize("threads", [2, 5])
def test_a_product_is_the_same_on_any_number_of_threads(threads):
    before = threading.active_count()
    torch.testing.assert_close(large_product(threads), large_product(1), rtol=0, atol=0)
    assert threading.active_count() == before


def test_work_is_not_held_up_by_helpers_that_never_get_a_core(monkeypatch):
    monkeypatch.setattr("cl_orl.kernels.launch.team_of", lambda count: nullcontext(Team(count)))
    torch.testing.assert_close(large_product(4), large_product(1), rtol=0, atol=0)


@pytest.mark.parametrize(
    "settings",
    [{}, {"algo.critic_encoder_factory.use_layer_norm": True, "precision": "float32"}],
)
def test_a_run_has_the_same_numbers_on_any_number_of_threads(run, settings):
    large = {"algo.critic_encoder_factory.hidden_units": "256,256", "algo.batch_size": 256}
    one, three = (run(replay="orl", steps=60, set=large | settings, threads=n) for n in (1, 3))
    assert numbers(one) == numbers(three)


def test_steps_are_shared_in_whichever_way_is_fastest_at_the_time():
    now, ways = 0.0, []
    pacer = Pacer(clock=lambda: now)

    def step(fastest):
        nonlocal now
        now += 0.7 if pacer.sharing is fastest else 1.0
        ways.append(pacer.sharing)

    for fastest in (Sharing.MEDIUM, Sharing.NONE, Sharing.LARGE):
        for _ in range(1536):
            pacer.run(lambda fastest=fastest: step(fastest))
        assert ways[-1536:].count(fastest) > 0.9 * 1536
