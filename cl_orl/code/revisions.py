"""The changes to cl-orl that gave some runs other numbers.

A run's revision is the last change that affects it, and is part of its identity. So such runs
are made again, and are never pooled with older ones. Only ever append to this list.
"""

from collections.abc import Callable, Mapping
from typing import Any

Config = Mapping[str, Any]

_GENERATIVE = ("diffusion_bc", "diffusion_ql", "diffusion_dice", "qvpo", "gmpo", "fql")


def _oer_with_a_sampling_or_scheduled_actor(config: Config) -> bool:
    """`oer` no longer shifts the learner's batches, or holds its clone at the first rate."""
    scheduled = config.get("algo.actor_optim_factory.lr_scheduler_factory.type", "none") != "none"
    return "oer" in config["replay"].split("+") and (config["algo"] in _GENERATIVE or scheduled)


def _selecting_by_the_values_of_diffusion_dice(config: Config) -> bool:
    """These selectors read Q, where they used to read V."""
    reads_values = str(config["select"]).endswith("_supervise") or (
        config.get("select.exploration") == "retrain_actor"
    )
    return config["algo"] == "diffusion_dice" and reads_values


def _clipping_while_a_head_warms_up(config: Config) -> bool:
    """`clip_grad_norm` applies during `n_begin_steps` too."""
    clips = any(value for key, value in config.items() if key.endswith(".clip_grad_norm"))
    return bool(clips and config.get("n_begin_steps"))


def _holding_a_noisy_d3rlpy_critic(config: Config) -> bool:
    """A critic's output no longer has dropout, batch statistics or random quantiles."""
    layers = ("use_batch_norm", "dropout_rate")
    noisy = any(config.get(f"algo.critic_encoder_factory.{key}") for key in layers)
    return (noisy or config.get("algo.q_func_factory.type") == "iqn") and config["replay"] != "none"


def _every_run(config: Config) -> bool:
    """Products, Adam and several strategies compute in faster ways, which round differently.

    Some random draws differ too: those of a generative teacher, and those of a generative policy
    in an evaluation whose episodes end at different times.
    """
    return True


def _every_run_by_its_scale(config: Config) -> bool:
    """A measured score's zero is the better of acting at random and doing nothing.

    Columns that vary very little are standardised too, where they used to count as constant. An
    environment that reports success is scored by it, and `distill` finds its factors in float64.
    """
    return True


CHANGES: list[Callable[[Config], bool]] = [
    _oer_with_a_sampling_or_scheduled_actor,
    _selecting_by_the_values_of_diffusion_dice,
    _clipping_while_a_head_warms_up,
    _holding_a_noisy_d3rlpy_critic,
    _every_run,
    _every_run_by_its_scale,
]
"""Each says whether it affects a run with this config. Revision n is the n-th."""
SUCCESS_IS_SCORED = CHANGES.index(_every_run_by_its_scale) + 1


def revision(config: Config) -> int:
    """The number of the last change that affects a run with this config, or 0."""
    return max((n for n, affects in enumerate(CHANGES, 1) if affects(config)), default=0)
