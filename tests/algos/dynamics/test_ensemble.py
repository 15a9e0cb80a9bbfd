import logging

import numpy as np
import pytest
import torch
from scipy import stats

import cl_orl
from cl_orl import Ensemble
from cl_orl.algos.dynamics.ensemble import bootstrap, holdout_split
from cl_orl.algos.dynamics.network import DynamicsNetwork, EnsembleConfig
from cl_orl.envs.families import FamilyTask
from cl_orl.nets.layout import Layout
from cl_orl.training.dynamics.cache import fit_or_load
from cl_orl.training.dynamics.fitting import Fit
from tests.helpers import ACTIONS, OBSERVATIONS, make_rows

# (s' - s, r) = (s, a) @ LINEAR + NOISE * z
LINEAR = np.random.default_rng(0).normal(0, 0.5, (5, 4))
NOISE = np.array([0.05, 0.1, 0.2, 0.3])
SMALL = {"hidden_units": (16,), "max_epochs": 2, "progress": False}
QUICK = {"hidden_units": (32, 32), "learning_rate": 0.005, "progress": False}


def linear_system(rows, seed):
    stream = np.random.default_rng(seed)
    observations, actions = stream.normal(3, 2, (rows, 3)), stream.uniform(-1, 1, (rows, 2))
    means = np.column_stack([observations - 3, actions]) @ LINEAR
    outcomes = means + NOISE * stream.normal(size=means.shape)
    columns = {
        "observations": observations,
        "actions": actions,
        "rewards": outcomes[:, -1],
        "next_observations": observations + outcomes[:, :-1],
        "terminals": observations[:, 0] > 5,
        "timeouts": np.ones(rows, bool),
    }
    return columns, means, outcomes


@pytest.fixture(scope="module")
def fitted():
    columns, _, _ = linear_system(10_000, seed=1)
    return cl_orl.fit_dynamics(columns, device="cpu", **QUICK)


def new_model(config=None, seed=0):
    config = config or EnsembleConfig(3, 2, (16,), batch_size=32, max_epochs=4)
    return Ensemble(config, Layout(OBSERVATIONS, ACTIONS, 1, "single", seed=seed))


def test_it_recovers_the_mean_and_the_noise_of_a_linear_gaussian_system(fitted):
    columns, means, outcomes = linear_system(4000, seed=2)
    mean, std = (x[:5].numpy() for x in fitted.predict(columns["observations"], columns["actions"]))
    assert (np.sqrt(np.square(mean.mean(0) - means).mean(0)) < 0.5 * NOISE).all()
    np.testing.assert_allclose(np.median(std, (0, 1)), NOISE, rtol=0.15)
    covered = (np.abs(outcomes - mean) < stats.norm.ppf(0.95) * std).mean((0, 1))
    assert ((covered > 0.85) & (covered < 0.95)).all()
    assert fitted.holdout_errors.model == pytest.approx(np.square(NOISE).mean(), rel=0.15)
    assert fitted.holdout_errors.no_change == pytest.approx(outcomes.var(0).mean(), rel=0.15)


def test_very_small_and_very_large_units_are_learned_as_well():
    def in_other_units(columns):
        small = {name: 1e-4 * columns[name] for name in ("observations", "next_observations")}
        return columns | small | {"rewards": 1e3 * columns["rewards"]}

    columns = in_other_units(linear_system(10_000, seed=1)[0])
    model = cl_orl.fit_dynamics(columns, members=2, elites=2, **QUICK)
    _, std = model.predict(columns["observations"], columns["actions"])
    np.testing.assert_allclose(np.median(std, (0, 1)), NOISE * [1e-4, 1e-4, 1e-4, 1e3], rtol=0.25)


def test_its_uncertainty_rises_away_from_the_data(fitted):
    directions = np.random.default_rng(3).normal(size=(500, 3))
    directions /= np.linalg.norm(directions, axis=1, keepdims=True)
    at = [(3 + 2 * sigmas * directions, np.zeros((500, 2))) for sigmas in (1, 3, 6, 12)]
    levels = np.array([fitted.uncertainty(*inputs).mean() for inputs in at])
    assert (levels[1:] > 1.5 * levels[:-1]).all()
    assert float(fitted.largest_std(*at[0]).mean()) == pytest.approx(
        np.linalg.norm(NOISE), rel=0.15
    )


