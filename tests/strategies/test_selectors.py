from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy.spatial import cKDTree
from scipy.stats import norm, spearmanr

from cl_orl import Batch
from cl_orl.algos.dynamics.network import EnsembleConfig
from cl_orl.config.registry import SELECTORS
from cl_orl.config.strategies import choose_strategy
from cl_orl.strategies.bc import CloneOutputs
from cl_orl.strategies.selectors.base import selected_rows
from cl_orl.strategies.selectors.siamese import Embeddings
from cl_orl.strategies.selectors.values import implied_rewards
from cl_orl.strategies.selectors.walks import Walks
from tests.helpers import OBSERVATIONS, make_learner, make_rows, make_task, make_world

SMALL_MODEL = {"model_members": 3, "model_elites": 2, "model_width": 16, "model_epochs": 2}


def selector(name, **settings):
    chosen, learner = choose_strategy("orl", name), make_learner()
    given = {f"select.{key}": value for key, value in (SMALL_MODEL | settings).items()}
    return chosen.make(chosen.settings(given, "quick", type(learner)), learner).selector


def task_with(data=None, episodes=None, fitted=False, **more):
    task = make_task(0, **more)
    data = task.data if data is None else data
    episodes = torch.arange(len(data)) // 50 if episodes is None else torch.tensor(episodes)
    return replace(task, data=data, episodes=episodes, world=make_world(data, fitted=fitted))


def test_every_name_is_there():
    ranked = {
        f"{keep}_{score}{by}"
        for keep in ("max", "min")
        for score in ("reward", "match", "model")
        for by in ("", "_end", "_mean")
    }
    others = "random_transition random_episode max_supervise min_supervise coverage generate"
    others += " siamese mbes prototypes reservoir"
    assert set(SELECTORS.built_in) == ranked | set(others.split())


@pytest.mark.parametrize("name", SELECTORS.built_in)
@pytest.mark.parametrize(("rows", "budget"), [(1, 1), (60, 60), (120, 7)])
def test_it_fills_its_budget_with_different_rows_and_leaves_the_learner_alone(name, rows, budget):
    learner, task = make_learner(), task_with(rows=rows, budget=budget, steps=2)
    before = learner.snapshot()
    kept = selected_rows(selector(name, passes=3), task, learner)
    assert len(kept) == budget
    assert name == "generate" or len(kept.observations.unique(dim=0)) == budget
    torch.testing.assert_close(learner.snapshot(), before, atol=0, rtol=0)


SCORES = torch.tensor([1.0, 2, 3, 9, 0, 4, 4.5, 1])
EPISODES = [0, 0, 0, 1, 1, 2, 3, 3]  # Means 2, 4.5, 4, 2.75. Sums 6, 9, 4, 5.5. Ends 3, 0, 4, 1.


@pytest.mark.parametrize("score", ["reward", "match"])
@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("max_{}", [3, 6, 5, 2]),
        ("min_{}", [4, 0, 7, 1]),
        ("max_{}_end", [5, 0, 1, 2]),
        ("min_{}_end", [3, 4, 6, 7]),
        ("max_{}_mean", [3, 4, 5, 6]),
        ("min_{}_mean", [0, 1, 2, 6]),
    ],
)
def test_ranking_by_hand(name, expected, score):
    data = replace(make_rows(8), rewards=SCORES)
    data.actions.zero_()[:, 0] = (10 - SCORES).sqrt()  # So -||0 - a||^2 is the score - 10.
    idle = SimpleNamespace(act_on=lambda rows: torch.zeros_like(rows.actions))
    chosen = selector(name.format(score)).select(task_with(data, EPISODES), idle, 4)
    assert chosen.tolist() == expected


def test_random_episode_keeps_whole_episodes_whatever_their_length():
    task, chooser = task_with(make_rows(8), EPISODES), selector("random_episode")
    torch.manual_seed(0)
    assert len(task.episodes[chooser.select(task, None, 8)].unique_consecutive()) == 4
    firsts = torch.cat([task.episodes[chooser.select(task, None, 1)] for _ in range(400)])
    assert firsts.bincount().min() > 70


