"""What the learners whose actor imitates the data's actions share."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import torch
from torch import Tensor

from cl_orl.core.batch import Batch
from cl_orl.core.learner import Learner

QUICK_CLONING: dict[str, Any] = {
    "algo.cosine_decay": True,
    # Gaussian noise about a bound passes it by this many standard deviations, when it does.
    "algo.overshoot": 0.8,
}
QUICK_ACTOR_CRITIC = QUICK_CLONING | {
    "algo.actor_learning_rate": 2e-3,
    "algo.critic_learning_rate": 1e-3,
    # Without normalisation, a critic's values grow without bound away from the data.
    "algo.critic_encoder_factory.use_layer_norm": True,
    "algo.critic_encoder_factory.hidden_units": (128, 128),
    # Values look about tau steps further ahead each time that the target moves.
    "algo.tau": 0.1,
}


@dataclass
class CloningSettings:
    """What cl-orl adds to d3rlpy's config for such a learner. The defaults act as d3rlpy does.

    Args:
        cosine_decay: Whether each learning rate falls to zero over a task, along a cosine.
        overshoot: An action at its bound was probably clipped. So it is imitated as if it lay
            beyond the bound, by this many root mean squares of the policy's error. At 0, a policy
            is weaker than the data's wherever that one saturates.
    """

    cosine_decay: bool = False
    overshoot: float = 0.0


def mean_error(learner: Learner[Any], actions: Tensor, batch: Batch) -> Tensor:
    """For each row, its task's mean squared gap between these actions and the data's.

    For a trained policy, that is about the variance of the data's actions in one state.
    """
    return batch.task_mean(learner.action_error(actions.detach(), batch))


def cloning_targets(learner: Learner[Any], actions: Tensor, batch: Batch) -> Tensor:
    """The batch's actions, with the `overshoot` of a policy that takes these `actions`."""
    if not (overshoot := getattr(learner.config, "overshoot", 0.0)):
        return batch.actions
    noise = mean_error(learner, actions, batch).sqrt().unsqueeze(1)
    return batch.actions.addcmul(batch.actions.trunc(), noise, value=overshoot)


def cloning_error(learner: Learner[Any], actions: Tensor, batch: Batch) -> Tensor:
    """For each row, the mean squared gap between these actions and their `cloning_targets`."""
    targets = cloning_targets(learner, actions, batch)
    return learner.action_error(actions, replace(batch, actions=targets))


def slope_gain(
    learner: Learner[Any], q: Callable[[Tensor], Tensor], actions: Tensor, batch: Batch
) -> tuple[Tensor, Tensor]:
    """How much better `q` finds these actions than the data's, in units of `cloning_error`.

        gain = 2 E mean_i [g_i (pi_i - a_i)] / rms(g)

    Here g is the slope of Q at the actions pi, E is their `mean_error`, and both count as
    constants. So `cloning_error` - alpha gain is least about alpha E from the data's mean action:
    far on random data, and close on an expert's. It also returns Q.
    """
    with torch.enable_grad():
        held = actions.detach().requires_grad_()
        values = q(held)
        slopes = learner.masked(torch.autograd.grad(values.sum(), held)[0], batch.task)
    steepness = batch.task_mean(learner.padding.mean(slopes.square(), batch.task)).sqrt()
    weights = 2 * mean_error(learner, actions, batch) / steepness.clamp_min(1e-12)
    gains = learner.padding.mean(slopes * (actions - batch.actions), batch.task)
    return weights * gains, values.detach()
