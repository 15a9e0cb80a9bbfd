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
    """The settings of a diffusion or a flow policy. Each learner has its own defaults.

    A path x_t = A(t) a + S(t) z leads from an action a, at t = 0, to Gaussian noise z, at t = 1.

    Args:
        batch_size: The rows in an update.
        gamma: The discount factor.
        denoiser: The denoiser's `hidden_units` and `activation`, and the `time_size` of its
            embedding of t.
        actor_learning_rate: The denoiser's learning rate.
        actor_optim_factory: The denoiser's optimiser.
        cosine_decay: Whether each network's learning rate falls to zero over its phase.
        path: `vp` and `cosine` are diffusions. `gvp` and `linear` are flows. `icfm` is `linear`
            with constant further noise, `otcfm` also pairs noises with actions by optimal
            transport, and `bridge` has that pairing with a Brownian bridge's noise.
        prediction: What the denoiser predicts. `auto` is the `noise` on `vp` and `cosine`, and
            the `velocity` elsewhere.
        beta_min: The rate at which `vp` adds noise at t = 0.
        beta_max: That rate at t = 1.
        path_noise: The size of the further noise of `icfm`, `otcfm` and `bridge`.
        pairing_state_cost: The cost of the squared distance between two states in the pairing of
            `otcfm` and `bridge`. It keeps a noise among similar states.
        n_timesteps: The passes of the denoiser that make one sample.
        discrete_time: Whether it is trained only at the times that sampling visits.
        eta: The fresh noise in each step of sampling: 0 is an ODE, and 1 is DDPM.
        temperature: Scales all the noise from which the policy acts. Below 1, it keeps to the
            middle of each mode, and does not repeat the noise that the data's actions have.
        clip_sample: Whether each step clips its estimate of the action to [-1, 1].
        second_order: Whether sampling takes the second-order steps of DPM-Solver++.
    """

    denoiser: DenoiserConfig = field(default_factory=DenoiserConfig)
    actor_learning_rate: float = 3e-4
    actor_optim_factory: OptimizerFactory = make_optimizer_field()
    cosine_decay: bool = False
    path: PathName = "vp"
    prediction: Literal["auto", "noise", "velocity"] = "auto"
    beta_min: Positive = 0.1
    beta_max: Positive = 10.0
    path_noise: float = 0.1
    pairing_state_cost: float = 10.0
    n_timesteps: Count = 5
    discrete_time: bool = True
    eta: Share = 1.0
    clip_sample: bool = True
    second_order: bool = False
    temperature: float = 1.0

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
        """Whether noises are paired with actions by optimal transport."""
        return self.path in ("otcfm", "bridge")

    def process(self) -> Process:
        """The path, and what the denoiser predicts on it."""
        return self.process_with(self.n_timesteps)

    def process_with(self, timesteps: int) -> Process:
        """The same, for so many levels of noise in training."""
        paths: dict[str, Path] = {
            "vp": VariancePreserving(self.beta_min, self.beta_max),
            "cosine": Cosine(timesteps),
            "gvp": Trigonometric(),
            "linear": Linear(),
        }
        path = paths.get(self.path, Linear(self.path_noise, bridge=self.path == "bridge"))
        noise = path.keeps_signal and self.prediction != "velocity"
        return Process(path, noise, timesteps if self.discrete_time else None)

    def solver(self) -> Solver:
        """The solver that turns noise into an action."""
        options = {"clip": self.clip_sample, "second_order": self.second_order}
        return Solver(self.process(), self.n_timesteps, self.eta, **options)


@dataclass
class CriticConfig(GenerativeConfig):
    """The settings of a generative learner with Q-functions, beside `GenerativeConfig`'s.

    Args:
        critic_encoder_factory: The hidden layers of each Q-function.
        critic_learning_rate: The critics' learning rate.
        critic_optim_factory: The critics' optimiser.
        n_critics: The number of Q-functions.
        tau: How far the target critics move towards the critics in each update.
    """

    critic_encoder_factory: EncoderFactory = make_encoder_field()
    critic_learning_rate: float = 3e-4
    critic_optim_factory: OptimizerFactory = make_optimizer_field()
    n_critics: int = 2
    tau: float = 0.005


@dataclass
class InSampleConfig(CriticConfig):
    """The settings of a generative learner that also learns V, beside `CriticConfig`'s.

    Args:
        value_encoder_factory: The hidden layers of V, which has the critics' optimiser and rate.
        behaviour_share: The share of a task's updates that trains the model of the data's
            behaviour, if there is one.
    """

    value_encoder_factory: EncoderFactory = make_encoder_field()
    behaviour_share: Share = 0.3
