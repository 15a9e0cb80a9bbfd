"""A task's policy in forms that need no cl-orl: a stock d3rlpy algorithm, or a PyTorch program."""

import copy
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from d3rlpy.algos import QLearningAlgoBase, TransformerAlgoBase
from d3rlpy.preprocessing import MinMaxActionScaler
from torch import Tensor, nn
from torch.distributions import Distribution
from torch.export import Dim, ExportedProgram
from torch.fx.experimental.proxy_tensor import make_fx
from torch.nn.functional import pad
from torch.overrides import TorchFunctionMode

from cl_orl.algos.common.return_conditioned import ReturnConditioned
from cl_orl.algos.d3rlpy_adapter.acting import ActingAlgorithm
from cl_orl.algos.d3rlpy_adapter.learner import D3rlpyLearner
from cl_orl.algos.d3rlpy_adapter.wrapped import WrappedPolicy, wrapped
from cl_orl.algos.generative.learner import Generative
from cl_orl.core.batch import Batch
from cl_orl.core.history_learner import State
from cl_orl.core.policy import LearnerPolicy, Policy, first_state
from cl_orl.errors import UsageError
from cl_orl.nets.heads import with_one_hot
from cl_orl.nets.layout import Layout
from cl_orl.randomness import named_stream, seeded
from cl_orl.training.checkpoint.policy_files import PolicyFiles
from cl_orl.training.inputs import Scaler, statistics


def action_scaler(bounds: Sequence[Any]) -> MinMaxActionScaler | None:
    """What turns a policy's actions in [-1, 1] into those of a task with these bounds."""
    low, high = map(np.array, bounds)
    if (low == -1).all() and (high == 1).all():
        return None
    # d3rlpy divides by the range, which an action with equal bounds lacks.
    margin = np.where(high > low, 0, 2**-20 * np.maximum(np.abs(low), 1))
    return MinMaxActionScaler(low - margin, high + margin)


@dataclass(frozen=True)
class RawPolicy:
    """A policy from one task's raw observations to actions within that task's `bounds`."""

    policy: Policy
    layout: Layout
    task: int
    scaler: Scaler
    bounds: Sequence[Any]

    def __call__(self, observations: Tensor) -> Tensor:
        """The actions of a policy that needs neither a state nor the last rewards."""
        return self.step(observations, torch.zeros_like(observations[:, 0]), {})[0]

    def step(self, observations: Tensor, rewards: Tensor, state: State) -> tuple[Tensor, State]:
        """The actions and the next state, as from `Policy.act`, but in the task's own units."""
        inputs, outputs = self.layout.size_of(self.task)
        mean, std = statistics(self.scaler, self.layout)
        padded = pad(observations, (0, self.layout.observation_size - inputs))
        actions, state = self._act((padded - mean) / std, rewards, state)
        low, high = (mean.new_tensor(bound, dtype=torch.float32) for bound in self.bounds)
        return ((high + low) / 2 + (high - low) / 2 * actions[:, :outputs]).clamp(low, high), state

    def _act(self, inputs: Tensor, rewards: Tensor, state: State) -> tuple[Tensor, State]:
        """`policy.act` without a learner's split into pieces, which would fix the row count."""
        if type(policy := self.policy) is LearnerPolicy:
            learner, task = policy.learner, policy.task
            if isinstance(learner, Generative) and type(learner).act is Generative.act:
                return learner.decide(Batch.of_states(inputs, task, None)), state
            if isinstance(learner, D3rlpyLearner) and type(learner).act is D3rlpyLearner.act:
                told = with_one_hot(inputs, task, learner.layout)
                return learner.algorithm.impl.predict_best_action(told), state
        return policy.act(inputs, rewards, state, None)

    @torch.no_grad()
    def has_history(self) -> bool:
        """Whether it keeps a state, or its actions depend on the last rewards."""
        if self.policy.start(1):
            return True
        if type(self.policy) is LearnerPolicy:
            return False
        probes, actions = self.probes(16), []
        for rewards in (torch.zeros(16), torch.logspace(-2, 3, 16) * (-1) ** torch.arange(16)):
            with seeded(probes.device, "discarded"):
                actions.append(self.step(probes, rewards.to(probes.device), {})[0])
        return not torch.equal(*actions)

    def probes(self, rows: int) -> Tensor:
        """Observations of about the data's size."""
        mean, std = statistics(self.scaler, self.layout)
        stream = named_stream(self.layout.device, "probes")
        noise = torch.randn(rows, len(mean), generator=stream, device=mean.device)
        return (mean + std * noise)[:, : self.layout.size_of(self.task)[0]].contiguous()


