"""A task's policy in forms that need no cl-orl: a stock d3rlpy algorithm, or a PyTorch program."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import torch
from d3rlpy.algos import QLearningAlgoBase
from torch import Tensor, nn
from torch.distributions import Distribution
from torch.export import Dim, ExportedProgram
from torch.fx.experimental.proxy_tensor import make_fx
from torch.nn.functional import pad
from torch.overrides import TorchFunctionMode

from cl_orl.algos.d3rlpy_adapter.learner import D3rlpyLearner
from cl_orl.algos.d3rlpy_adapter.wrapped import wrapped
from cl_orl.algos.generative.learner import Generative
from cl_orl.core.batch import Batch
from cl_orl.core.learner import Learner
from cl_orl.errors import UsageError
from cl_orl.nets.heads import with_one_hot
from cl_orl.randomness import named_stream, seeded
from cl_orl.training.checkpoint.policy_files import action_scaler
from cl_orl.training.inputs import Scaler, statistics


@dataclass(frozen=True)
class RawPolicy:
    """From one task's raw observations to actions within its bounds. It is on the CPU."""

    learner: Learner[Any]
    task: int
    scaler: Scaler
    bounds: Sequence[Any]

    def __call__(self, observations: Tensor) -> Tensor:
        layout = self.learner.layout
        inputs, outputs = layout.size_of(self.task)
        mean, std = statistics(self.scaler, layout)
        padded = pad(observations, (0, layout.observation_size - inputs))
        actions = self._act((padded - mean) / std)[:, :outputs]
        low, high = (torch.tensor(bound, dtype=torch.float32) for bound in self.bounds)
        return ((high + low) / 2 + (high - low) / 2 * actions).clamp(low, high)

    def _act(self, inputs: Tensor) -> Tensor:
        """`learner.act` without its split into pieces, which would fix the number of rows."""
        learner, task = self.learner, self.task
        if isinstance(learner, Generative):
            return learner.decide(Batch.of_states(inputs, task, None))
        if isinstance(learner, D3rlpyLearner):
            told = with_one_hot(inputs, task, learner.layout)
            actions: Tensor = learner.algorithm.impl.predict_best_action(told)
            return actions
        return learner.act(inputs, task)

    def probes(self, rows: int) -> Tensor:
        """Observations of about the data's size."""
        layout = self.learner.layout
        mean, std = statistics(self.scaler, layout)
        noise = torch.randn(rows, len(mean), generator=named_stream(layout.device, "probes"))
        return (mean + std * noise)[:, : layout.size_of(self.task)[0]].contiguous()


def to_d3rlpy(learner: Any, task: int, *scalers: Any) -> QLearningAlgoBase[Any, Any]:
    convert = getattr(learner, "to_d3rlpy", None)
    return convert(task, *scalers) if convert else wrapped(learner, task, *scalers)


@torch.no_grad()
def d3rlpy_algorithm(policy: RawPolicy) -> QLearningAlgoBase[Any, Any] | None:
    """The one of d3rlpy's own algorithms that acts as this policy does, if there is one."""
    algo = to_d3rlpy(policy.learner, policy.task, policy.scaler, action_scaler(policy.bounds))
    if not type(algo).__module__.startswith("d3rlpy."):
        return None
    if isinstance(
        policy.learner, D3rlpyLearner
    ):  # It has checked this itself, under the same noise.
        return algo
    # A user's learner may inherit the conversion, and yet act in its own way.
    probes = policy.probes(16)
    alike = torch.allclose(
        torch.as_tensor(algo.predict(probes.numpy())), policy(probes), 1e-3, 1e-4
    )
    return algo if alike else None


@torch.no_grad()
def program(policy: RawPolicy) -> ExportedProgram:
    """The policy for any number of rows. One that samples draws on the global generator."""
    # The tracer would take as many rows as columns for one and the same number.
    example = policy.probes(policy.learner.layout.observation_size + 1)
    with seeded(example.device, "discarded"), _unchecked_distributions(), _PlainDraws():
        policy(example)  # What a learner builds on first use must be built of real tensors.
        try:
            # Tracing first gathers the weights, wherever they are kept. It also forgets that
            # networks pass many rows in chunks, which `export` would make a limit on rows.
            trace = make_fx(
                lambda observations: policy(observations),
                tracing_mode="symbolic",
                _allow_non_fake_inputs=True,
            )
            graph = _with_own_tensors(trace(example))
            return torch.export.export(graph, (example,), dynamic_shapes=[{0: Dim("rows")}])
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
