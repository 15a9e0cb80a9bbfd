from dataclasses import replace

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

from cl_orl import Batch, Replay, UsageError
from cl_orl.algos.generative.learner import share_out
from cl_orl.evaluation.export import action_scaler
from cl_orl.nets.denoiser import Conditioned, DenoiserConfig
from cl_orl.runs.progress import Display
from cl_orl.strategies.bc import CloneOutputs
from cl_orl.strategies.none import FineTune
from tests.forked import python_output
from tests.helpers import (
    GENERATIVE,
    eager_if_short,
    learn,
    make_learner,
    make_rows,
    make_task,
    make_world,
    numbers,
    short_episodes,
)

pytestmark = [short_episodes, eager_if_short]

WIDE = {"denoiser": DenoiserConfig((64, 64), "relu", 8), "actor_learning_rate": 5e-3}
WIDE |= {"batch_size": 128, "cosine_decay": True}


def seeded_rows(count, task=0):
    return replace(make_rows(count, task), streams=((count, torch.Generator().manual_seed(0)),))


@pytest.mark.parametrize("algo", GENERATIVE)
def test_acting_is_seeded_bounded_and_by_the_task_s_own_head(algo):
    learner, seen = (
        make_learner(algo, layout={"sizes": ((5, 2), (5, 1), (5, 2))}),
        torch.randn(1100, 5),
    )

    def act(task, seed=0):
        return learner.act(seen, task, torch.Generator().manual_seed(seed))

    before = torch.get_rng_state()
    first, padded = act(0), act(1)
    assert torch.equal(torch.get_rng_state(), before)
    assert torch.equal(first, act(0))
    assert not torch.equal(first, act(0, seed=1))
    assert not torch.equal(first, act(2))
    assert first.abs().max() <= 1
    assert not padded[:, 1].any()
    tasks = torch.arange(1100) % 2
    same = torch.isclose(act(tasks), torch.where(tasks[:, None] == 0, first, padded), atol=1e-4)
    assert same.float().mean() > 0.99  # Rounding can tip a choice between two candidates.


@pytest.mark.parametrize(
    ("algo", "settings"),
    [
        *((algo, {}) for algo in GENERATIVE),
        ("gmpo", {"variant": "softmax_sample", "path": "bridge"}),
    ],
)
def test_rehearsed_rows_change_no_current_row_s_loss(algo, settings):
    learner, old = make_learner(algo, **settings), make_rows(8, seed=1)
    old = replace(old, rewards=100 * old.rewards, observations=30 * old.observations)
    for group in learner.groups():
        alone, mixed = group.loss(seeded_rows(20, 1)), group.loss(seeded_rows(20, 1).extended(old))
        torch.testing.assert_close(mixed[:20], alone, atol=1e-4, rtol=1e-4)


@pytest.mark.parametrize("cls", [Replay, CloneOutputs])
def test_retention_keeps_both_modes_of_an_old_task(cls):
    def two_modes(index, axis):
        task = make_task(index, 700, rows=1000, budget=200)
        sides = torch.zeros(1000, 2)
        sides[:, axis] = torch.tensor([0.7, -0.7]).repeat(500)
        return replace(task, data=replace(task.data, actions=sides))

    kept = []
    for strategy in (FineTune(), cls()):
        strategy.alpha, learner = 1.0, make_learner("diffusion_bc", n_timesteps=10, **WIDE)
        learn(learner, strategy, two_modes(0, axis=0))
        learn(learner, strategy, two_modes(1, axis=1))
        actions = learner.act(torch.randn(1000, 5), 0, torch.Generator().manual_seed(0))
        modes = torch.tensor([[0.7, 0.0], [-0.7, 0.0]])
        kept.append(float((torch.cdist(actions, modes) < 0.25).float().mean(0).min()))
    assert kept[0] < 0.2 < 0.35 < kept[1]


def test_a_denoiser_that_has_not_moved_has_not_drifted():
    rows = make_rows(70)
    for algo in ("diffusion_dice", "fql"):
        for group in make_learner(algo).groups():
            label = group.label(rows)
            assert torch.equal(group.output(rows), group.output(rows))
            assert group.drift(rows, label).max() < 1e-9
            group.network.head_block(group.network.weights)[..., -1] += 0.5
            torch.testing.assert_close(
                group.drift(rows, label), torch.full((70,), 0.25), atol=1e-4, rtol=0
            )


