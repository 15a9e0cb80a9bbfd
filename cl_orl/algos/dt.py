"""The Decision Transformer: cloning that is conditioned on the return still to come."""

from dataclasses import dataclass, fields
from typing import Annotated, Any

import torch
from d3rlpy.algos import DecisionTransformerConfig, TransformerAlgoBase
from d3rlpy.preprocessing import ActionScaler, ObservationScaler
from pydantic import Field
from torch import Tensor

from cl_orl.algos.common.return_conditioned import ReturnConditioned, new_returns
from cl_orl.core.batch import Batch
from cl_orl.core.field_types import Count, Positive
from cl_orl.core.groups import Group, Losses
from cl_orl.core.history_learner import State
from cl_orl.core.speed import SpeedHints
from cl_orl.nets.averages import row_means
from cl_orl.nets.layout import Tasks
from cl_orl.nets.transformer import Cache, Context, Transformer
from cl_orl.randomness import seeded

_CACHE = [f"cached_{name}" for name in Cache._fields]


@dataclass
class DTSettings(DecisionTransformerConfig):
    """d3rlpy's `DecisionTransformerConfig`, and what cl-orl adds to it.

    Args:
        target_return: The return to ask for. By default it is the best in each task's data.
        return_scale: What returns are divided by. By default it is each task's largest.
        cosine_decay: Whether the learning rate falls to zero over a task, along a cosine.
        timestep_stride: How many consecutive time steps share one learned embedding. In a short
            run, an embedding for each step is seen so rarely that it learns mostly noise.
    """

    target_return: Annotated[float | None, Field()] = None
    return_scale: Positive | None = None
    cosine_decay: bool = False
    timestep_stride: Count = 1


class DT(ReturnConditioned[DTSettings]):
    """Decision Transformer: predict each action from the last K returns-to-go, states and actions.

        L = (1 / K) sum_t |pi(R_1, s_1, a_1 ... R_t, s_t) - a_t|^2, over the steps that are real

    It acts by asking for a high return, and takes each reward off that target.

    Chen et al., "Decision Transformer: Reinforcement Learning via Sequence Modeling", 2021.

    Args:
        config: A `DTSettings`. K is its `context_size`, and the width is the encoder's last layer.
        layout: The sizes, tasks, heads and device that its networks are built for.
    """

    config_class = DTSettings
    presets = {
        "quick": {
            "steps": 6_000,
            "replay_batch": 32,
            "algo.encoder_factory.hidden_units": (128, 64),
            "algo.encoder_factory.exclude_last_activation": True,
            "algo.num_layers": 1,
            "algo.context_size": 4,
            "algo.learning_rate": 3e-3,
            "algo.cosine_decay": True,
            "algo.timestep_stride": 50,
            **{f"algo.{place}_dropout": 0.0 for place in ("attn", "resid", "embed")},
        },
        # CompoFormer's sizes: Hu et al., 2024.
        "paper": {
            "steps": 50_000,
            "algo.batch_size": 32,
            "algo.encoder_factory.hidden_units": (256,),
            "algo.encoder_factory.exclude_last_activation": True,
            "algo.num_layers": 6,
            "algo.num_heads": 8,
            "algo.return_scale": 1000.0,
            "algo.optim_factory.type": "adam_w",
            "algo.optim_factory.weight_decay": 1e-4,
            "algo.optim_factory.clip_grad_norm": 0.25,
        },
    }
    capturable = True
    unused = ("replay_critic", *ReturnConditioned.unused)
    fixed = ("gamma", "position_encoding_type")
    rehearsal_weight = 0.03
    speed_hints = SpeedHints(acts_in_steps=True)

    def build(self) -> None:
        self.actor = Transformer(self.config, self.layout, self.config.timestep_stride)
        self.target_returns = new_returns(self.layout)

    def predict(self, context: Context, task: Tasks) -> Tensor:
        return self.masked(self.actor(context, task, last_only=True).tanh(), task).squeeze(1)

    def actor_loss(self, batch: Batch) -> Losses:
        """Compute the squared error of the action at every real step of each window."""
        context = self.context(batch)
        outputs = self.actor(context, batch.task, last_only=False, dropout=batch.uniform)
        errors = (self.masked(outputs.tanh(), batch.task) - context.actions).square()
        losses = row_means(errors.sum(2) * (context.timesteps > 0))
        return losses, {"cloning_error": self.padding.mean(errors[:, -1], batch.task)}

    def groups(self) -> list[Group]:
        config = self.config
        return [
            self.actor_group(
                self.actor, self.actor_loss, config.learning_rate, config.optim_factory
            )
        ]

    def rollout_start(self, episodes: int) -> State:
        if self.actor.adapter is not None:  # It may need to see whole windows.
            return self.start(episodes)
        latest = {name: past[:, -1:].clone() for name, past in self.start(episodes).items()}
        return latest | dict(zip(_CACHE, self.actor.empty_cache(episodes), strict=True))

    def step(
        self,
        observations: Tensor,
        rewards: Tensor,
        state: State,
        task: Tasks,
        stream: torch.Generator | None,
    ) -> tuple[Tensor, State]:
        if _CACHE[0] not in state:
            return super().step(observations, rewards, state, task, stream)
        past = Context(*(state[name] for name in Context._fields))
        latest = self.latest_step(observations, rewards, past, task)
        outputs, cache = self.actor.next_step(latest, Cache(*(state[x] for x in _CACHE)), task)
        latest = latest._replace(actions=self.masked(outputs.tanh(), task))
        return latest.actions.squeeze(1), latest._asdict() | dict(zip(_CACHE, cache, strict=True))

    def to_d3rlpy(
        self,
        task: int,
        scaler: ObservationScaler | None = None,
        action_scaler: ActionScaler | None = None,
    ) -> TransformerAlgoBase[Any, Any]:
        """One task's network as d3rlpy's `DecisionTransformer`."""
        settings = {x.name: getattr(self.config, x.name) for x in fields(DecisionTransformerConfig)}
        settings |= {"observation_scaler": scaler, "action_scaler": action_scaler}
        settings |= {"reward_scaler": self.reward_scaler(task)}
        algo: Any = DecisionTransformerConfig(**settings).create(str(self.layout.device))
        observations, actions = self.layout.size_of(task)
        with seeded(self.layout.device, "discarded"):
            algo.create_impl((observations,), actions)
        self.actor.copy_into(algo.impl.modules.transformer, task)
        assert isinstance(algo, TransformerAlgoBase)
        return algo
