"""Behaviour cloning with a diffusion or a flow, which keeps every mode of the data."""

from cl_orl.algos.generative.config import GenerativeConfig
from cl_orl.algos.generative.learner import Generative
from cl_orl.algos.generative.presets import QUICK
from cl_orl.core.groups import Group


class DiffusionBC(Generative[GenerativeConfig]):
    config_class = GenerativeConfig
    presets = {
        "quick": QUICK | {"steps": 12_000, "algo.n_timesteps": 15},
        "paper": {"steps": 2_000_000, "algo.cosine_decay": True, "algo.denoiser.time_size": 16},
    }
    capturable = True
    fixed = ("gamma",)
    unused = ("replay_critic", "replay_model")

    def groups(self) -> list[Group]:
        return [self.denoiser_group("actor")]
