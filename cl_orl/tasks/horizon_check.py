"""Do a recording's episodes fit its simulator's time limit?

A return grows with the length of an episode. So references that were measured in episodes of
another length put every score on the wrong scale.
"""

import numpy as np

from cl_orl.data.probes import random_steps
from cl_orl.data.transitions import Transitions
from cl_orl.envs.base import Environment
from cl_orl.errors import UsageError
from cl_orl.tasks.references import References

_EPISODES = 10


def horizon_note(data: Transitions, env: Environment) -> str | None:
    """A sentence about episodes that outlast the time limit. In a maze that is usual."""
    lengths = np.bincount(data.episode_ids)
    if env.is_maze or lengths.max() <= env.horizon:
        return None
    return (
        f"{np.count_nonzero(lengths > env.horizon):,} episodes have up to {lengths.max():,} "
        f"transitions, but the simulator's time limit is {env.horizon:,} steps"
    )


def check_horizon(name: str, data: Transitions, env: Environment, references: References) -> None:
    """Refuse the user's references if the data shows that they belong to another time limit."""
    if references.source != "given" or env.is_maze:
        return
    lengths = np.bincount(data.episode_ids)
    # A few long episodes are seams between recordings, and not another limit.
    if lengths[lengths > env.horizon].sum() > len(data) / 10:
        raise UsageError(
            f"{name}: {horizon_note(data, env)}, so scores against its `references` would be "
            "wrong. Set `horizon` to the limit that the data was recorded with. If the references "
            f"are returns of {env.horizon:,} steps, flag `timeouts` in the data at that length."
        )
    limit = lengths.max()
    timed_out = ~data.terminals[data.ends]
    if limit < 0.9 * env.horizon and np.count_nonzero(timed_out & (lengths == limit)) > 1:
        _check_random_reference(name, env, references, limit)


def _check_random_reference(
    name: str, env: Environment, references: References, limit: int
) -> None:
    """Short episodes may be pieces of long ones. The return of random actions tells which."""
    short, whole = (
        random_steps(env, _EPISODES, length).rewards.sum() / _EPISODES
        for length in (limit, env.horizon)
    )
    span = references.expert - references.random
    if abs(short - references.random) < 0.2 * span < abs(whole - references.random) / 2:
        raise UsageError(
            f"{name}: its episodes time out after {limit:,} transitions, but the simulator's time "
            f"limit is {env.horizon:,} steps. Random actions return {whole:.4g} there, and not the "
            f"{references.random:.4g} of its `references`, so scores would be wrong. Set `horizon` "
            "to the limit that the data was recorded with, or measure the references again."
        )
