"""With `heads=single`, nothing that acts may depend on which task is being scored."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from cl_orl.core.learner import Learner
from cl_orl.errors import UnsupportedError
from cl_orl.randomness import named_stream

_PROBES = 8


def told_its_task(culprit: str) -> UnsupportedError:
    return UnsupportedError(
        f"{culprit}, but with heads=single nothing may know which task is being scored. Use "
        "heads=one_hot or heads=per_task, which tell the policy its task."
    )


def check_same_policy(policies: Sequence[Learner[Any]], strategy: str) -> None:
    """Refuse unless each task's policy has the same weights, and acts alike in the same states."""
    first, *others = policies
    for policy in others:
        pairs = zip(first.networks.values(), policy.networks.values(), strict=True)
        if policy is not first and not all(_same(a.weights, b.weights) for a, b in pairs):
            raise told_its_task(f"{strategy} has a policy for each task")
    layout, usual = first.layout, _probe(first, 0)
    sizes = {layout.size_of(task)[1] for task in range(layout.tasks)}
    for task, policy in enumerate(others, 1):
        if not _same(usual[:, : min(sizes)], _probe(policy, task)[:, : min(sizes)]):
            # A sampler that zeroes padded actions at each step can tell tasks by their number.
            clue = "the task's number of actions" if len(sizes) > 1 else "the task"
            raise told_its_task(f"The actions of {type(first).__name__} depend on {clue}")


@torch.no_grad()
def _probe(policy: Learner[Any], task: int) -> Tensor:
    """Its actions in a few fixed states, under fixed noise."""
    layout = policy.layout
    stream = named_stream(layout.device, layout.seed, "probe")
    states = torch.randn(_PROBES, layout.observation_size, generator=stream, device=layout.device)
    return policy.act(states, task, stream)


def _same(one: Tensor, other: Tensor) -> bool:
    return torch.allclose(one, other, rtol=0.0, atol=1e-6, equal_nan=True)