def test_the_model_score_is_the_likelihood_of_the_change_in_raw_units():
    data = make_rows(400)
    data = replace(data, next_observations=data.observations + 0.3 * data.actions[:, :1])
    data.next_observations[17] += 3
    task = task_with(data, fitted=True)
    task.world.mean, task.world.std = torch.full((5,), 50.0), torch.full((5,), 2.0)
    raw = task.world.raw_rows(data)
    task.world.fit = make_world(raw, fitted=True).fit
    chooser = selector("min_model", model_epochs=30)
    means, stds = chooser.fitted(task)[0].predict(raw.observations, raw.actions)
    outcomes = np.column_stack([raw.next_observations - raw.observations, raw.rewards])
    expected = norm.logpdf(outcomes, means.mean(0), stds.log().mean(0).exp()).sum(1)
    np.testing.assert_allclose(chooser.scores(task, None), expected, rtol=1e-3, atol=1e-3)
    assert chooser.select(task, None, 1).tolist() == [17]


def test_surprise_is_the_td_error_of_the_policy_s_actions_on_every_row():
    learner, task = make_learner(), task_with(rows=3000)
    stock, data = learner.to_d3rlpy(0), task.data
    now, then = (
        stock.predict_value(states, stock.predict(states))
        for states in (data.observations.numpy(), data.next_observations.numpy())
    )
    expected = np.abs(data.rewards.numpy() + 0.99 * (1 - data.terminals.numpy()) * then - now)
    np.testing.assert_allclose(selector("max_supervise").scores(task, learner), expected, atol=1e-5)


@given(st.integers(0, 1000), st.integers(1, 70))
def test_coverage_agrees_with_a_kd_tree_on_standardised_states(seed, neighbours):
    data = make_rows(200, seed=seed)
    data.observations.mul_(torch.tensor([100.0, 1, 0, 0.01, 1]))
    points = (data.observations / data.observations.std(0).clamp_min(1e-9)).numpy()
    distances = cKDTree(points).query(points, neighbours + 1)[0][:, -1]
    chosen = selector("coverage", neighbours=neighbours).select(task_with(data), None, 10)
    np.testing.assert_allclose(distances[chosen], np.sort(distances)[::-1][:10], rtol=1e-4)


def test_with_a_large_budget_coverage_ranks_further_rows_against_the_same_sample():
    data = make_rows(300)
    torch.manual_seed(0)
    ranked = torch.randperm(300)[:120]
    points = (data.observations[ranked] / data.observations[ranked].std(0)).double()
    others = torch.cdist(points, points[:50]).fill_diagonal_(torch.inf)
    torch.manual_seed(0)
    chosen = selector("coverage", samples=50, neighbours=3).select(task_with(data), None, 60)
    assert chosen.tolist() == ranked[others.kthvalue(3).values.topk(60).indices].tolist()


class Drift:
    """An exact model of s' = s + (0, 0, 0, a), which is sure of itself where |a| <= `sure`."""

    config = EnsembleConfig(2, 2)

    def __init__(self, sure=1.0):
        self.sure = sure

    def predict(self, states, actions, members=None):
        change = torch.cat([0 * states[:, :3], actions, actions[:, :1]], dim=1)
        doubt = torch.where(actions.abs().amax(1, keepdim=True) <= self.sure, 1e-4, 1.0)
        # The logged actions are never quite the policy's, and the members differ on those.
        apart = doubt * torch.where((actions == 1).any(1, keepdim=True), 1.0, 10.0)
        return torch.stack([change + apart, change - apart]), torch.zeros(2, *change.shape)

    def step(self, states, actions):
        return SimpleNamespace(
            next_observations=states + self.predict(states, actions)[0].mean(0)[:, :-1],
            rewards=actions[:, 0],
        )


def going(*action):
    return SimpleNamespace(
        act=lambda states, task: torch.tensor(action).expand(len(states), -1),
        masked=lambda actions, task: actions,
    )


def fork():
    """Two episodes from the origin: rows 0-5 along the last dimension, and 6-11 along another."""
    actions = torch.tensor([[0.0, 0.99]] * 6 + [[0.99, 0.0]] * 6)
    states = torch.zeros(12, OBSERVATIONS)
    states[:, 3:] = actions * torch.arange(6.0).repeat(2)[:, None]
    successors = states + torch.cat([0 * states[:, :3], actions], dim=1)
    data = Batch(states, actions, torch.zeros(12), successors, torch.zeros(12), 0)
    return task_with(data, [0] * 6 + [1] * 6)


@pytest.mark.parametrize(
    ("action", "sure", "expected"),
    [
        ((0.0, 1.0), 1.0, [1, 2, 3, 4, 5]),
        ((1.0, 0.0), 1.0, [7, 8, 9, 10, 11]),
        ((1.0, 0.0), 0.995, [1, 2, 3, 4, 5]),
    ],
)
def test_a_walk_follows_the_policy_where_the_model_is_sure_and_else_the_data(
    action, sure, expected
):
    task = fork()
    walks = Walks(task, Drift(sure), task.world, neighbours=4)
    walks.start(torch.tensor([0]), noise=0.0)
    walks.finish(going(*action))
    assert walks.stored.nonzero().flatten().tolist() == expected