def test_the_states_and_the_times_pass_their_layers_once_a_sample(monkeypatch):
    calls = []
    for name in ("__init__", "time_terms", "__call__"):
        method = getattr(Conditioned, name)

        def counted(*arguments, name=name, method=method):
            calls.append(name)
            return method(*arguments)

        monkeypatch.setattr(Conditioned, name, counted)
    make_learner("qvpo", n_timesteps=20).act(torch.randn(25, 5), 0)
    assert calls == ["__init__", "time_terms"] + ["__call__"] * 20


@given(steps=st.integers(3, 10**7), first=st.floats(0, 0.49), second=st.floats(0, 0.49))
def test_phases_share_the_whole_budget(steps, first, second):
    a, b, c = share_out(steps, {"a": first, "b": second}, "c").values()
    assert (a.start, a.stop, b.stop, c.stop) == (0, b.start, c.start, steps)
    assert min(map(len, (a, b, c))) >= 1
    assert abs(len(a) - first * steps) <= 1


def test_each_phase_trains_its_own_networks_and_shows_in_the_progress(run, monkeypatch):
    shown, trained = [], {}
    monkeypatch.setattr(Display, "advanced", lambda self, task, n, phase="": shown.append(phase))

    class Notes(Replay):
        def change_gradient(self, update, group, gradient):
            if update.task.steps == 301:
                trained.setdefault(group.name, []).append(update.step)

    result = run(
        algo="gmpo",
        replay=Notes,
        tasks=[0],
        steps=301,
        set={"algo.variant": "softmax_sample", "algo.critic_share": 0.3},
    )
    spans = {name: (steps[0], steps[-1]) for name, steps in trained.items()}
    assert spans == {
        "behaviour": (0, 89),
        "critic": (90, 179),
        "value": (90, 179),
        "actor": (180, 300),
    }
    assert list(dict.fromkeys(filter(None, shown))) == ["behaviour", "critic", "policy"]
    assert result.cost["updates"] == 301


def test_diffusion_ql_s_gradient_passes_through_every_step():
    """Against finite differences, with the critic's scale held as the loss holds it."""
    learner = make_learner("diffusion_ql", n_critics=1, clip_sample=False, beta_max=0.5)
    plain = make_learner("diffusion_ql", n_critics=1, clip_sample=False, beta_max=0.5, q_weight=0.0)
    gradient = learner.groups()[1].gradient(seeded_rows(64)) - plain.groups()[1].gradient(
        seeded_rows(64)
    )

    def values(shift):
        moved, rows = learner.copy(), seeded_rows(64)
        moved.actor.weights += shift * gradient / gradient.norm()
        inputs = torch.cat([rows.observations, moved.generate(moved.actor, rows)[:, 0]], 1)
        return moved.critic(inputs, 0)

    slope = (values(0.01).mean() - values(-0.01).mean()) / 0.02
    assert float(-slope / values(0).abs().mean()) == pytest.approx(float(gradient.norm()), rel=0.05)


def test_dice_s_ratios_average_one_and_its_guidance_learns_their_logarithm():
    """One state and two actions, whose rewards differ by 1: V and w have a closed form."""
    sides = torch.tensor([0.8, -0.8]).repeat(250)[:, None].expand(-1, 2)
    zeros, ones = torch.zeros(500, 5), torch.ones(500)
    data = Batch(zeros, sides, (sides[:, 0] > 0).float(), zeros, ones, 0)
    settings = {"behaviour_share": 0.0, "tau": 0.1, "critic_learning_rate": 3e-3, "batch_size": 128}
    learner = make_learner("diffusion_dice", cosine_decay=True, **settings)
    learn(learner, FineTune(), replace(make_task(0, 800), data=data))
    # With y = 2 (r - V): y / 2 + 1 + exp(y - 2) = 2 at y = 1.1343.
    expected = torch.tensor([1.5671, 0.4329])
    torch.testing.assert_close(learner.ratios(data[:2]), expected, atol=0.1, rtol=0)
    inputs = learner.guidance_inputs(
        data[:2], torch.tensor([[0.05, 1.0]] * 2), torch.zeros(2, 2, 2)
    )
    early, late = learner.guidance(*inputs, zeros[:2], 0).squeeze(2).exp().T
    torch.testing.assert_close(early, expected, atol=0.2, rtol=0)
    torch.testing.assert_close(late, torch.ones(2), atol=0.2, rtol=0)


