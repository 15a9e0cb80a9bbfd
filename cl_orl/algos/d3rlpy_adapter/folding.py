"""Taking the task's one-hot out of a stock algorithm's inputs."""

from typing import TYPE_CHECKING, Any

import torch
from torch import Tensor
from torch.nn.functional import pad

from cl_orl.randomness import seeded

if TYPE_CHECKING:
    from cl_orl.algos.d3rlpy_adapter.learner import D3rlpyLearner


def fold_task(learner: "D3rlpyLearner", task: int, plain: Any) -> bool:
    """Give the impl `plain` the learner's weights for one task. Return whether it acts alike.

    For a fixed task the one-hot is a constant, which the bias of a layer that reads it absorbs.
    """
    layout, modules = learner.layout, learner.algorithm.impl.modules.get_torch_modules()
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
    probes = torch.randn(8, own, device=layout.device)
    acted: list[Tensor] = []
    for act in (plain.predict_best_action, lambda x: learner.act(pad(x, (0, width - own)), task)):
        with torch.no_grad(), seeded(layout.device, "the same noise"):
            acted.append(act(probes))
    return torch.allclose(acted[0], acted[1], atol=1e-4)
