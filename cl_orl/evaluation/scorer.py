"""Scoring a run's policies without playing the same episodes twice."""

from collections.abc import Sequence
from dataclasses import replace

import torch

from cl_orl.core.policy import LearnerPolicy, Policy
from cl_orl.core.policy_hashes import policy_hashes, tensors_hash
from cl_orl.evaluation.evaluator import Evaluator, Means
from cl_orl.training.inputs import Scaler


class Scorer:
    """Mean measures, for a run that evaluates again and again. No episode is played twice.

    A strategy with a policy for each task changes only one of them at a time, and most strategies
    end a shared first task with the same policy.

    Attributes:
        known: The means so far, by the task, the number of episodes, and the hashes of the
            policy and its scaler.
    """

    def __init__(self, evaluator: Evaluator) -> None:
        self._evaluator = evaluator
        self.known: dict[str, Means | None] = {}

    def means(
        self, policies: Sequence[Policy | None], scalers: Sequence[Scaler], episodes: int
    ) -> list[Means | None]:
        """The mean measures of `policies[j]` on task j, or None without a policy or a simulator."""
        evaluator = replace(self._evaluator, scalers=scalers)
        envs = evaluator.envs
        if not all(env is None or env.thread_safe for env in envs):
            # It may draw on the global generators, and so depend on which others are played.
            return evaluator.means(policies, episodes)
        playable = {
            task: policy
            for task, policy in enumerate(policies)
            if policy is not None and envs[task] is not None
        }
        names = zip(playable, _names(list(playable.values())), strict=True)
        keys = {task: f"{task} {episodes} {name} {_hash(scalers[task])}" for task, name in names}
        new = {task: playable[task] for task, key in keys.items() if key not in self.known}
        means = evaluator.means([new.get(task) for task in range(len(envs))], episodes)
        self.known |= {keys[task]: means[task] for task in new}
        return [self.known[keys[task]] if task in keys else None for task in range(len(policies))]


def _names(policies: Sequence[Policy]) -> list[str]:
    """For each policy, a name that changes when it does. A shared learner is hashed once."""
    stand_ins = {
        _source(x): LearnerPolicy(x.learner, 0) if type(x) is LearnerPolicy else x for x in policies
    }
    hashes = dict(zip(stand_ins, policy_hashes(stand_ins.values()), strict=True))
    return [
        hashes[_source(x)] + (f" {x.task}" if type(x) is LearnerPolicy else "") for x in policies
    ]


def _hash(scaler: Scaler) -> str:
    return "" if scaler is None else tensors_hash(map(torch.tensor, (scaler.mean, scaler.std)))


def _source(policy: Policy) -> object:
    return policy.learner if type(policy) is LearnerPolicy else policy
