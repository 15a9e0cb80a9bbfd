"""What the learners that act on a target return and their last steps share."""

from abc import abstractmethod
from dataclasses import replace
from typing import Any, ClassVar, TypeVar

import torch
from d3rlpy.algos import TransformerConfig
from d3rlpy.preprocessing import StandardRewardScaler
from torch import Tensor

from cl_orl.core.batch import Batch
from cl_orl.core.history_learner import HistoryLearner, State
from cl_orl.core.windows import RETURN_TO_GO, TIMESTEP, Window, windows_of
from cl_orl.nets.layout import Layout, Tasks
from cl_orl.nets.parameters import Constants
from cl_orl.nets.transformer import Context

Config = TypeVar("Config", bound=TransformerConfig)
_ROWS_AT_ONCE, _OWN_TASK = 512, "own_task"


def new_returns(layout: Layout) -> Constants:
    """Room for each task's target return, and for one over its scale of returns."""
    return Constants(torch.zeros(2), replace(layout, heads="per_task"))


class ReturnConditioned(HistoryLearner[Config]):
    """The base of the transformers. They see a return-to-go R as 1 + (R - target) / scale.

    Each task's data gives the target, which is its best episode's return, and the scale, which is
    its largest return-to-go in size. So every episode starts at 1, and with `heads=single`, where
    the first task's scale serves for all, the policy needs to know nothing of its task.
    """

    capturable = True
    unused: ClassVar[tuple[str, ...]] = ("replay_model", "reward_scale", "reward_shift")

    @property
    def returns(self) -> Constants:
        """Its network `target_returns`, which `build` makes with `new_returns`."""
        table = self.networks["target_returns"]
        assert isinstance(table, Constants)
        return table

    @abstractmethod
    def predict(self, context: Context, task: Tasks) -> Tensor:
        """The action at the last step of each row's context."""

    @property
    def window_span(self) -> Window:
        return Window(before=self.config.context_size - 1)

    def fit_constants(self, data: Batch) -> None:
        config: Any = self.config
        table, returns = self.returns.weights.view(-1, 2), data.extras[RETURN_TO_GO]
        target = getattr(config, "target_return", None)
        best = returns.where(data.extras[TIMESTEP] == 1, -torch.inf).max()
        largest = returns.abs().max().double()
        scale = getattr(config, "return_scale", None) or largest.where(largest > 0, 1.0)
        assert isinstance(data.task, int)
        table[data.task, 0] = best if target is None else target
        if self.layout.heads != "single":
            table[data.task, 1] = 1 / scale
        elif not table[:, 1].any():
            table[:, 1] = 1 / scale

    def target_return(self, task: int) -> float:
        """The return that the policy is asked for on this task. It is 0 until the task begins."""
        return float(self.returns(task)[0, 0])

    def reward_scaler(self, task: int) -> StandardRewardScaler:
        """What makes d3rlpy scale this task's returns-to-go as this learner does."""
        target, factor = self.returns(task)[0].tolist()
        if not factor:  # Before the task begins, every return-to-go is seen as 1.
            factor = 1e-30
        return StandardRewardScaler(mean=target - 1 / factor, std=1 / factor, eps=0.0)

    def context(self, rows: Batch) -> Context:
        """These rows' windows, as the network reads them. A made-up row starts at the target."""
        windows = windows_of(rows, self.window_span)
        own = self.layout.tasks_of(rows.extras.get(_OWN_TASK, rows.task), len(rows))
        target, factor = self.returns(own).split(1, dim=1)
        is_recorded = rows.extras.get(TIMESTEP, torch.zeros_like(rows.rewards)).unsqueeze(1) > 0
        returns = 1 + (windows.returns_to_go - target) * (factor * is_recorded)
        timesteps = windows.timesteps.clamp_max(self.config.max_timestep)
        return Context(returns, windows.observations, windows.actions, timesteps)

    def as_task(self, rows: Batch, task: Tasks) -> Batch:
        """Their returns-to-go are still scaled by their own task's target."""
        return replace(rows, task=task, extras={_OWN_TASK: rows.task_indices} | rows.extras)

    def act(
        self, observations: Tensor, task: Tasks | Tensor, stream: torch.Generator | None = None
    ) -> Tensor:
        zeros = observations.new_zeros(count := len(observations))
        actions = zeros.new_zeros(count, self.layout.action_size)
        tasks = self.layout.tasks_of(task, count)
        return self.act_on(Batch(observations, actions, zeros, observations, zeros, tasks))

    def act_on(self, rows: Batch, stream: torch.Generator | None = None) -> Tensor:
        pieces = rows.pieces(_ROWS_AT_ONCE) if len(rows) > _ROWS_AT_ONCE else [rows]
        return torch.cat([self.predict(self.context(piece), piece.task) for piece in pieces])

    def start(self, episodes: int) -> State:
        """The last K steps, which are padding at first. Only the latest return-to-go is not."""
        layout, shape = self.layout, (episodes, self.config.context_size)
        zeros = torch.zeros(shape, device=layout.device)
        observations = zeros.new_zeros(*shape, layout.observation_size)
        actions = zeros.new_zeros(*shape, layout.action_size)
        return Context(zeros + 1, observations, actions, zeros.long())._asdict()

    def step(
        self,
        observations: Tensor,
        rewards: Tensor,
        state: State,
        task: Tasks,
        stream: torch.Generator | None,
    ) -> tuple[Tensor, State]:
        past = Context(**state)
        latest = self.latest_step(observations, rewards, past, task)
        pairs = zip(past, latest, strict=True)
        context = Context(*(torch.cat([old[:, 1:], new], dim=1) for old, new in pairs))
        actions = self.predict(context, task)
        taken = torch.cat([past.actions[:, 1:], actions.unsqueeze(1)], dim=1)
        return actions, context._replace(actions=taken)._asdict()

    def latest_step(
        self, observations: Tensor, rewards: Tensor, past: Context, task: Tasks
    ) -> Context:
        """The step that follows `past`, as a context of its own, with the last action taken."""
        return Context(
            past.returns_to_go[:, -1:] - rewards.unsqueeze(1) * self.returns(task)[:, 1:],
            observations.unsqueeze(1),
            past.actions[:, -1:],
            (past.timesteps[:, -1:] + 1).clamp_max(self.config.max_timestep),
        )
