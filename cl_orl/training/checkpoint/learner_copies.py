"""What a copy of the learner consists of, beyond what `build` would make again."""

import copy
from typing import Any

from torch import Tensor, nn

from cl_orl.core.containers import leaves_by_name, with_leaves
from cl_orl.core.learner import Learner
from cl_orl.core.policy_hashes import tensors_hash
from cl_orl.nets.modules import ModuleWeights
from cl_orl.nets.parameters import Parameters


def held_networks(learner: Learner[Any]) -> dict[str, Any]:
    """Its networks as it holds them, and as `using` takes them: a module is not wrapped."""
    networks = learner.networks.items()
    return {name: x.module if isinstance(x, ModuleWeights) else x for name, x in networks}


def as_built(learner: Learner[Any]) -> Learner[Any]:
    """A copy that shares the networks, but keeps today's values of any other tensors."""
    twin, tensors = copy.copy(learner), leaves_by_name(vars(learner), Tensor)
    vars(twin).update(with_leaves(vars(twin), {k: x.detach().clone() for k, x in tensors.items()}))
    return twin


def additions(learner: Learner[Any], built: Learner[Any]) -> dict[str, Any]:
    """The learner's attributes that are new or differ from `built`'s, weights aside."""
    before = vars(built)
    return {
        name: value
        for name, value in vars(learner).items()
        if (_form(value) != _form(before[name]) if name in before else not name.startswith("_"))
    }


def _form(value: Any) -> Any:
    """What must be equal for `build` to stand in for the value."""
    if isinstance(value, Parameters):
        return type(value), value.shapes
    if isinstance(value, nn.Module):
        return [type(module) for module in value.modules()]
    if isinstance(value, dict):
        return {key: _form(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return list(map(_form, value))
    if isinstance(value, Tensor):
        return value.shape, value.is_meta or tensors_hash([value])
    return value if isinstance(value, bool | int | float | str) else type(value)
