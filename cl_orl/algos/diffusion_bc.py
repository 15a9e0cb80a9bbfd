"""Behaviour cloning with a diffusion or a flow, which keeps every mode of the data."""

from cl_orl.algos.generative.config import GenerativeConfig
from cl_orl.algos.generative.learner import Generative
from cl_orl.algos.generative.presets import FINE_CLONING, QUICK
from cl_orl.core.groups import Group


class DiffusionBC(Generative[GenerativeConfig]):
    """Behaviour cloning with a diffusion or a flow, which keeps every mode of the data.

        L = mean (F(x_t, t, s) - target)^2, where x_t = A(t) a + S(t) z

    The denoiser F sees the action a mixed with Gaussian noise z, at a random time t. Its target is
    that noise, or the velocity dx_t/dt. The policy acts by denoising fresh noise.

    Pearce et al., "Imitating Human Behaviour with Diffusion Models", 2023.

    Args:
        config: A `GenerativeConfig`.
        layout: The sizes, tasks, heads and device that its networks are built for.
    """

    config_class = GenerativeConfig
    search_space = {"algo.temperature": "0.25..1"}
    presets = {
        "quick": QUICK
        | FINE_CLONING
        | {"steps": 12_000, "algo.n_timesteps": 15, "algo.temperature": 0.7},
        "paper": {"steps": 2_000_000, "algo.cosine_decay": True, "algo.denoiser.time_size": 16},
    }
    capturable = True
    bfloat16_steps = 12_000
    fixed = ("gamma",)
    needs_rewards = False
    unused = ("replay_critic", "replay_model")

    def groups(self) -> list[Group]:
        return [self.denoiser_group("actor")]
