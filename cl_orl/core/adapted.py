"""Giving a learner's networks a strategy's adapters."""

import copy
from collections.abc import Mapping
from typing import Any, TypeVar

from torch import nn

from cl_orl.core.learner import Learner
from cl_orl.errors import UnsupportedError, UsageError, unknown_name

SomeLearner = TypeVar("SomeLearner", bound=Learner[Any])


def adapted(learner: SomeLearner, adapters: Mapping[str, nn.Module]) -> SomeLearner:
    """This learner with an adapter on each of these groups' networks. It shares all weights.

    A target network gets a copy of its source's adapter, which the trainer keeps following it.
    """
    if not adapters:
        return learner
    groups, changed = {group.name: group for group in learner.groups()}, {}
    for name, adapter in adapters.items():
        if name not in groups:
            raise unknown_name("group for an adapter", name, groups)
        if not isinstance(adapter, nn.Module):
            raise UsageError(f"An adapter must be a PyTorch module, not {type(adapter).__name__}.")
        if groups[name].role == "model" or not groups[name].network.layer_sizes:
            raise UnsupportedError(f"The group {name} cannot have an adapter.")
        network = groups[name].network
        changed[network] = network.with_adapter(adapter.to(learner.layout.device))
        for link in learner.target_links():
            if link.source is network:
                changed[link.target] = link.target.with_adapter(copy.deepcopy(adapter))
    networks = learner.networks.items()
    return learner.using({name: changed[net] for name, net in networks if net in changed})


def without_adapters(learner: SomeLearner) -> SomeLearner:
    """This learner with its own layers alone. It shares all weights."""
    networks = learner.networks.items()
    return learner.using({k: x.with_adapter(None) for k, x in networks if x.adapter is not None})
