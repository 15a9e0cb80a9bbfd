from dataclasses import replace

import numpy as np
import pytest
import torch
from d3rlpy.models import VectorEncoderFactory
from hypothesis import given
from hypothesis import strategies as st
from scipy.special import logsumexp

from cl_orl import Batch, Ensemble, UsageError
from cl_orl.algos.common.critics import q_values
from cl_orl.algos.dynamics.ensemble import Outcome, holdout_split
from cl_orl.algos.dynamics.network import COPIES, EnsembleConfig
from cl_orl.algos.dynamics.rollouts import IMAGINED, SyntheticBuffer
from cl_orl.strategies.none import FineTune
from cl_orl.training.dynamics.fitting import Fit
from tests.helpers import ACTIONS, learn, make_learner, make_rows, make_task, make_world


def rolled_out(learner, world=None, steps=100):
    data = make_rows(200)
    sampler = learner.sampler(data, steps, world or make_world(data))
    sampler.prepare(0, lambda name, work: work())
    return sampler, sampler.buffer.rows[: int(sampler.buffer.written)]


@given(capacity=st.integers(6, 15), masks=st.lists(st.lists(st.booleans(), min_size=6, max_size=6)))
def test_the_buffer_holds_the_newest_kept_rows(capacity, masks):
    rows = make_rows(6)
    buffer, kept = SyntheticBuffer(rows, capacity), []
    for number, mask in enumerate([[True] * 6, *masks]):
        rewards = 6 * number + torch.arange(6.0)
        buffer.add(replace(rows, rewards=rewards), torch.tensor(mask))
        kept += rewards[mask].tolist()
    assert set(buffer.sample(500, torch.Generator()).rewards.tolist()) == set(kept[-capacity:])
    assert len(buffer.rows) == capacity + 1


def test_an_imagined_fall_is_stored_and_ends_its_rollout(monkeypatch):
    def step(self, observations, actions, stream):
        successors = observations + 10
        return Outcome(successors, torch.ones(len(actions)), self.termination(successors))

    monkeypatch.setattr(Ensemble, "step", step)
    # The rule sees raw observations: those of the data are about 0, and the third step is at 30.
    world = replace(make_world(make_rows(1), lambda raw: raw[:, 0] > 25), std=torch.full((5,), 0.5))
    _, rows = rolled_out(make_learner("combo", rollout_horizon=5), world)
    assert rows.terminals.tolist() == [0] * 80 + [1] * 40
    torch.testing.assert_close(rows.next_observations, rows.observations + 20)
    assert torch.equal(rows.observations[40:], rows.next_observations[:80])


def test_a_row_that_is_not_finite_is_dropped_with_its_rollout(monkeypatch):
    def step(self, observations, actions, stream):
        rewards = torch.where(torch.arange(len(actions)) < 10, torch.nan, 1.0)
        return Outcome(observations, rewards, rewards > 2)

    monkeypatch.setattr(Ensemble, "step", step)
    assert rolled_out(make_learner("combo"))[1].rewards.tolist() == [1.0] * 60


def test_mopo_charges_for_either_measure_and_combo_does_not():
    sampler, charged = rolled_out(make_learner("mopo", lam=2.0))
    _, free = rolled_out(make_learner("combo"))
    means, stds = sampler.model.predict(free.observations, free.actions)
    torch.testing.assert_close(free.rewards - charged.rewards, 2 * stds.norm(dim=2).amax(0))
    _, charged = rolled_out(make_learner("mopo", lam=2.0, penalty="uncertainty"))
    spread = (means - means.mean(0)).norm(dim=2).square().mean(0).sqrt()
    torch.testing.assert_close(free.rewards - charged.rewards, 2 * spread)


def test_uniform_rollouts_ignore_the_actor():
    learner = make_learner("combo", rollout_policy="uniform", rollout_batch_size=2000)
    learner.actor.weights.fill_(1.0)
    assert float(rolled_out(learner)[1].actions.var()) == pytest.approx(1 / 3, rel=0.05)