def test_a_step_samples_that_system_and_learns_where_it_ends(fitted):
    columns, means, _ = linear_system(4001, seed=4)
    stream = torch.Generator().manual_seed(0)
    successors, rewards, ended = fitted.step(columns["observations"], columns["actions"], stream)
    errors = np.column_stack([successors.numpy() - columns["observations"], rewards]) - means
    np.testing.assert_allclose(errors.std(0), NOISE, rtol=0.25)
    assert (ended.numpy() == columns["terminals"]).mean() > 0.97


def test_each_row_s_step_comes_from_a_random_elite():
    model = new_model(EnsembleConfig(4, 3, (8,)))
    heads = model.network.head_block(model.network.weights).zero_()
    heads[:, 0, OBSERVATIONS, -1] = 100 * torch.arange(4.0)  # Each member has its own reward.
    inputs, stream = (
        (torch.zeros(3001, OBSERVATIONS), torch.zeros(3001, ACTIONS)),
        torch.Generator(),
    )
    first, second = ((model.step(*inputs, stream).rewards / 100).round().long() for _ in range(2))
    assert first.bincount().tolist() == pytest.approx([1000] * 3, abs=2)
    assert (first == second).float().mean() == pytest.approx(1 / 3, abs=0.05)


def test_the_loss_is_the_gaussian_likelihood_and_the_variance_stays_within_its_bounds():
    network, rows = DynamicsNetwork(EnsembleConfig(2, 1, (8,)), Layout(5, 2, 1)), make_rows(9)
    examples = network.examples(rows)
    mean, log_variance, logits = network.predict(examples.inputs, 0)
    densities = stats.norm.logpdf(examples.outcomes, mean, (log_variance / 2).exp())
    ending = stats.bernoulli.logpmf(rows.terminals, logits.sigmoid())
    expected = ((-2 * densities - np.log(2 * np.pi)).sum(2) - ending) / 6
    np.testing.assert_allclose(network.losses(examples, 0), expected, rtol=1e-4)
    assert float(network.bound_penalty(0)) == pytest.approx(0.01 * 6 * 10.5)
    extreme = network.predict(1e6 * examples.inputs, 0).log_variance
    assert (float(extreme.min()), float(extreme.max())) == pytest.approx((-10, 0.5), abs=1e-3)


def test_padding_and_successors_that_were_never_recorded_are_not_learned():
    network = DynamicsNetwork(EnsembleConfig(), Layout(5, 2, 2, sizes=((5, 2), (3, 2))))
    rows = make_rows(2, task=1)
    rows.terminals.fill_(1.0)
    rows.next_observations[0] = rows.observations[0]
    assert network.examples(rows).known.tolist() == [[0, 0, 0, 0, 0, 1], [1, 1, 1, 0, 0, 1]]


@pytest.mark.parametrize(("rows", "held"), [(2, 1), (100, 20), (50_000, 1000)])
def test_no_member_trains_on_a_held_out_row(rows, held):
    training, held_out = holdout_split(rows, seed=0)
    assert len(held_out) == held
    assert sorted([*training.tolist(), *held_out.tolist()]) == list(range(rows))
    assert not torch.isin(bootstrap(training, 7, seed=0), held_out).any()


def test_fitting_stops_early_and_keeps_each_member_s_best_epoch():
    model, noise = new_model(EnsembleConfig(4, 2, (64, 64), 0.01, 16, patience=3)), make_rows(100)
    fit, held_out, history = Fit(model, noise), noise[holdout_split(100, 0)[1]], []
    while not fit.is_over:
        fit.train_epoch(lambda: None)
        history.append((model.member_errors(held_out), model.member_losses(held_out).mean(1)))
    fit.finish()
    best, last_gain = torch.zeros(4), 0
    for member in range(4):
        lowest = saved_loss = np.inf
        for epoch, (errors, losses) in enumerate(history, 1):
            error, loss = errors[member], losses[member]
            if error < 0.99 * lowest or (error < 1.01 * lowest and loss < saved_loss - 0.001):
                best[member], lowest, saved_loss = error, min(error, lowest), loss
                last_gain = max(last_gain, epoch)
    assert len(history) == last_gain + 3
    torch.testing.assert_close(model.member_errors(held_out), best.sort().values)
    assert model.holdout_errors.model == pytest.approx(float(best.sort().values[:2].mean()))


