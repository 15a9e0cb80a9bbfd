"""Every strategy and selector on every learner."""

from functools import cache
from itertools import product

import pytest
import torch

from cl_orl import UnsupportedError
from cl_orl.config.registry import SELECTORS, STRATEGIES
from cl_orl.testing import check_strategy
from cl_orl.testing.miniature import learn
from cl_orl.testing.small import settings_for
from tests.helpers import LEARNERS, covering

ALGOS = [*LEARNERS, "d3rlpy:ReBRAC"]
REPLAYS = [name for name in STRATEGIES.built_in if name not in ("none", "router")]
ADAPTING = ["lora", "progressive", "compose", "l2m"]
OF_POLICIES = [*ADAPTING, "oer", "subspace", "lwf", "mixture"]
"""Those that leave a dynamics model to be fine-tuned."""
WEIGHTED = ["ewc", "si", "r_walk", "l2", "mas", "orl", "bc", "distill", "generative", "joint"]
WEIGHTED += ["lwf", "mixture"]
MODEL = {"select.model_width": 8, "select.model_members": 3, "select.model_elites": 2}
QUICK = {
    **{name: {"replay.samples": 3} for name in ("ewc", "r_walk", "mas")},
    "oer": MODEL | {"select.passes": 2},
    "generative": {"replay.width": 8},
}


def settings(algo, replay, select=None, **more):
    return settings_for(algo, replay, select, QUICK.get(replay, {}) | more)


@cache
def fine_tuned(algo, **more):
    return learn(settings(algo, "none", **more)).weights


def largest_change(weights, plain):
    return {name: float((weights[name] - plain[name]).abs().max()) for name in plain}


@pytest.mark.parametrize(
    ("replay", "algo"),
    [
        *covering([name for name in REPLAYS if name not in (*ADAPTING, "mixture")], ALGOS, each=3),
        *(("mixture", algo) for algo in ALGOS if algo not in ("dt", "diffuser")),
        *covering(ADAPTING, LEARNERS, each=4),
    ],
)
def test_it_runs_and_is_not_fine_tuning(algo, replay):
    # A-GEM acts only where gradients conflict, which in so short a run takes a noisy one.
    noisy = {"replay_batch": 1} if (algo, replay) == ("dt", "agem") else {}
    learned = learn(settings(algo, replay, **noisy))
    assert all(weights.isfinite().all() for weights in learned.weights.values())
    assert largest_change(learned.weights, fine_tuned(algo))["0.actor"] > 1e-6
    assert learned.memory_bytes > 0


@pytest.mark.parametrize(
    ("replay", "algo"), covering(WEIGHTED, ["td3_plus_bc", "diffusion_bc", "d3rlpy:TD3PlusBC"])
)
def test_at_zero_strength_it_is_fine_tuning(algo, replay):
    idle = learn(settings(algo, replay, replay_alpha=0.0)).weights
    torch.testing.assert_close(idle, fine_tuned(algo))


@pytest.mark.parametrize("replay", [name for name in REPLAYS if name not in OF_POLICIES])
def test_it_reaches_the_critic_and_a_carried_model(replay):
    weights = learn(settings("combo", replay, replay_model=True)).weights
    changes = largest_change(weights, fine_tuned("combo", replay_model=True))
    assert changes["0.critic"] > 1e-6
    assert changes["0.dynamics"] > 1e-6


@pytest.mark.parametrize(
    ("replay", "heads"),
    [
        *product(["ewc", "si", "oer", "distill", "mixture", "generative"], ["single", "one_hot"]),
        ("packnet", "one_hot"),
    ],
)
def test_it_needs_no_heads(replay, heads):
    weights = learn(settings("iql", replay, heads=heads)).weights
    assert largest_change(weights, fine_tuned("iql", heads=heads))["0.actor"] > 1e-6