def test_exact_guidance_tilts_a_gaussian_by_its_weights(monkeypatch):
    """Weights exp(5 a) turn N(0, 0.2^2) into N(0.2, 0.2^2). g is 5 E[a | x_t], plus a constant."""
    learner = make_learner("diffusion_dice", n_timesteps=101, guidance_scale=1.0)

    def gain(level):  # E[a | x_t] is this times A x_t.
        return 0.04 / (0.04 * level.signal**2 + level.noise**2)

    levels = learner.solver.levels
    monkeypatch.setattr(learner, "estimate", lambda *_: lambda x, at: gain(at) * at.signal * x)
    monkeypatch.setattr(Conditioned, "time_terms", lambda *_: torch.arange(len(levels)))
    monkeypatch.setattr(Conditioned, "slope", lambda _, x, __, at: 0 * x + 5 * gain(levels[at]))
    rows = seeded_rows(3000)
    actions = learner.generate(learner.guided(rows), rows)
    assert (float(actions.mean()), float(actions.std())) == pytest.approx((0.2, 0.2), abs=0.01)


def test_dice_s_gradients_stay_finite_at_extreme_values():
    learner, rows = make_learner("diffusion_dice"), make_rows(16)
    for shift in (300.0, -600.0):
        for network in (learner.target_critic, learner.guidance):
            network.head_block(network.weights)[..., -1] += shift
        assert all(group.gradient(rows).isfinite().all() for group in learner.groups())


@pytest.mark.parametrize(
    ("transform", "expected"),
    [
        ("qadv", [0, 0, 3]),
        ("qrelu", [0, 2, 5]),
        ("qcut", [0.5, 1, 4]),
        ("qexpn", np.exp(2 * stats.zscore([-2, 1, 4]))),
        ("qcut0n", [0, 0, 6]),
        ("qcut1n", [1, 1, 6]),
    ],
)
def test_each_of_qvpo_s_transforms(transform, expected):
    learner = make_learner("qvpo", transform=transform, beta=2.0, q_neg=1.0, cut=0.5)
    q = torch.tensor([-2.0, 1.0, 4.0])
    weights = learner.transformed(q, torch.ones(3), q[:, None], make_rows(3))
    np.testing.assert_allclose(weights, expected, rtol=1e-5)


def test_qvpo_s_entropy_term_imitates_uniform_actions_less_and_less(monkeypatch):
    learner, data = make_learner("qvpo", entropy_weight=0.02, critic_share=0.0), make_rows(100)
    monkeypatch.setattr(learner, "denoising_loss", lambda net, rows, *given: (given, {}))
    sampler, ratios = learner.sampler(data, 101, make_world(data)), []
    for step in (1, 51, 100):
        sampler.prepare(step, lambda name, work: work())
        (actions, weights), _ = learner.actor_loss(sampler.sample(step, torch.Generator()))
        ratios.append(float((weights[:, 1:] / weights[:, :1]).mean()))
    assert ratios == pytest.approx([0.02, 0.01, 0.002])
    assert float(weights[:, 0].mean()) == pytest.approx(1.05 / 11, rel=1e-3)
    assert stats.kstest(actions[:, 1:].flatten(), stats.uniform(-1, 2).cdf).pvalue > 0.01


def test_static_candidates_are_drawn_once_and_sampled_ones_every_time(monkeypatch):
    def drawn_rows(variant):
        learner, counts = make_learner("gmpo", variant=variant, path="otcfm"), []
        draw = learner.candidates
        monkeypatch.setattr(
            learner, "candidates", lambda rows: counts.append(len(rows)) or draw(rows)
        )
        learn(learner, FineTune(), make_task(0, 10))
        return sum(counts)

    assert (drawn_rows("softmax_static"), drawn_rows("softmax_sample")) == (500, 4 * 32)


def test_a_trained_policy_s_log_likelihood_is_its_gaussian_s_in_raw_units():
    task, stream = make_task(0, 1500, rows=5000), torch.Generator().manual_seed(0)
    means = 0.2 * task.data.observations[:, :2]
    actions = means + 0.15 * torch.randn(5000, 2, generator=stream)
    learner = make_learner("diffusion_bc", path="gvp", discrete_time=False, **WIDE)
    learn(learner, FineTune(), replace(task, data=replace(task.data, actions=actions)))
    policy = learner.to_d3rlpy(0, None, action_scaler(([-2, -4], [2, 4])))
    stretch = np.array([2, 4])
    rows = task.data.observations[:200].numpy(), stretch * actions[:200].numpy()
    expected = stats.norm.logpdf(rows[1], stretch * means[:200].numpy(), stretch * 0.15).sum(1)
    errors = policy.log_likelihood(*rows) - expected
    assert np.abs(errors).mean() < 0.3
    assert abs(errors.mean()) < 0.1
    assert abs((policy.log_likelihood(*rows, estimator="hutchinson") - expected).mean()) < 0.2


