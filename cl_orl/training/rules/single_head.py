"""With `heads=single`, nothing that acts may depend on which task is being scored."""

from collections.abc import Sequence

import torch
from torch import Tensor

from cl_orl.core.policy import LearnerPolicy, Policy, first_state
from cl_orl.errors import UnsupportedError
from cl_orl.nets.layout import Layout
from cl_orl.randomness import named_stream
from cl_orl.strategies.base.hooks import Strategy
from cl_orl.strategies.independent import Independent
from cl_orl.training.scaling import Reach

_PROBES = 8


def is_told_its_task(layout: Layout, strategy: Strategy) -> bool:
    """Whether the policy may know its task. `independent` stands for a separate run on each."""
    return layout.heads != "single" or type(strategy) is Independent


def scaling_reach(layout: Layout, strategy: Strategy) -> Reach:
    """Which other tasks are scaled as the latest is. Under `independent`, none depends on it."""
    if not is_told_its_task(layout, strategy):
        return "all"
    return "none" if type(strategy) is Independent else "unseen"


def told_its_task(culprit: str) -> UnsupportedError:
    return UnsupportedError(
        f"{culprit}, but with heads=single nothing may know which task is being scored. Use "
        "heads=one_hot or heads=per_task, which tell the policy its task."
    )


def check_same_policy(policies: Sequence[Policy], layout: Layout, strategy: str) -> None:
    """Refuse unless each task's policy has the same tensors, and acts alike in the same states."""
    first, *others = policies
    tensors = list(first.tensors().values())
    for policy in others:
        own = list(policy.tensors().values())
        if len(own) != len(tensors) or not all(map(_same, own, tensors)):
            raise told_its_task(f"{strategy} has a policy for each task")
    sizes = {layout.size_of(task)[1] for task in range(layout.tasks)}
    usual = _probe(first, layout)[:, : min(sizes)]
    for policy in others:
        if not _same(usual, _probe(policy, layout)[:, : min(sizes)]):
            # A sampler that zeroes padded actions at each step can tell tasks by their number.
            clue = "the task's number of actions" if len(sizes) > 1 else "the task"
            acting = policy.learner if isinstance(policy, LearnerPolicy) else policy
            raise told_its_task(f"The actions of {type(acting).__name__} depend on {clue}")


@torch.no_grad()
def _probe(policy: Policy, layout: Layout) -> Tensor:
    """Its first actions in a few fixed states, under fixed noise."""
    stream = named_stream(layout.device, layout.seed, "probe")
    states = torch.randn(_PROBES, layout.observation_size, generator=stream, device=layout.device)
    state = first_state(policy, _PROBES, layout.device)
    return policy.act(states, states.new_zeros(_PROBES), state, stream)[0]


def _same(one: Tensor, other: Tensor) -> bool:
    if one is other or one.shape != other.shape or one.dtype != other.dtype:
        return one is other
    return torch.allclose(one, other, rtol=0.0, atol=1e-6, equal_nan=True)
