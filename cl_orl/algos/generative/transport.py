"""Pairing noises with actions by exact optimal transport. It runs on the host."""

import numpy as np
import torch
from scipy.optimize import linear_sum_assignment
from scipy.spatial.distance import cdist
from torch import Tensor

from cl_orl.core.batch import Batch
from cl_orl.envs.base import Array


def transported(
    rows: Batch, actions: Tensor, noise: Tensor, weights: Tensor | None, state_cost: float
) -> tuple[Tensor, Tensor | None]:
    """Reassign the noises among the actions. Return each action's noise, and its loss's weight.

    `actions` and `noise` are [rows, count, size], and `weights` is [rows, count]. Several actions
    of a state are paired among themselves. Single ones are paired across their task's rows,
    where a noise pays `state_cost` times the squared distance between the states. Without that, a
    state would train only on the noises near its actions, and yet sample from all of them.
    """
    count, size = actions.shape[1:]
    targets, sources = (x.detach().reshape(-1, size).cpu().numpy() for x in (actions, noise))
    states = None
    if count > 1:
        pools = list(np.arange(len(targets)).reshape(-1, count))
    else:
        tasks = rows.task_indices.cpu().numpy()
        pools = [np.flatnonzero(tasks == task) for task in np.unique(tasks)]
        states = state_cost**0.5 * rows.observations.cpu().numpy()
    masses = np.ones(len(targets), np.float32) if weights is None else weights.cpu().numpy().ravel()
    draws = None if weights is None else rows.uniform(count).cpu().numpy().ravel()
    paired, counted = sources.copy(), np.zeros_like(masses)
    for pool in pools:
        copies = pool if draws is None else pool[_resampled(masses[pool], draws[pool])]
        costs = cdist(sources[pool], targets[copies], "sqeuclidean")
        if states is not None:
            costs += cdist(states[copies], states[copies], "sqeuclidean")
        receivers = copies[linear_sum_assignment(np.nan_to_num(costs))[1]]
        # An action with several copies takes the noise of one, and the weight of all.
        chosen, first, times = np.unique(receivers, return_index=True, return_counts=True)
        paired[chosen], counted[chosen] = sources[pool[first]], times * masses[pool].mean()
    noise = torch.as_tensor(paired, device=noise.device).view_as(noise)
    if weights is None:
        return noise, None
    return noise, torch.as_tensor(counted, device=noise.device).view_as(weights)


def _resampled(masses: Array, draws: Array) -> Array:
    """Indices in proportion to the masses.

    Transport has to see the weighted actions. Its paths do not cross, so weighing them after
    the pairing would leave a poor action with all the noise that it had.
    """
    cumulative = masses.cumsum(dtype=np.float64)
    indices: Array = np.searchsorted(cumulative, draws * cumulative[-1], "right")
    return indices.clip(max=len(masses) - 1)