@pytest.mark.parametrize("head_start", [0, 1, 2, 9])
def test_walks_store_the_same_rows_however_they_overlap(head_start):
    task, policy = fork(), going(1.0, 0.0)
    walks = Walks(task, Drift(0.995), task.world, neighbours=4)
    walks.start(torch.tensor([0, 8]), noise=0.0)
    steps = sum(len(walks.step(policy)) for _ in range(head_start) if walks.under_way)
    walks.start(torch.tensor([0, 0, 6]), noise=0.0)
    steps += len(walks.finish(policy))
    assert walks.stored.nonzero().flatten().tolist() == [1, 2, 3, 4, 5, 7, 8, 9, 10, 11]
    assert steps == 5 + walks.count == 15  # One from each start, and one from each stored row.


def test_each_walk_keeps_the_noise_that_it_started_with():
    task = fork()
    walks = Walks(task, Drift(0.0), task.world, neighbours=1)
    walks.start(torch.tensor([6]), noise=0.5)
    walks.start(torch.tensor([0]), noise=0.0)
    steps = walks.finish(going(0.0, 0.0))
    assert steps.actions.any(1).tolist() == [True, False] * 6


def test_a_walk_stops_after_its_most_steps(monkeypatch):
    monkeypatch.setattr("cl_orl.strategies.selectors.walks._MOST_STEPS", 20)
    task = task_with(make_rows(30), [0] * 30)
    walks = Walks(task, Drift(), task.world, neighbours=1)
    walks.start(torch.tensor([0]), noise=0.0)
    assert len(walks.finish(going(0.0, 0.0))) == walks.count == 20


def test_mbes_keeps_the_walk_s_rows_first_and_random_ones_for_the_rest():
    task, policy = fork(), going(1.0, 0.0)
    task.world.fit, policy.copy = lambda config: Drift(), lambda: policy
    chooser = selector("mbes", exploration="none", neighbours=10**6)
    assert set(chooser.select(task, policy, 3).tolist()) < {7, 8, 9, 10, 11}
    assert set(chooser.select(task, policy, 7).tolist()) > {7, 8, 9, 10, 11}


def steerable(budget):
    """A task whose actions decide where it goes, with models that have learned as much."""
    data = make_rows(600)
    data.actions.copy_(make_rows(600, seed=1).observations[:, :2].tanh())
    data.next_observations.copy_(data.observations)[:, :2] += 2 * data.actions
    task, fit = task_with(data, budget=budget), make_world(data, fitted=True).fit
    task.world.fit = lambda config: fit(replace(config, batch_size=8, learning_rate=1e-2))
    return task


def test_each_exploration_mode_keeps_other_rows_and_changes_only_copies():
    learner, task, chosen = make_learner(actor_learning_rate=0.01), steerable(400), set()
    before, model = learner.snapshot(), selector("mbes").fitted(task)[0].tensors
    for mode in ("none", "noise", "retrain_actor", "retrain_model"):
        torch.manual_seed(0)
        chooser = selector("mbes", exploration=mode, passes=4, retrain_steps=3)
        chosen.add(frozenset(chooser.select(task, learner, 400)[:40].tolist()))
    assert len(chosen) == 4
    torch.testing.assert_close(learner.snapshot(), before, atol=0, rtol=0)
    torch.testing.assert_close(chooser.fitted(task)[0].tensors, model, atol=0, rtol=0)


def test_retraining_makes_walked_rows_less_likely_and_less_valuable():
    torch.manual_seed(0)
    task, chooser = task_with(fitted=True), selector("mbes", retrain_steps=60, orl_alpha=5.0)
    walked = replace(make_rows(30, seed=5), labels={"visits": torch.ones(30)})
    walked.observations.add_(3)
    model, learner = chooser.fitted(task)[0], make_learner(critic_learning_rate=3e-3)

    def measures():
        return model.log_likelihood(walked).mean(), learner.groups()[0].output(walked).mean()

    before = measures()
    chooser._retrain_model(model, task.data, walked)
    chooser._retrain_actor(learner, task.data, walked)
    assert all(now < then - 1 for now, then in zip(measures(), before, strict=True))


