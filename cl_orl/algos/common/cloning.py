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
    "algo.favour_returns": 4.0,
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


def cloning_targets(learner: Learner[Any], actions: Tensor, batch: Batch) -> Tensor:
    """The batch's actions, with the `overshoot` of a policy that takes these `actions`."""
    if not (overshoot := getattr(learner.config, "overshoot", 0.0)):
        return batch.actions
    noise = batch.task_mean(learner.action_error(actions.detach(), batch)).sqrt().unsqueeze(1)
    return batch.actions.addcmul(batch.actions.trunc(), noise, value=overshoot)


def cloning_error(learner: Learner[Any], actions: Tensor, batch: Batch) -> Tensor:
    """For each row, the mean squared gap between these actions and their `cloning_targets`."""
    targets = cloning_targets(learner, actions, batch)
    return learner.action_error(actions, replace(batch, actions=targets))


def slope_gain(
    learner: Learner[Any], q: Callable[[Tensor], Tensor], actions: Tensor, batch: Batch
) -> tuple[Tensor, Tensor]:
    """How much better `q` finds these actions than the data's, in units of `cloning_error`.

        gain = 2 min(e, E) mean_i [g_i (pi_i - a_i)] / max(rms(g), G)

    Here g is the slope of Q at the actions pi, and e is the row's squared error. E and G^2 are the
    means of e and g^2 over the row's task, and all of these count as constants. So `cloning_error`
    - alpha gain is least at a distance from the data's mean action that is in proportion to the
    data's variance in that state: far on random data, and close on an expert's. It also returns Q.
    """
    with torch.enable_grad():
        held = actions.detach().requires_grad_()
        values = q(held)
        slopes = learner.masked(torch.autograd.grad(values.sum(), held)[0], batch.task)
    errors = learner.action_error(actions.detach(), batch)
    powers = learner.padding.mean(slopes.square(), batch.task)
    # Without these bounds, a few rows, such as those just before a fall, would go far astray.
    noise = errors.minimum(batch.task_mean(errors))
    weights = 2 * noise / powers.maximum(batch.task_mean(powers)).sqrt().clamp_min(1e-12)
    gains = learner.padding.mean(slopes * (actions - batch.actions), batch.task)
    return weights * gains, values.detach()
