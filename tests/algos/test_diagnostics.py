"""What the learners log, against d3rlpy's networks and against sums written out here."""

import re

import numpy as np
import pytest
import torch
from torch.distributions import Normal, TanhTransform, TransformedDistribution

from cl_orl.strategies.none import FineTune
from cl_orl.training.task_trainer import TaskTrainer
from tests.helpers import (
    LEARNERS,
    ROOT,
    eager_if_short,
    learn,
    make_learner,
    make_rows,
    make_task,
    make_world,
    short_episodes,
)

pytestmark = [short_episodes, eager_if_short]

CRITIC, SAC = "mean_q td_error ", "mean_q td_error entropy temperature "
WEIGHTED = CRITIC + "mean_value advantage_weight denoising_error"
NAMES = {
    "bc": "cloning_error",
    "td3_plus_bc": CRITIC + "cloning_error policy_q",
    "iql": CRITIC + "mean_value advantage_weight",
    "cql": SAC + "conservative_gap multiplier",
    "combo": SAC + "conservative_gap",
    "mopo": SAC + "model_penalty",
    "diffusion_bc": "denoising_error",
    "diffusion_ql": CRITIC + "denoising_error policy_q",
    "diffusion_dice": WEIGHTED,
    "dt": "cloning_error",
    "diffuser": "denoising_error",
    "qvpo": WEIGHTED,
    "gmpo": WEIGHTED,
    "fql": CRITIC + "denoising_error one_step_error policy_q",
}
ROWS = make_rows(400)
S, A = ROWS.observations, ROWS.actions


def trained(algo, **settings):
    learner = make_learner(algo, **settings)
    learn(learner, FineTune(), make_task(0, 6))
    return learner


def logged(learner, rows=ROWS):
    """The mean of each diagnostic on these rows. No two groups may share a name."""
    found = [x for group in learner.groups() for x in group.loss_and_diagnostics(rows)[1].items()]
    assert len(dict(found)) == len(found)
    return {name: float(values.detach().mean()) for name, values in found}


def assert_logs(learner, tolerance=1e-5, **expected):
    found = logged(learner)
    means = {name: float(torch.as_tensor(x).detach().mean()) for name, x in expected.items()}
    assert {name: found[name] for name in expected} == pytest.approx(means, abs=tolerance)


def each_q(functions, observations, actions):
    return torch.stack([q(observations, actions).q_value[:, 0] for q in functions])


def td_errors(values, next_values):
    return (values - ROWS.rewards - 0.99 * (1 - ROWS.terminals) * next_values) ** 2


def q_of(learner, actions, name="critic"):
    return learner.networks[name](torch.cat([S, actions], 1), 0)[..., 0]


@pytest.mark.parametrize("algo", LEARNERS)
def test_a_run_logs_the_documented_names(run, algo):
    done = run(algo=algo, steps=6)
    files = (done.folder / "training_logs" / "csv").glob("*.csv")
    names = {x.stem for x in files if not re.fullmatch(r".*_loss|task_\d.*", x.stem)}
    assert names == set(NAMES[algo].split())
    manual = (ROOT / "docs" / "learners.md").read_text(encoding="utf-8")
    assert all(f"\n| `{name}` |" in manual for name in names)


def test_bc():
    learner = trained("bc")
    errors = (learner.to_d3rlpy(0).predict(S.numpy()) - A.numpy()) ** 2
    assert_logs(learner, cloning_error=errors)


def test_td3_plus_bc():
    learner = trained("td3_plus_bc", target_smoothing_sigma=0.0)
    nets, later = learner.to_d3rlpy(0).impl.modules, ROWS.next_observations
    values, actions = each_q(nets.q_funcs, S, A), nets.policy(S).squashed_mu
    next_values = each_q(nets.targ_q_funcs, later, nets.targ_policy(later).squashed_mu).amin(0)
    assert_logs(
        learner,
        mean_q=values,
        td_error=td_errors(values, next_values),
        cloning_error=(actions - A) ** 2,
        policy_q=each_q(nets.q_funcs, S, actions)[0],
    )


def test_iql():
    learner = trained("iql", weight_temp=10.0, max_weight=1.5)
    nets = learner.to_d3rlpy(0).impl.modules
    values, baseline = each_q(nets.q_funcs, S, A), nets.value_func(S)[:, 0]
    advantages = each_q(nets.targ_q_funcs, S, A).amin(0) - baseline
    assert_logs(
        learner,
        mean_q=values,
        td_error=td_errors(values, nets.value_func(ROWS.next_observations)[:, 0]),
        mean_value=baseline,
        advantage_weight=(10 * advantages).exp().clamp_max(1.5),
    )


