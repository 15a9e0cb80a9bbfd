from dataclasses import replace
from itertools import permutations

import pytest
import torch

from cl_orl import Batch
from cl_orl.algos.generative.selection import best_of
from cl_orl.algos.generative.transport import transported
from tests.helpers import make_rows


def test_each_state_s_noises_take_the_cheapest_of_all_orders():
    actions, noise = torch.randn(2, 6, 4, 2, generator=torch.Generator().manual_seed(0))
    paired, weights = transported(make_rows(6), actions, noise, None, 0.0)
    assert weights is None
    for own, before, after in zip(actions, noise, paired, strict=True):
        orders = [before[list(order)] for order in permutations(range(4))]
        assert torch.equal(after, min(orders, key=lambda z, a=own: (z - a).square().sum()))


def test_rehearsed_rows_take_no_noise_from_the_current_ones():
    own, noise = make_rows(30, task=1), torch.randn(40, 1, 2)
    mixed = Batch.concatenate([own, make_rows(10)])
    alone, together = (
        transported(rows, rows.actions[:, None], noise[: len(rows)], None, 0.01)[0]
        for rows in (own, mixed)
    )
    assert not torch.equal(alone, noise[:30])
    assert torch.equal(together[:30], alone)


@pytest.mark.parametrize(("state_cost", "biased"), [(0.0, True), (10.0, False)])
def test_the_state_cost_keeps_each_state_s_noise_standard(state_cost, biased):
    torch.manual_seed(0)
    sides = torch.tensor([1.0, -1.0]).repeat(200)
    rows = replace(make_rows(400), observations=sides[:, None])
    paired, _ = transported(rows, sides.view(-1, 1, 1), torch.randn(400, 1, 1), None, state_cost)
    assert bool(paired[sides > 0].mean() > 0.2) is biased


def test_weights_stay_with_their_actions_and_the_weighted_noise_stays_standard():
    torch.manual_seed(0)
    actions = torch.tensor([1.0, 0.0, -1.0]).view(1, 3, 1).expand(4000, -1, -1)
    weights = torch.tensor([0.8, 0.2, 0.0]).expand(4000, -1)
    paired, counted = transported(make_rows(4000), actions, torch.randn(4000, 3, 1), weights, 0.0)
    assert counted.mean(0).tolist() == pytest.approx([0.8, 0.2, 0.0], abs=0.015)
    moments = [float((counted * paired[..., 0] ** power).sum(1).mean()) for power in (1, 2)]
    assert moments == pytest.approx([0.0, 1.0], abs=0.06)


def test_the_choice_is_the_best_or_follows_the_softmax():
    torch.manual_seed(0)
    rows, scores = make_rows(6000), torch.tensor([0.0, 1.5, -1.0]).expand(6000, -1)
    candidates = torch.arange(3.0).view(1, 3, 1).expand(6000, -1, 2)
    assert (best_of(candidates, scores, "argmax", rows) == 1).all()
    counts = best_of(candidates, scores, "softmax", rows)[:, 0].long().bincount()
    torch.testing.assert_close(counts / 6000, scores[0].softmax(0), atol=0.02, rtol=0)
