"""Adapters, against the same change made to the weights themselves."""

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch import nn

from cl_orl import Strategy, UsageError
from cl_orl.core.adapted import adapted
from tests.helpers import LEARNERS, make_learner, make_rows, short_episodes

pytestmark = short_episodes


class Deltas(nn.Module):
    """Adds inputs @ delta to each layer's outputs."""

    def __init__(self, network, scale):
        super().__init__()
        sizes = network.layer_sizes
        self.deltas = nn.ParameterList(scale * torch.randn(network.members, *x) for x in sizes)

    def forward(self, layer):
        return layer.outputs + layer.inputs @ self.deltas[layer.index]


@given(st.integers(0, 1000), st.integers(0, 1))
def test_an_adapter_acts_as_its_matrices_added_to_the_weights_do(seed, task):
    torch.manual_seed(seed)
    learner, states = make_learner("td3_plus_bc"), make_rows(7).observations
    adapter, merged = Deltas(learner.actor, 0.2), learner.copy()
    with torch.no_grad():
        for (matrix, _), delta in zip(merged.actor.linear_layers(), adapter.deltas, strict=True):
            matrix += delta if matrix.ndim == 3 else delta[:, None]
        actions = adapted(learner, {"actor": adapter}).act(states, task)
        torch.testing.assert_close(actions, merged.act(states, task))
        assert not torch.allclose(actions, learner.act(states, task), atol=1e-3)


@pytest.mark.parametrize("algo", LEARNERS)
def test_every_learner_acts_through_its_adapters_and_as_before_with_idle_ones(algo):
    torch.manual_seed(0)
    learner, states = make_learner(algo), make_rows(7).observations
    groups = [group for group in learner.retained_groups() if group.role != "model"]

    @torch.no_grad()
    def actions(acting):
        return acting.act(states, 1, torch.Generator().manual_seed(0))

    idle, busy = (
        adapted(learner, {group.name: Deltas(group.network, scale) for group in groups})
        for scale in (0.0, 0.3)
    )
    torch.testing.assert_close(actions(idle), actions(learner), atol=1e-4, rtol=0)
    assert not torch.allclose(actions(busy), actions(learner), atol=1e-3)


class Watching(Strategy):
    """Notes the critic's adapter and its target's after every step of the actor."""

    seen = []
    adapter = None

    def begin_task(self, task, learner):
        self.adapter = Deltas(learner.critic, 0.0)

    def adapters(self, index, learner):
        return {"critic": self.adapter} if self.adapter else {}

    def change_weights(self, update, group, before):
        if group.name == "actor" and update.task.index == 0:
            links = update.learner.target_links()
            (link,) = (link for link in links if link.source.adapter is not None)
            pair = (net.adapter.deltas[0].detach().clone() for net in (link.source, link.target))
            Watching.seen.append((*pair, link.rate))


def test_a_target_network_s_adapter_follows_its_source_s(run):
    Watching.seen = []
    run(replay=Watching)
    (source, target, rate), (_, moved, _) = Watching.seen[-2:]
    assert source.abs().max() > 1e-3
    torch.testing.assert_close(moved, target.lerp(source, rate), atol=1e-9, rtol=1e-5)


def test_an_adapter_for_a_group_that_does_not_exist_is_refused():
    learner = make_learner("bc")
    with pytest.raises(UsageError, match="actor"):
        adapted(learner, {"acter": Deltas(learner.actor, 0.0)})