@pytest.mark.parametrize(("algo", "real"), [("mopo", 2), ("combo", 16)])
def test_a_batch_has_its_share_of_real_rows(algo, real):
    sampler, _ = rolled_out(make_learner(algo))
    batch = sampler.sample(0, torch.Generator())
    assert batch.extras[IMAGINED].tolist() == [0] * real + [1] * (32 - real)
    assert torch.isin(batch.rewards, sampler.data.rewards).tolist() == [1] * real + [0] * (
        32 - real
    )


def test_a_long_run_s_buffer_is_no_larger_than_a_short_one_s():
    short, long = (rolled_out(make_learner("combo"), steps=n)[0] for n in (100, 10**7))
    assert len(long.buffer.rows) == len(short.buffer.rows) == 40 * 2 * 2 + 1


@pytest.mark.parametrize("states", ["mixed", "imagined"])
def test_combo_s_loss_is_the_paper_s(states, monkeypatch):
    """With noise of one value, each proposal's actions and densities have a closed form."""
    monkeypatch.setattr(Batch, "noise", lambda rows, size: torch.full((len(rows), size), 0.5))
    monkeypatch.setattr(Batch, "uniform", lambda rows, size: torch.full((len(rows), size), 0.9))
    learner = make_learner("combo", conservative_weight=3.0, conservative_states=states)
    rows = replace(make_rows(8), extras={IMAGINED: torch.tensor([0.0] * 3 + [1.0] * 5)})

    def q(actions, critic=learner.critic, at=rows.observations):
        return q_values(critic, at, actions, 0).numpy()

    def proposal(observations):
        mean, log_std = learner.gaussian(observations, 0)
        normal = torch.distributions.Normal(mean, log_std.exp())
        squashed = torch.distributions.TransformedDistribution(
            normal, torch.distributions.TanhTransform()
        )
        actions = (mean + 0.5 * log_std.exp()).tanh()
        return actions, squashed.log_prob(actions).sum(1).numpy()

    proposals = [proposal(rows.observations), proposal(rows.next_observations)]
    proposals.append((torch.full((8, ACTIONS), 0.8), ACTIONS * np.log(0.5)))
    soft = logsumexp([q(actions) - density for actions, density in proposals * 3], axis=0)
    gap = soft[:, 3 if states == "imagined" else 0 :].mean(1) - q(rows.actions)[:, :3].mean(1)
    later = q(proposals[1][0], learner.target_critic, rows.next_observations).min(0)
    targets = rows.rewards.numpy() + 0.99 * (1 - rows.terminals.numpy()) * later
    expected = (np.square(q(rows.actions) - targets).mean(1) + 3 * gap).sum()
    assert float(learner.critic_loss(rows)[0].mean()) == pytest.approx(expected, rel=1e-4)


@pytest.mark.parametrize("algo", ["mopo", "combo"])
def test_it_finds_the_best_action_through_its_model(algo, kernels):
    """An action earns nothing now, and -|a - 0.5|^2 a step later. The data's actions are random."""
    stream = torch.Generator().manual_seed(0)
    observations, actions = (torch.rand(2000, n, generator=stream) * 2 - 1 for n in (5, 2))
    rewards = -(observations[:, :2] - 0.5).square().sum(1)
    successors = torch.cat([actions, observations[:, 2:]], dim=1)
    data = Batch(observations, actions, rewards, successors, torch.zeros(2000), 0)
    learner = make_learner(
        algo,
        encoder=VectorEncoderFactory([64, 64]),
        dynamics=EnsembleConfig(3, 2, (64, 64), 0.003, 64, max_epochs=40),
        rollout_batch_size=300,
        real_ratio=1 / 32 if algo == "mopo" else 0.5,
        gamma=0.8,
        initial_temperature=0.1,
        tau=0.05,
        actor_learning_rate=3e-3,
        critic_learning_rate=3e-3,
        temp_learning_rate=0.01,
    )
    learn(learner, FineTune(), replace(make_task(0, 700), data=data), make_world(data, fitted=True))
    assert (learner.act(observations, 0) - 0.5).abs().mean() < 0.15