@pytest.mark.parametrize(
    ("replay", "algo"),
    [
        *((replay, "td3_plus_bc") for replay in REPLAYS),
        *((replay, "gmpo") for replay in ("r_walk", "packnet", "oer")),
        *((replay, "d3rlpy:TD3PlusBC") for replay in ("r_walk", "packnet", "oer", "generative")),
        *(("distill", algo) for algo in ("gmpo", "d3rlpy:TD3PlusBC")),
        ("orl+distill", "td3_plus_bc"),
        ("bc+agem+si", "bc"),
        ("orl+packnet", "td3_plus_bc"),
    ],
)
def test_it_resumes_exactly_and_keeps_to_its_memory(replay, algo):
    assert check_strategy(replay, algos=[algo], set=QUICK.get(replay.split("+")[0])) == {}


@pytest.mark.parametrize(
    ("replay", "key", "value"),
    [
        *((replay, "samples", 4) for replay in ("ewc", "r_walk", "mas")),
        *((replay, "damping", 1e-4) for replay in ("si", "r_walk")),
        ("gem", "margin", 2.0),
        ("derpp", "beta", 1.0),
        ("mixture", "task_bytes", 1),
        ("packnet", "retrain_share", 0.2),
        *(("generative", key, 2) for key in ("width", "model_share", "most_rows")),
    ],
)
def test_every_setting_changes_the_weights(replay, key, value):
    usual, other = (learn(settings("bc", replay, **it)) for it in ({}, {f"replay.{key}": value}))
    assert largest_change(usual.weights, other.weights)["0.actor"] > 0


def selector_settings(select):
    modelled = "model" in select or select in ("generate", "mbes")
    return MODEL if modelled else {"select.width": 8} if select == "siamese" else {}


@pytest.mark.parametrize(
    ("select", "replay"),
    [
        # `reservoir` differs from `random_transition` only under --memory-total.
        *((select, "bc") for select in list(SELECTORS.built_in)[1:] if select != "reservoir"),
        *covering(["random_episode", "generate", "mbes"], ["orl", "gem", "agem", "oer"], each=2),
    ],
)
def test_a_selector_changes_what_a_strategy_learns(select, replay):
    """Without this, a strategy that drops a selector's rows would pass for fine-tuning."""
    chosen = learn(settings_for("td3_plus_bc", replay, select, selector_settings(select)))
    assert largest_change(chosen.weights, fine_tuned("td3_plus_bc"))["0.actor"] > 1e-6
    assert largest_change(chosen.weights, at_random(replay).weights)["0.actor"] > 0
    # Generated rows come from no episode, so the twenty of them have no episode's weight.
    assert chosen.memory_bytes == at_random(replay).memory_bytes - 20 * 4 * (select == "generate")


@cache
def at_random(replay):
    return learn(settings_for("td3_plus_bc", replay, "random_transition", {}))


@pytest.mark.parametrize(
    ("select", "algo"),
    covering(
        ["max_supervise", "siamese", "generate", "mbes"],
        ["iql", "mopo", "diffusion_dice", "d3rlpy:TD3PlusBC"],
        each=2,
    ),
)
def test_selectors_that_ask_the_learner_serve_every_kind(select, algo):
    retrain = {"select.exploration": "retrain_actor", "select.retrain_steps": 1, "select.passes": 2}
    given = selector_settings(select) | (retrain if select == "mbes" else {})
    assert learn(settings_for(algo, "agem", select, given)).memory_bytes > 0


@pytest.mark.parametrize(
    ("algo", "replay", "select", "given", "reason"),
    [
        ("bc", "orl", "max_supervise", {}, "no critic"),
        ("diffusion_bc", "oer", None, {"select.exploration": "retrain_actor"}, "no critic"),
        ("d3rlpy:ReBRAC", "orl", "generate", MODEL, "next action"),
    ],
)
def test_a_pair_that_cannot_work_is_refused_with_its_reason(algo, replay, select, given, reason):
    with pytest.raises(UnsupportedError, match=reason):
        learn(settings_for(algo, replay, select, given))