@torch.no_grad()
def as_d3rlpy(policy: RawPolicy, files: PolicyFiles) -> QLearningAlgoBase[Any, Any]:
    """The policy as one of d3rlpy's own algorithms if one acts as it does, or else as ours."""
    learner: Any = files.own_learner(policy.policy)
    scalers = policy.scaler, action_scaler(policy.bounds)
    is_bare = files.bare_learner(policy.policy) is not None
    if hasattr(learner, "to_d3rlpy"):
        algo: QLearningAlgoBase[Any, Any] = learner.to_d3rlpy(policy.task, *scalers)
        if isinstance(algo, WrappedPolicy) or isinstance(learner, D3rlpyLearner):
            if is_bare:  # It is the learner itself, or has been checked under the same noise.
                return algo
        elif _acts_alike(algo, policy):  # A user's learner may inherit the conversion wrongly.
            return algo
    if is_bare:
        return wrapped(learner, policy.task, *scalers)
    return ActingAlgorithm(policy, policy.layout, policy.task)


@torch.no_grad()
def as_d3rlpy_transformer(
    policy: RawPolicy, files: PolicyFiles
) -> TransformerAlgoBase[Any, Any] | None:
    """A policy with a history as d3rlpy's transformer algorithm, if that acts as it does."""
    learner: Any = files.own_learner(policy.policy)
    if not (isinstance(learner, ReturnConditioned) and hasattr(learner, "to_d3rlpy")):
        return None
    algo = learner.to_d3rlpy(policy.task, policy.scaler, action_scaler(policy.bounds))
    if not isinstance(algo, TransformerAlgoBase):
        return None
    stock = algo.as_stateful_wrapper(learner.target_return(policy.task))
    state = first_state(policy.policy, 1, policy.layout.device)
    for step, probe in enumerate(policy.probes(4).split(1)):
        actions, state = policy.step(probe, probe.new_full([1], step), state)
        converted = torch.as_tensor(stock.predict(probe[0].cpu().numpy(), step))
        if not torch.allclose(converted, actions[0].cpu(), 1e-3, 1e-3):
            return None
    return algo


def _acts_alike(algo: QLearningAlgoBase[Any, Any], policy: RawPolicy) -> bool:
    probes = policy.probes(16)
    converted = torch.as_tensor(algo.predict(probes.cpu().numpy()))
    return torch.allclose(converted, policy(probes).cpu(), 1e-3, 1e-4)


@torch.no_grad()
def program(policy: RawPolicy) -> ExportedProgram:
    """The policy for any number of rows. One that samples draws on the global generator.

    With a history it is `RawPolicy.step`, and its example inputs hold the state at the start.
    """
    # The tracer would take as many rows as columns for one and the same number.
    observations, rows = policy.probes(policy.layout.observation_size + 1), {0: Dim("rows")}
    example: tuple[Any, ...] = (observations,)
    shapes: list[Any] = [rows]
    act: Any = lambda observations: policy(observations)  # noqa: E731  (the tracer needs names)
    if policy.has_history():
        state = policy.policy.start(len(observations))
        example += (torch.zeros(len(observations)), state)
        shapes += [rows, dict.fromkeys(state, rows)]
        act = lambda observations, rewards, state: policy.step(observations, rewards, state)  # noqa: E731
    with seeded(observations.device, "discarded"), _unchecked_distributions(), _PlainDraws():
        act(*copy.deepcopy(example))  # What is built on first use must be built of real tensors.
        try:
            # Tracing first gathers the weights, wherever they are kept. It also forgets that
            # networks pass many rows in chunks, which `export` would make a limit on rows.
            trace = make_fx(act, tracing_mode="symbolic", _allow_non_fake_inputs=True)
            graph = _with_own_tensors(trace(*example))
            return torch.export.export(graph, example, dynamic_shapes=shapes)
        except Exception as error:  # PyTorch's tracers have no common error.
            reason = str(error).strip().partition("\n")[0].rstrip(".")
            raise UsageError(
                f"PyTorch cannot export this learner's `act`: {reason}. Write it with tensor "
                "operations alone, without NumPy, `.item()`, `len()` or branches on values."
            ) from error


def _with_own_tensors(graph: nn.Module) -> nn.Module:
    """Views of a flat vector of weights would be saved wrongly, or with all the rest of it."""
    for name, tensor in [*graph.named_parameters(), *graph.named_buffers()]:
        delattr(graph, name)
        graph.register_buffer(name, tensor.detach().clone(memory_format=torch.contiguous_format))
    return graph


class _PlainDraws(TorchFunctionMode):
    """Leaves out `generator=None`, with which PyTorch cannot trace a draw of any size."""

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        given = {k: v for k, v in (kwargs or {}).items() if k != "generator" or v is not None}
        return func(*args, **given)


@contextmanager
def _unchecked_distributions() -> Iterator[None]:
    """A distribution's check of its arguments is a branch on their values."""
    before = Distribution._validate_args
    Distribution.set_default_validate_args(False)
    try:
        yield
    finally:
        Distribution.set_default_validate_args(before)
