"""Transitions on the device, as learners and strategies see them."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace

import torch
from torch import Tensor

from cl_orl.nets.averages import mean
from cl_orl.nets.layout import MixedTasks, Tasks

_COLUMNS = ("observations", "actions", "rewards", "next_observations", "terminals")
OTHER_OBSERVATIONS = "other_observations"
"""The extra column in which a window has the states of its other steps."""


@dataclass(frozen=True, eq=False)
class Batch:
    """Rows of transitions, from a minibatch to a whole dataset. Observations are normalised.

    For a learner that reads sequences, each row is also a window: see `Learner.window_span`.
    """

    observations: Tensor
    """The normalised observations: [rows, size]."""
    actions: Tensor
    """The actions, rescaled to ±1: [rows, size]."""
    rewards: Tensor
    """The rewards: [rows]."""
    next_observations: Tensor
    """The normalised next observations: [rows, size]."""
    terminals: Tensor
    """1.0 where the episode truly ended, and 0.0 elsewhere, even at a time limit: [rows]."""
    task: Tasks
    """The index of the rows' task, or a `MixedTasks` with each row's. See `task_indices`."""
    labels: dict[str, Tensor] = field(default_factory=dict)
    """Further columns that a strategy keeps with its rows."""
    weights: float | Tensor = 1.0
    """The factor on the rows' losses: one number, or one for each row."""
    streams: tuple[tuple[int, torch.Generator | None], ...] = ()
    """Pairs of a number of rows and the generator of their noise. Empty means the global one."""
    extras: dict[str, Tensor] = field(default_factory=dict)
    """Further columns that the learner needs. They stay with their rows."""

    def __len__(self) -> int:
        return self.rewards.shape[0]

    def __getitem__(self, rows: Tensor | slice | Sequence[int]) -> "Batch":
        """A copy of the rows chosen by indices, a mask or a slice."""
        chosen = self.indices(rows)
        return self.map(lambda column: column.index_select(0, chosen))

    def indices(self, rows: Tensor | slice | Sequence[int]) -> Tensor:
        """Convert `rows`, which are indices, a mask or a slice, to indices on the device."""
        device = self.rewards.device
        if not (isinstance(rows, Tensor) and rows.dtype == torch.int64):
            rows = torch.arange(len(self), device=device)[rows]
        return rows.to(device)

    def self_contained(self) -> "Batch":
        """These rows, in a form in which none depends on its neighbours for its window."""
        return self

    def with_states(self, change: Callable[[Tensor], Tensor]) -> "Batch":
        """Return these rows, with the function `change` applied to every tensor of states."""
        extras = {k: change(x) if k == OTHER_OBSERVATIONS else x for k, x in self.extras.items()}
        states, successors = change(self.observations), change(self.next_observations)
        return replace(self, observations=states, next_observations=successors, extras=extras)

    def map(self, pick: Callable[[Tensor], Tensor]) -> "Batch":
        """Return a batch with the function `pick` applied to every per-row tensor."""
        task, weights = self.task, self.weights
        return Batch(
            **{name: pick(column) for name, column in self.columns.items()},
            task=MixedTasks(pick(task.indices), task.count)
            if isinstance(task, MixedTasks)
            else task,
            labels={name: pick(label) for name, label in self.labels.items()},
            weights=pick(weights) if isinstance(weights, Tensor) and weights.ndim else weights,
            streams=(),
            extras={name: pick(extra) for name, extra in self.extras.items()},
        )

    @staticmethod
    def concatenate(parts: Sequence["Batch"]) -> "Batch":
        """All rows of `parts`, with their weights and the labels that they share.

        Where a part lacks one of the `extras`, it is zero.
        """
        parts = [part.self_contained() for part in parts]
        count = max(p.task.count if isinstance(p.task, MixedTasks) else p.task + 1 for p in parts)
        shared = [name for name in parts[0].labels if all(name in p.labels for p in parts)]
        examples = {name: extra for part in parts for name, extra in part.extras.items()}

        def extra_of(part: Batch, name: str) -> Tensor:
            if name in part.extras:
                return part.extras[name]
            return examples[name].new_zeros(len(part), *examples[name].shape[1:])

        def weights_of(part: Batch) -> Tensor:
            if isinstance(part.weights, Tensor):
                return part.weights.expand_as(part.rewards)
            return torch.full_like(part.rewards, part.weights)

        unweighted = all(part._is_unweighted for part in parts)
        return Batch(
            **{name: torch.cat([getattr(part, name) for part in parts]) for name in _COLUMNS},
            task=MixedTasks(torch.cat([part.task_indices for part in parts]), count),
            labels={name: torch.cat([part.labels[name] for part in parts]) for name in shared},
            weights=1.0 if unweighted else torch.cat([weights_of(part) for part in parts]),
            streams=tuple(s for part in parts for s in part.streams or [(len(part), None)]),
            extras={name: torch.cat([extra_of(p, name) for p in parts]) for name in examples},
        )

    @staticmethod
    def of_states(observations: Tensor, task: Tasks, stream: torch.Generator | None) -> "Batch":
        """Make rows that have only `observations`, their `task` and a `stream` of noise."""
        blank, streams = observations[:, 0], ((observations.shape[0], stream),)
        return Batch(
            observations, observations[:, :0], blank, observations, blank, task, streams=streams
        )

    def successors(self) -> "Batch":
        """These rows, with their next states as their states."""
        return replace(self, observations=self.next_observations)

    def pieces(self, size: int) -> Iterator["Batch"]:
        """Yield consecutive parts of at most `size` rows, all on the first row's stream."""
        stream = self.streams[0][1] if self.streams else None
        for rows in torch.arange(len(self), device=self.rewards.device).split(size):
            yield replace(self[rows], streams=((len(rows), stream),))

    def extended(self, extra: "Batch") -> "Batch":
        """One batch whose `average` is this one's plus that of `extra`."""
        rows = len(self) + len(extra)
        parts = [
            replace(part, weights=torch.full_like(part.rewards, rows / len(part)) * part.weights)
            for part in (self, extra)
        ]
        return Batch.concatenate(parts)

    def weighted(self, factor: float | Tensor) -> "Batch":
        """Return these rows, with their losses times `factor`: a number, or one for each row."""
        return replace(self, weights=self.weights * factor)

    def sample(self, count: int, stream: torch.Generator | None = None) -> "Batch":
        """Draw `count` rows with replacement. `stream` chooses them, and gives their noise."""
        rows = torch.randint(len(self), (count,), generator=stream, device=self.rewards.device)
        return replace(self[rows], streams=((count, stream),))

    def subset(self, count: int) -> "Batch":
        """Draw up to `count` rows without replacement."""
        return self[torch.randperm(len(self), device=self.rewards.device)[:count]]

    def noise(self, size: int) -> Tensor:
        """Draw standard normal noise, `size` numbers a row, from each row's own stream."""
        return self._draw(torch.randn, size)

    def uniform(self, size: int) -> Tensor:
        """Draw uniform noise on [0, 1), `size` numbers a row, from each row's own stream."""
        return self._draw(torch.rand, size)

    def _draw(self, distribution: Callable[..., Tensor], size: int) -> Tensor:
        parts = [
            distribution(rows, size, generator=stream, device=self.rewards.device)
            for rows, stream in self.streams or [(len(self), None)]
        ]
        return parts[0] if len(parts) == 1 else torch.cat(parts)

    @property
    def task_indices(self) -> Tensor:
        """Each row's task: [rows]."""
        if isinstance(self.task, MixedTasks):
            return self.task.indices
        return torch.full_like(self.rewards, self.task, dtype=torch.int64)

    def average(self, losses: Tensor) -> Tensor:
        """Compute the mean of `losses`, which has one for each row, under the rows' `weights`."""
        if losses.shape != self.rewards.shape:
            raise ValueError(f"expected one loss per row, [{len(self)}], not {list(losses.shape)}")
        return mean(losses if self._is_unweighted else losses * self.weights)

    @property
    def _is_unweighted(self) -> bool:
        return not isinstance(self.weights, Tensor) and self.weights == 1.0

    def task_mean(self, values: Tensor) -> Tensor:
        """For each row, the mean of `values` over the rows of its own task."""
        if not isinstance(self.task, MixedTasks):
            return mean(values).expand_as(values)
        members = self.task.members()
        return ((members * values).sum(1) / members.sum(1).clamp_min(1))[self.task.indices]

    def mean_abs_per_task(self, values: Tensor) -> Tensor:
        """Compute the `task_mean` of the absolute `values`, as a constant to divide by."""
        return self.task_mean(values.detach().abs()).clamp_min(1e-8)

    def task_max(self, values: Tensor) -> Tensor:
        """For each row, the largest of `values` over the rows of its own task."""
        if not isinstance(self.task, MixedTasks):
            return values.amax(0).expand_as(values)
        return torch.where(self.task.members(), values, -torch.inf).amax(1)[self.task.indices]

    @property
    def columns(self) -> dict[str, Tensor]:
        """The five columns that every batch has, by name."""
        return {name: getattr(self, name) for name in _COLUMNS}

    @property
    def nbytes(self) -> int:
        """The bytes in its columns, labels and extras."""
        columns = (*self.columns.values(), *self.labels.values(), *self.extras.values())
        return sum(column.nbytes for column in columns)