def test_the_number_of_candidates_is_recorded_and_changes_only_the_evaluation(run):
    one, many = (run(algo="diffusion_ql", steps=4, set={"algo.n_candidates": n}) for n in (1, 50))
    assert (one.config["algo.n_candidates"], many.config["algo.n_candidates"]) == (1, 50)
    assert one.policies == many.policies
    assert one.returns != many.returns
    assert numbers(many) == numbers(
        run(algo="diffusion_ql", steps=4, set={"algo.n_candidates": 50})
    )


OPENS = """
import sys, d3rlpy, numpy, torch, cl_orl.d3rlpy
for name in sys.argv[1:]:
    seen = numpy.load(f"{name}.npy")
    torch.manual_seed(0)
    numpy.save(f"{name}.d3.npy", d3rlpy.load_learnable(f"{name}.d3").predict(seen))
"""


@pytest.mark.filterwarnings("ignore::torch.jit.TracerWarning", "ignore::DeprecationWarning")
def test_a_policy_is_saved_and_exported_as_d3rlpy_s_are(run):
    seen, expected = np.random.default_rng(0).normal(size=(7, 20)).astype(np.float32), {}
    for algo in GENERATIVE:
        policy = run(algo=algo, steps=3, tasks=[0], set={"eval_episodes": 1}).policy(0)
        policy.save(f"{algo}.d3")
        policy.save_policy(f"{algo}.pt")
        np.save(f"{algo}.npy", seen)
        torch.manual_seed(0)
        expected[algo] = policy.predict(seen)
        torch.manual_seed(0)
        traced = torch.jit.load(f"{algo}.pt")(torch.as_tensor(seen))
        np.testing.assert_allclose(traced, expected[algo], atol=1e-4)
    assert policy.predict_value(seen, expected[algo]).shape == (7,)
    python_output("-c", OPENS, *GENERATIVE)
    for algo in GENERATIVE:
        np.testing.assert_array_equal(np.load(f"{algo}.d3.npy"), expected[algo])


@pytest.mark.parametrize(
    ("algo", "options", "message"),
    [
        ("gmpo", {"set": {"algo.prediction": "noise"}}, "ends in pure noise"),
        ("gmpo", {"set": {"algo.second_order": True}}, "needs the path vp or cosine"),
        (
            "gmpo",
            {"set": {"algo.variant": "softmax_sample", "algo.critic_share": 0.7}},
            "No updates",
        ),
        ("gmpo", {"steps": 1}, "2 phases"),
        ("qvpo", {"set": {"algo.transform": "__import__('os')"}}, "qadv"),
        ("diffusion_bc", {"set": {"algo.path": "bridge"}}, "discrete_time=false"),
        (
            "diffusion_dice",
            {"set": {"algo.path": "gvp", "algo.second_order": False}},
            "score model",
        ),
    ],
)
def test_settings_that_cannot_work_are_refused(run, tmp_path, algo, options, message):
    with pytest.raises(UsageError, match=message):
        run(algo=algo, out=tmp_path / "refused", **options)
    assert not (tmp_path / "refused").exists()


def test_a_teacher_is_asked_at_one_probe_a_row(monkeypatch):
    learner, rows, shapes = make_learner("diffusion_bc"), make_rows(70), []
    student, teacher = (
        x.groups()[0] for x in (learner, learner.using({"actor": learner.actor.copy()}))
    )
    forward = type(learner.actor).__call__
    monkeypatch.setattr(
        type(learner.actor),
        "__call__",
        lambda *args: shapes.append(args[1].shape) or forward(*args),
    )
    student.network.head_block(student.network.weights)[..., -1] += 0.5
    drifts = student.drift_from(teacher, rows)
    torch.testing.assert_close(drifts, torch.full((70,), 0.25), atol=1e-4, rtol=0)
    assert [shape[:2] for shape in shapes] == [(70, 1)] * 2
