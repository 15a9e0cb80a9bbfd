"""One task's fitted dynamics ensemble, in the units of its raw data."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any, NamedTuple

import torch
from torch import Tensor

from cl_orl.algos.common.gaussian import log_density
from cl_orl.algos.dynamics.network import DynamicsNetwork, EnsembleConfig, Prediction
from cl_orl.core.batch import Batch
from cl_orl.envs.base import Termination
from cl_orl.errors import UsageError
from cl_orl.nets.layout import Layout
from cl_orl.randomness import named_stream, seeded

_MOST_HELD_OUT, _ROWS_AT_ONCE = 1000, 16_384


class Outcome(NamedTuple):
    """What the model expects to follow each state and action."""

    next_observations: Tensor
    rewards: Tensor
    terminals: Tensor
    """True where the episode ends."""


class HoldoutErrors(NamedTuple):
    """Mean squared errors in (s' - s, r), on rows that were not trained on."""

    model: float
    """The mean over the elites."""
    no_change: float
    """Of predicting s' = s, and the mean reward."""


class Ensemble:
    """A model of one task's dynamics: several networks, each a Gaussian over (s' - s, r).

    `cl_orl.fit_dynamics` returns a fitted one. Its methods take arrays or tensors of raw
    observations and actions, and return tensors. The members are sorted by their hold-out error,
    and the first `config.elites` of them, the elites, make the rollouts.

    Chua et al., "Deep Reinforcement Learning in a Handful of Trials using Probabilistic Dynamics
    Models", 2018.

    Args:
        config: The ensemble's size, and how it is fitted.
        layout: The sizes and the device of its one task.
        termination: Says which observations end an episode. Without it, the members predict that.
    """

    def __init__(
        self, config: EnsembleConfig, layout: Layout, termination: Termination | None = None
    ) -> None:
        self.config, self.termination = config, termination
        with seeded(torch.device("cpu"), layout.seed, "initial dynamics"):
            self.network = DynamicsNetwork(config, layout)
        inputs = layout.observation_size + layout.action_size
        self.centre = torch.zeros(inputs, device=layout.device)
        self.scale = torch.ones(inputs, device=layout.device)
        self.unit = torch.ones(self.network.size, device=layout.device)
        """The factor from the networks' outputs to the data's units."""
        self.errors = torch.zeros(2, device=layout.device)

    @property
    def tensors(self) -> dict[str, Tensor]:
        """All of its state, by name."""
        names = ("centre", "scale", "unit", "errors")
        own = {name: getattr(self, name) for name in names}
        return {"weights": self.network.weights, **own}

    def load(self, tensors: Mapping[str, Tensor]) -> None:
        """Take the values of `tensors`, which are another ensemble's."""
        for name, tensor in self.tensors.items():
            tensor.copy_(tensors[name])

    @property
    def holdout_errors(self) -> HoldoutErrors:
        """The elites' error on the held-out rows, and that of predicting no change."""
        return HoldoutErrors(*self.errors.tolist())

    def predict(
        self, observations: Any, actions: Any, members: int | None = None
    ) -> tuple[Tensor, Tensor]:
        """Return each member's mean and deviation of (s' - s, r): [members, rows, size + 1].

        Args:
            observations: Raw observations: [rows, size].
            actions: The actions taken in them: [rows, size].
            members: Ask only so many of the best members. By default all are asked.
        """
        inputs = self._inputs(observations, actions)
        return self._in_data_units(self.network.predict(inputs, 0, members))

    def uncertainty(self, observations: Any, actions: Any) -> Tensor:
        """Return the root mean square distance of the members' means from their average: [rows].

        Args:
            observations: Raw observations: [rows, size].
            actions: The actions taken in them: [rows, size].
        """
        unit, found = self.unit * self.network.real(0), []
        for inputs in self._inputs(observations, actions).split(_ROWS_AT_ONCE):
            means = self.network(inputs, 0)[..., : self.network.size] * unit
            # PyTorch's `var` is ten times slower over a first axis.
            found.append((means - means.mean(0)).square().mean(0).sum(1).sqrt())
        return torch.cat(found)

    def largest_std(self, observations: Any, actions: Any) -> Tensor:
        """Return MOPO's measure, the largest norm of a member's standard deviations: [rows].

        It follows the noise in the data. Unlike `uncertainty`, it can be small far from the data.

        Args:
            observations: Raw observations: [rows, size].
            actions: The actions taken in them: [rows, size].
        """
        pieces = self._inputs(observations, actions).split(_ROWS_AT_ONCE)
        stds = (self._in_data_units(self.network.predict(inputs, 0))[1] for inputs in pieces)
        return torch.cat([std.square().sum(2).amax(0).sqrt() for std in stds])

    def step(
        self, observations: Any, actions: Any, stream: torch.Generator | None = None
    ) -> Outcome:
        """Sample each row's next observation, reward and terminal flag from a random elite.

        Args:
            observations: Raw observations: [rows, size].
            actions: The actions taken in them: [rows, size].
            stream: The generator to draw from.
        """
        inputs, elites = self._inputs(observations, actions), self.config.elites
        rows, device = len(inputs), inputs.device
        # Dealing the rows out to the elites takes one member's pass, where all would take seven.
        places = torch.randperm(rows + -rows % elites, generator=stream, device=device)
        dealt = inputs[places.argsort() % rows].view(elites, -1, inputs.shape[1])
        by_elite = self.network.predict(dealt, 0, elites)
        prediction = Prediction(*(part.flatten(0, 1)[places[:rows]] for part in by_elite))
        mean, std = self._in_data_units(prediction)
        sample = torch.addcmul(mean, std, torch.randn(mean.shape, generator=stream, device=device))
        successors = self._tensor(observations) + sample[:, :-1]
        ended = self.termination(successors) if self.termination else prediction.terminal_logits > 0
        return Outcome(successors, sample[:, -1], ended)

    def member_errors(self, rows: Batch) -> Tensor:
        """Compute each member's mean squared error on `rows`, in raw units: [members]."""
        examples = self.network.examples(replace(rows, task=0))
        errors = (self.predict(rows.observations, rows.actions)[0] - examples.outcomes).square()
        return (errors * examples.known).sum((1, 2)) / examples.known.sum()

    def member_losses(self, rows: Batch) -> Tensor:
        """Compute each member's training loss on `rows`, in raw units: [members, rows]."""
        examples = self.network.examples(replace(rows, task=0))
        inputs = self._inputs(rows.observations, rows.actions)
        examples = examples._replace(inputs=inputs, outcomes=examples.outcomes / self.unit)
        return self.network.losses(examples, 0)

    def log_likelihood(self, rows: Batch) -> Tensor:
        """Compute the log-density of the outcomes of raw `rows` under the mean member: [rows]."""
        _, outcomes, known, _ = self.network.examples(replace(rows, task=0))
        means, stds = self.predict(rows.observations, rows.actions)
        log_std = stds.log().mean(0)
        densities = log_density((outcomes - means.mean(0)) / log_std.exp(), log_std)
        return densities.where(known > 0, 0.0).sum(1)

    def choose_elites(self, held_out: Batch) -> None:
        """Sort the members by their error on the raw rows `held_out`, and record the elites'."""
        errors, order = self.member_errors(held_out).sort(stable=True)
        *trunk, _, heads = self.network.blocks(self.network.weights)
        for block in (*trunk, heads):
            block.copy_(block[order])
        _, outcomes, known, _ = self.network.examples(replace(held_out, task=0))
        outcomes[:, -1] -= held_out.rewards.mean()
        no_change = (outcomes.square() * known).sum() / known.sum()
        self.errors.copy_(torch.stack([errors[: self.config.elites].mean(), no_change]))

    def _tensor(self, values: Any) -> Tensor:
        return torch.as_tensor(values, dtype=torch.float32, device=self.centre.device)

    def _inputs(self, observations: Any, actions: Any) -> Tensor:
        parts, layout = (self._tensor(observations), self._tensor(actions)), self.network.layout
        rows = parts[0].shape[:1]
        wanted = [(*rows, layout.observation_size), (*rows, layout.action_size)]
        if [part.shape for part in parts] != wanted:
            raise UsageError(
                f"The model takes observations [rows, {layout.observation_size}] and actions "
                f"[rows, {layout.action_size}], not {[*parts[0].shape]} and {[*parts[1].shape]}."
            )
        return (torch.cat(parts, dim=1) - self.centre) / self.scale

    def _in_data_units(self, prediction: Prediction) -> tuple[Tensor, Tensor]:
        unit = self.unit * self.network.real(0)
        return prediction.mean * unit, (prediction.log_variance / 2).exp() * unit


def single_task(layout: Layout, task: int) -> Layout:
    """The layout of this task's own model. It is the same wherever the task is in a sequence."""
    sizes = (tuple(layout.size_of(task)),)
    return Layout(
        layout.observation_size, layout.action_size, 1, "single", layout.device, layout.seed, sizes
    )


def holdout_split(rows: int, seed: int) -> tuple[Tensor, Tensor]:
    """The rows to train on, and a fifth of them, or 1,000 at most, to hold out."""
    if rows < 2:
        raise UsageError("A dynamics model needs at least two transitions, to hold one out.")
    stream = named_stream(torch.device("cpu"), seed, "hold-out")
    order, held = torch.randperm(rows, generator=stream), max(1, min(rows // 5, _MOST_HELD_OUT))
    return order[held:], order[:held]


def bootstrap(training_rows: Tensor, members: int, seed: int) -> Tensor:
    """Each member's own resample of these rows: [members, rows]."""
    stream = named_stream(torch.device("cpu"), seed, "bootstrap")
    count = len(training_rows)
    return training_rows[torch.randint(count, (members, count), generator=stream)]
