"""The settings that the generative learners share. Each learner has its own defaults."""

from dataclasses import dataclass, field
from typing import Literal

from d3rlpy.base import LearnableConfig
from d3rlpy.models.encoders import EncoderFactory, make_encoder_field
from d3rlpy.optimizers.optimizers import OptimizerFactory, make_optimizer_field

from cl_orl.algos.generative.paths import Cosine, Linear, Path, Trigonometric, VariancePreserving
from cl_orl.algos.generative.process import Process
from cl_orl.algos.generative.solver import Solver
from cl_orl.core.field_types import Count, Positive, Share
from cl_orl.errors import UsageError
from cl_orl.nets.denoiser import DenoiserConfig

PathName = Literal["vp", "cosine", "gvp", "linear", "icfm", "otcfm", "bridge"]


@dataclass
class GenerativeConfig(LearnableConfig):
    denoiser: DenoiserConfig = field(default_factory=DenoiserConfig)
    actor_learning_rate: float = 3e-4
    actor_optim_factory: OptimizerFactory = make_optimizer_field()
    cosine_decay: bool = False
    """Whether each network's learning rate falls to zero over its phase."""
    path: PathName = "vp"
    prediction: Literal["auto", "noise", "velocity"] = "auto"
    """`auto` is the noise on `vp` and `cosine`, and the velocity elsewhere."""
    beta_min: Positive = 0.1
    beta_max: Positive = 10.0
    """Of `vp`."""
    path_noise: float = 0.1
    """Of `icfm`, `otcfm` and `bridge`."""
    pairing_state_cost: float = 10.0
    """Keeps the transport of `otcfm` and `bridge` among like states."""
    n_timesteps: Count = 5
    discrete_time: bool = True
    """Whether it trains only on the sampler's times."""
    eta: Share = 1.0
    """The sampler's fresh noise: 0 is an ODE, and 1 is DDPM."""
    clip_sample: bool = True
    """Whether each step clips the implied action to [-1, 1]."""
    second_order: bool = False

    def __post_init__(self) -> None:
        keeps_signal = self.process().path.keeps_signal
        if self.prediction == "noise" and not keeps_signal:
            raise UsageError(
                f"The path {self.path} ends in pure noise, where predicting that noise says "
                "nothing. Use algo.prediction=velocity, or the path vp or cosine."
            )
        if self.second_order and (self.eta or self.discrete_time or not keeps_signal):
            raise UsageError(
                "algo.second_order needs the path vp or cosine, algo.eta=0 and "
                "algo.discrete_time=false. Set those, or algo.second_order=false."
            )
        if self.path == "bridge" and self.discrete_time:
            raise UsageError("The bridge has no velocity at t = 1. Set algo.discrete_time=false.")
        if self.beta_min > self.beta_max:
            raise UsageError("algo.beta_min cannot be above algo.beta_max.")

    @property
    def transports(self) -> bool:
        return self.path in ("otcfm", "bridge")

    def process(self) -> Process:
        paths: dict[str, Path] = {
            "vp": VariancePreserving(self.beta_min, self.beta_max),
            "cosine": Cosine(self.n_timesteps),
            "gvp": Trigonometric(),
            "linear": Linear(),
        }
        path = paths.get(self.path, Linear(self.path_noise, bridge=self.path == "bridge"))
        noise = path.keeps_signal and self.prediction != "velocity"
        return Process(path, noise, self.n_timesteps if self.discrete_time else None)

    def solver(self) -> Solver:
        options = {"clip": self.clip_sample, "second_order": self.second_order}
        return Solver(self.process(), self.n_timesteps, self.eta, **options)


@dataclass
class CriticConfig(GenerativeConfig):
    """For those with Q-functions."""

    critic_encoder_factory: EncoderFactory = make_encoder_field()
    critic_learning_rate: float = 3e-4
    critic_optim_factory: OptimizerFactory = make_optimizer_field()
    n_critics: int = 2
    tau: float = 0.005


@dataclass
class InSampleConfig(CriticConfig):
    """For those that also learn V, and train in phases."""

    value_encoder_factory: EncoderFactory = make_encoder_field()
    behaviour_share: Share = 0.3
    """The share of a task's updates that trains the behaviour model, if there is one."""
