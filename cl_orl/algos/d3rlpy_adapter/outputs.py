"""What each part of a d3rlpy algorithm computes, for strategies that distil it or weigh it.

A row's output has to be the same at every call, whichever rows are beside it. BCQ, BEAR and CRR
sample candidate actions and let the critic choose one. That choice has no gradient, so their
output is the candidates themselves, drawn with noise that is the same for every row.
"""

from typing import Any

import torch
from d3rlpy.algos.qlearning.torch import BCQImpl, BEARImpl, CRRImpl
from torch import Tensor

from cl_orl.randomness import named_stream

_LATENT_PAIRS = 4
_LARGEST_LATENT = 0.5  # BCQ and BEAR clip their latent vectors to this.


def q_outputs(impl: Any, inputs: Tensor, actions: Tensor) -> Tensor:
    """Each Q-function's value of these actions: [rows, critics]."""
    critics = getattr(impl, "q_function", None) or impl.modules.q_funcs  # TACR has no getter.
    return torch.cat([q(inputs, actions).q_value for q in critics], dim=1)


def samples_candidates(impl: Any) -> bool:
    """Whether this is one of the algorithms that `fixed_candidates` knows."""
    return isinstance(impl, BCQImpl | BEARImpl | CRRImpl)


def fixed_candidates(impl: Any, part: str, inputs: Tensor) -> Tensor:
    """The actions that this part proposes under fixed noise: [rows, count, size].

    An autoencoder decodes a few fixed latent vectors, and BCQ's actor perturbs those actions.
    A Gaussian actor gives its mean, and the actions one standard deviation to either side.
    """
    modules = impl.modules
    if part == "vae" or isinstance(impl, BCQImpl):
        latents = _fixed_latents(modules.vae_encoder.latent_size).to(inputs.device)
        states = inputs.repeat_interleave(len(latents), dim=0)
        actions: Tensor = modules.vae_decoder(states, latents.repeat(len(inputs), 1))
        if part != "vae":
            actions = modules.policy(states, actions).squashed_mu
        return actions.view(len(inputs), len(latents), -1)
    policy = modules.policy(inputs)
    std = policy.logstd.exp()
    offsets = torch.stack([-std, torch.zeros_like(std), std], dim=1)
    if isinstance(impl, BEARImpl):
        return torch.tanh(policy.mu.unsqueeze(1) + offsets)
    # CRR goes on to clip these, which would hide the gradient of a wide policy.
    return torch.add(policy.squashed_mu.unsqueeze(1), offsets)


def _fixed_latents(size: int) -> Tensor:
    """Pairs of opposite latent vectors, which are the same in every run: [count, size]."""
    stream = named_stream(torch.device("cpu"), "fixed latents")
    half = torch.randn(_LATENT_PAIRS, size, generator=stream)
    return torch.cat([half, -half]).clamp(-_LARGEST_LATENT, _LARGEST_LATENT)