@pytest.mark.parametrize("algo", ["cql", "combo"])
def test_the_entropy_temperature_and_conservative_gap(algo):
    torch.manual_seed(0)
    learner = trained(algo, initial_temperature=0.3, n_action_samples=100, conservative_weight=7.0)
    nets = learner.to_d3rlpy(0).impl.modules
    mean, _, log_std = nets.policy(S)
    policy = TransformedDistribution(Normal(mean, log_std.exp()), TanhTransform(cache_size=1))
    actions = policy.sample()
    # Each of 300 proposals estimates the integral of exp Q over the square of actions.
    grid = torch.cartesian_prod(*[torch.linspace(-0.9, 0.9, 10)] * 2)
    everywhere = torch.stack([each_q(nets.q_funcs, S, a.expand_as(A)) for a in grid])
    soft_maxima = (300 * 4 * everywhere.exp().mean(0)).log()
    assert_logs(learner, temperature=next(nets.log_temp.parameters()).exp())
    assert_logs(
        learner,
        0.06,
        entropy=-policy.log_prob(actions).sum(1),
        conservative_gap=soft_maxima - each_q(nets.q_funcs, S, A),
    )


def test_cql_s_multiplier():
    assert_logs(make_learner("cql", initial_alpha=0.4), multiplier=0.4)


def test_mopo_s_penalty_is_what_imagined_rewards_lose_and_survives_a_checkpoint():
    task, settings = make_task(0, 4), {"rollout_batch_size": 64, "rollout_interval": 2}
    plain, charged = (make_learner("mopo", lam=x, **settings) for x in (0.0, 2.0))
    trainers = [TaskTrainer(x, FineTune(), task, make_world(task.data)) for x in (plain, charged)]
    for trainer in trainers:
        trainer.train_block(0, 1)
    free, taxed = (x.sampler.state["rewards"][: x.sampler.state["written"]] for x in trainers)
    penalty = trainers[1].diagnostics()["model_penalty"]
    assert penalty == pytest.approx(float((free - taxed).mean()), rel=0.01)
    resumed = TaskTrainer(charged, FineTune(), task, make_world(task.data), begun=True)
    resumed.restore(trainers[1].state())
    resumed.train_block(1, 1)
    assert resumed.diagnostics()["model_penalty"] == penalty
    resumed.train_block(2, 1)
    assert resumed.diagnostics()["model_penalty"] != penalty


@pytest.mark.parametrize("algo", ["diffusion_bc", "diffusion_ql", "qvpo", "gmpo", "fql"])
def test_the_denoising_error_has_no_weights_and_no_q(algo):
    torch.manual_seed(0)
    learner, rows = make_learner(algo, path="linear"), make_rows(5000)
    learner.actor.weights.zero_()  # It predicts no velocity, where the truth is z - a.
    expected = 1 + float(rows.actions.square().mean())
    assert logged(learner, rows)["denoising_error"] == pytest.approx(expected, rel=0.05)


def test_a_behaviour_model_s_error_has_its_own_name():
    found = logged(make_learner("gmpo", variant="softmax_sample"))
    assert found["behaviour_denoising_error"] != found["denoising_error"]


def test_the_generative_learners_weights():
    def advantages(learner, name):
        return q_of(learner, A, name).amin(0) - learner.networks["value"](S, 0).flatten()

    gmpo, qvpo, dice = (trained(algo) for algo in ("gmpo", "qvpo", "diffusion_dice"))
    assert_logs(gmpo, advantage_weight=(8 * advantages(gmpo, "critic")).exp().clamp_max(100))
    qvpo.networks["value"].weights.mul_(-1)
    assert_logs(qvpo, advantage_weight=advantages(qvpo, "target_critic").relu())
    y = advantages(dice, "target_critic").numpy() / 0.5
    ratios = np.where(y < 0, np.exp(y), y / 2 + 1)
    assert_logs(dice, advantage_weight=ratios, mean_q=q_of(dice, A))


def test_fql_s_q_is_not_normalised_and_its_error_is_against_the_flow():
    torch.manual_seed(0)
    learner = trained("fql", normalise_q=True)
    learner.actor.weights.zero_()  # The flow leaves its noise where it is, and then clips it.
    learner.one_step.weights.zero_()
    assert_logs(learner, policy_q=q_of(learner, 0 * A))
    assert_logs(learner, 0.05, one_step_error=torch.randn(10_000).clamp(-1, 1) ** 2)