def test_each_task_s_model_is_fitted_once_and_its_error_reported(run, monkeypatch):
    first = run(algo="combo", seed=71)
    monkeypatch.delattr(Fit, "train_epoch")
    other = run(algo="mopo", replay="orl", tasks=[1, 0, 1], seed=71)
    (own, nothing), (still, second) = first.dynamics.holdout_error
    assert (nothing, still) == (None, own)
    assert other.dynamics.holdout_error[-1] == [second, own, second]
    assert "predicting no change" in str(first)


def test_with_only_real_rows_there_is_no_model(run, monkeypatch):
    monkeypatch.delattr(Fit, "train_epoch")
    assert run(algo="combo", seed=72, set={"algo.real_ratio": 1}).dynamics is None


def test_a_carried_model_forgets_unless_the_strategy_retains_it(run):
    settings = {"replay_model": True, "algo.carried_model_steps": 600}
    settings |= {"algo.dynamics.hidden_units": "64,64", "algo.dynamics.learning_rate": 0.003}
    growth = {}
    for replay in ("none", "orl", "bc", "independent"):
        weight = {"replay_alpha": 1.0} if replay == "orl" else {}
        result = run(algo="mopo", replay=replay, steps=2, set=settings | weight)
        (fresh, _), (old, new) = result.dynamics.holdout_error
        assert max(fresh, new) < 0.6 * min(result.dynamics.no_change_error)
        growth[replay] = old / fresh
    assert result.cost["updates"] == 2 * 602
    assert growth["independent"] == 1
    assert growth["none"] > 1.5
    assert max(growth["orl"], growth["bc"]) < 1.1


@pytest.mark.parametrize("heads", ["per_task", "one_hot"])
def test_a_task_s_view_of_the_carried_model_predicts_in_raw_units(heads):
    learner, rows = (
        make_learner("mopo", heads=heads, layout={"replay_model": True}),
        make_rows(50, 1),
    )
    world = replace(make_world(rows), mean=torch.arange(5.0), std=torch.arange(1.0, 6.0))
    raw = world.raw_rows(rows)
    ours, _ = learner.carried_model(rows, world).predict(raw.observations, raw.actions)
    normalised = learner.dynamics.predict(learner.dynamics.examples(rows).inputs, 1).mean
    successors = world.raw(rows.observations + normalised[..., :-1])
    torch.testing.assert_close(raw.observations + ours[..., :-1].mean(0), successors.mean(0))


def test_a_carried_model_learns_nothing_from_held_out_rows():
    learner, task = make_learner("mopo", layout={"replay_model": True}), make_task(0)
    copies = learner.extras(task.data, task.episodes)[COPIES]
    agent, held_out = holdout_split(len(task.data), 0)
    assert copies.sum(0).tolist() == [len(agent)] * 3
    assert not copies[held_out].any()
    rows = replace(task.data, extras={COPIES: copies})[held_out]
    *trunk, _, heads = learner.dynamics.blocks(learner.groups()[0].gradient(rows))
    assert not any(block.any() for block in (*trunk, heads))


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"algo.real_ratio": 0}, "needs real rows"),
        ({"algo.real_ratio": 1.5}, "real_ratio cannot be"),
        ({"algo.real_ratio": 1, "replay_model": True}, "no model"),
        ({"algo.rollout_batch_size": 10**6, "algo.rollout_horizon": 100}, "synthetic buffer"),
    ],
)
def test_settings_that_cannot_work_are_refused_before_anything_is_written(
    run, tmp_path, settings, message
):
    with pytest.raises(UsageError, match=message):
        run(algo="combo", set=settings, out=tmp_path / "refused")
    assert not (tmp_path / "refused").exists()