def test_generate_rolls_out_from_episode_starts_with_growing_noise():
    torch.manual_seed(0)
    task = task_with(rows=100)
    task.world.fit = lambda config: Drift()
    rows = selector("generate").select(task, going(0.5, 0.0), 4000)
    states, successors = (x.view(10, 400, -1) for x in (rows.observations, rows.next_observations))
    assert torch.equal(states[0].unique(dim=0), task.data.observations[[0, 50]].unique(dim=0))
    assert torch.equal(states[1:], successors[:-1])
    assert torch.equal(rows.rewards, rows.actions[:, 0])
    assert not rows.terminals.any()
    noise = rows.actions[:, 1].view(10, 400).std(1)
    torch.testing.assert_close(noise, 0.003 * torch.arange(10.0), rtol=0.15, atol=0)


def test_siamese_losses_by_hand():
    embeddings = Embeddings(make_learner().layout, 8, gamma=0.5)
    rows = replace(make_rows(2), labels={"policy": torch.tensor([[0.0, 0.3], [0.4, 0.0]])})

    def gap(network, *columns):
        return torch.dist(*network(torch.cat(columns, dim=1), 0)[0])

    embeddings.phi.weights.mul_(2), embeddings.psi.weights.mul_(3)
    onwards = 0.5 * gap(embeddings.psi_bar, rows.next_observations)
    target = (rows.rewards[0] - rows.rewards[1]).abs() + 0.5 + onwards
    phi = (gap(embeddings.phi, rows.observations, rows.actions) - target).square()
    wanted = gap(embeddings.phi_bar, rows.observations, rows.labels["policy"])
    psi = (gap(embeddings.psi, rows.observations) - wanted).square()
    torch.testing.assert_close(embeddings.phi_loss(rows).mean(), phi)
    torch.testing.assert_close(embeddings.psi_loss(rows).mean(), psi)


def test_siamese_distances_follow_what_pays_and_do_not_collapse():
    """The reward is one coordinate, which stays. So the true distance is |gap| / (1 - gamma)."""
    torch.manual_seed(0)
    rows = make_rows(2000)
    rows.next_observations[:, 4] = rows.rewards[:] = rows.observations[:, 4]
    rows.labels["policy"] = rows.actions.zero_()
    embeddings = Embeddings(make_learner().layout, 32, gamma=0.5)
    embeddings.learn(rows, 700)
    learned = torch.pdist(embeddings.psi(rows.observations[:100], 0)[0])
    true = 2 * torch.pdist(rows.observations[:100, 4:])
    assert spearmanr(learned, true).statistic > 0.95
    assert 0.85 < learned.mean() / true.mean() < 1.15


@pytest.mark.parametrize("name", ["random_episode", "max_reward_end", "min_match_mean", "generate"])
def test_bc_stores_the_critic_s_values_whatever_the_selector(name):
    learner, strategy = make_learner(), CloneOutputs()
    strategy.selector = selector(name)
    strategy.end_task(task_with(), learner)
    rows = strategy.memory.rows
    values = learner.to_d3rlpy(0).predict_value(rows.observations.numpy(), rows.actions.numpy())
    np.testing.assert_allclose(rows.labels["critic"].mean(1), values, atol=1e-6)


@pytest.mark.parametrize(
    ("name", "setting", "base"),
    [
        ("coverage", {"samples": 100}, {}),
        ("prototypes", {"samples": 200}, {}),
        ("siamese", {"width": 9}, {}),
        ("siamese", {"steps": 1}, {}),
        ("generate", {"generate_step": 3}, {}),
        ("generate", {"model_noise": 0.5}, {}),
        *(
            ("max_model", {key: 1}, {"model_elites": 1})
            for key in ("model_members", "model_epochs")
        ),
        ("max_model", {"model_width": 9}, {}),
        *(
            ("mbes", {key: 1}, {})
            for key in ("neighbours", "passes", "model_noise", "model_elites")
        ),
        ("mbes", {"orl_alpha": 0}, {"exploration": "retrain_actor"}),
        ("mbes", {"retrain_steps": 1}, {"exploration": "retrain_model"}),
    ],
    ids=str,
)
def test_every_setting_changes_the_rows(name, setting, base):
    learner = make_learner(actor_learning_rate=0.01, critic_learning_rate=0.01)
    task, kept = steerable(150), []
    for given_now in (base, base | setting):
        torch.manual_seed(0)
        kept.append(selected_rows(selector(name, **given_now), task, learner).observations)
    assert not torch.equal(*kept)


@pytest.mark.parametrize("algo", ["iql", "diffusion_dice", "gmpo", "d3rlpy:IQL"])
def test_the_critic_that_selectors_read_depends_on_the_action(algo):
    learner, rows = make_learner(algo), make_rows(8)
    one, other = (implied_rewards(learner, rows, sign * rows.actions) for sign in (1, -1))
    assert (one != other).all()