def test_the_cache_serves_only_the_same_data_settings_and_seed(tmp_path, monkeypatch):
    monkeypatch.setenv("CL_ORL_CACHE", str(tmp_path))
    columns, other = linear_system(300, 0)[0], linear_system(300, 1)[0]
    first = cl_orl.fit_dynamics(columns, **SMALL)
    with monkeypatch.context() as patch:
        patch.delattr(Fit, "train_epoch")
        torch.testing.assert_close(cl_orl.fit_dynamics(columns, **SMALL).tensors, first.tensors)
    for data, change in ((other, {}), (columns, {"seed": 1}), (columns, {"batch_size": 16})):
        assert cl_orl.fit_dynamics(data, **SMALL | change).holdout_errors != first.holdout_errors
    assert len(list(tmp_path.glob("dynamics/*.safetensors"))) == 4


def test_a_stopped_fit_and_a_damaged_cache_give_the_same_model(tmp_path, monkeypatch, caplog):
    rows, whole, resumed, pauses = make_rows(200), new_model(), new_model(), []
    fit_or_load(whole, rows)
    monkeypatch.setenv("CL_ORL_CACHE", str(tmp_path))

    def stop_in_the_third_epoch():
        pauses.append(None)
        if len(pauses) == 4:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        fit_or_load(new_model(), rows, stop_in_the_third_epoch)
    fit_or_load(resumed, rows, stop_in_the_third_epoch)
    assert len(pauses) == 4 + 3  # the lock, and two more epochs
    torch.testing.assert_close(resumed.tensors, whole.tensors, atol=0, rtol=0)

    next(tmp_path.glob("dynamics/*.safetensors")).write_bytes(b"cut short")
    with caplog.at_level(logging.WARNING):
        fit_or_load(again := new_model(), rows)
    assert "fitted anew" in caplog.text
    torch.testing.assert_close(again.tensors, whole.tensors, atol=0, rtol=0)


@pytest.mark.parametrize(
    ("settings", "message"),
    [({"memebers": 3}, "members"), ({"members": 3}, "5 elites"), ({"patience": 0}, "patience")],
)
def test_a_bad_setting_is_named(settings, message):
    with pytest.raises(cl_orl.UsageError, match=message):
        cl_orl.fit_dynamics(linear_system(20, 0)[0], **settings)


def test_inputs_of_another_size_are_refused(fitted):
    with pytest.raises(cl_orl.UsageError, match=r"observations \[rows, 3\]"):
        fitted.predict(np.zeros(3), np.zeros(2))


@pytest.mark.parametrize(
    ("family", "healthy", "ending"),
    [
        ("halfcheetah", {}, [{5: 101}, {0: -101}, {3: np.nan}]),
        ("cheetah_dir", {17: 150}, [{16: -101}]),
        ("hopper", {0: 1.2}, [{0: 0.69}, {1: -0.21}, {1: 0.21}, {6: -101}, {0: np.inf}]),
        ("walker2d", {0: 1.2, 1: -0.9}, [{0: 0.79}, {0: 2.01}, {1: -1.01}, {9: 101}]),
        ("ant_dir", {0: 0.2}, [{0: 0.19}, {0: 1.01}, {8: np.nan}]),
    ],
)
@pytest.mark.parametrize("kind", [np.asarray, torch.as_tensor])
def test_each_family_ends_an_imagined_episode_by_its_own_rule(family, healthy, ending, kind):
    env = FamilyTask(family, 0).env
    observations = np.zeros((1 + len(ending), env.observation_size))
    for row, changes in enumerate([{}, *ending]):
        for column, value in (healthy | changes).items():
            observations[row, column] = value
    assert env.termination(kind(observations)).tolist() == [False] + [True] * len(ending)


def test_a_maze_ends_an_imagined_episode_at_its_goal():
    env = FamilyTask("ant_umaze", 0, {"goal": (8.0, 4.0)}).env
    assert env.termination(torch.tensor([[8.3, 4.3], [8.4, 4.4]])).tolist() == [True, False]
