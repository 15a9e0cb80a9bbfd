"""Taking the task's one-hot out of a d3rlpy algorithm's inputs, so that it can be exported."""

from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import pad

from cl_orl.core.learner import Learner
from cl_orl.nets.layout import Layout
from cl_orl.randomness import seeded


def fold_weights(layout: Layout, trained: Any, task: int, plain: Any) -> bool:
    """Copy the weights for one task into `plain`, and return whether they fit.

    For a fixed task the one-hot is a constant, which the bias of a layer that reads it absorbs.

    Args:
        layout: The learner's.
        trained: Its d3rlpy impl, whose inputs end in the one-hot.
        task: The task to fold in.
        plain: An impl of the same algorithm, which takes that task's observations alone.
    """
    modules = trained.modules.get_torch_modules()
    (own, actions), width = layout.size_of(task), layout.observation_size
    if actions != layout.action_size:
        return False  # Its networks have learned to read and write the padding.
    for name, module in plain.modules.get_torch_modules().items():
        state, wanted = modules[name].state_dict(), module.state_dict()
        for key, matrix in list(state.items()):
            bias = key.removesuffix("weight") + "bias"
            if matrix.shape != wanted[key].shape and matrix.ndim == 2 and bias in state:
                if layout.one_hot_size:
                    state[bias] = state[bias] + matrix[:, width + task]
                state[key] = torch.cat(
                    [matrix[:, :own], matrix[:, width + layout.one_hot_size :]], 1
                )
        if any(state[key].shape != tensor.shape for key, tensor in wanted.items()):
            return False
        module.load_state_dict(state)
    return True


def fold_task(learner: Learner[Any], trained: Any, task: int, plain: Any) -> bool:
    """As `fold_weights`, but return whether `plain` then acts as the learner does."""
    layout = learner.layout
    if not fold_weights(layout, trained, task, plain):
        return False
    own, width = layout.size_of(task)[0], layout.observation_size
    probes = torch.randn(8, own, device=layout.device)
    acted: list[Tensor] = []
    for act in (plain.predict_best_action, lambda x: learner.act(pad(x, (0, width - own)), task)):
        with torch.no_grad(), seeded(layout.device, "the same noise"):
            acted.append(act(probes))
    return torch.allclose(acted[0], acted[1], atol=1e-4)
