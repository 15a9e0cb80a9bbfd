"""d3rlpy's transformer algorithms, such as `DecisionTransformer` and `TACR`, as a learner."""

from dataclasses import replace
from typing import Any

import torch
from d3rlpy.algos import TransformerAlgoBase
from d3rlpy.preprocessing import ActionScaler, ObservationScaler
from d3rlpy.torch_utility import TorchTrajectoryMiniBatch
from torch import Tensor
from torch.nn.functional import pad

from cl_orl.algos.common.return_conditioned import ReturnConditioned, new_returns
from cl_orl.algos.d3rlpy_adapter.folding import fold_weights
from cl_orl.algos.d3rlpy_adapter.learner import D3rlpyLearner
from cl_orl.core.batch import Batch
from cl_orl.core.windows import windows_of
from cl_orl.nets.heads import with_one_hot
from cl_orl.nets.layout import Tasks, repeated
from cl_orl.nets.transformer import Context
from cl_orl.randomness import seeded


class D3rlpyTransformer(ReturnConditioned[Any], D3rlpyLearner):
    """One of d3rlpy's transformer algorithms: `--algo d3rlpy:DecisionTransformer` or `d3rlpy:TACR`.

    It makes its own updates, on windows whose returns-to-go are scaled as `dt`'s are.

    Args:
        config: The algorithm's d3rlpy config, whose `help()` has its settings.
        layout: The sizes, tasks and device that its networks are built for.
    """

    presets = {
        "quick": {"steps": 6_000, "heads": "one_hot", "replay_batch": 32},
        "paper": {"steps": 100_000, "heads": "one_hot"},
    }
    capturable = False
    unused = ("precision", *ReturnConditioned.unused)

    def build(self) -> None:
        super().build()
        self.parts["target_returns"] = new_returns(self.layout)

    def extras(self, data: Batch, episodes: Tensor) -> dict[str, Tensor]:
        return {}

    def predict(self, context: Context, task: Tasks) -> Tensor:
        transformer = self.algorithm.impl.modules.transformer.eval()
        tracked = any(part.weights.requires_grad for part in self.parts.values())
        with torch.set_grad_enabled(tracked and torch.is_grad_enabled()):
            actions = transformer(
                self._inputs(context, task),
                context.actions,
                context.returns_to_go.unsqueeze(2),
                context.timesteps,
                (context.timesteps == 0).float(),
            )
        return self.masked(actions[:, -1], task)

    def minibatch(self, rows: Batch) -> TorchTrajectoryMiniBatch:  # type: ignore[override]
        """Rows as d3rlpy's trajectories, of which only the last step can be a terminal."""
        context, windows = self.context(rows), windows_of(rows, self.window_span)
        return TorchTrajectoryMiniBatch(
            observations=self._inputs(context, rows.task),
            actions=context.actions,
            rewards=windows.rewards.unsqueeze(2),
            returns_to_go=context.returns_to_go.unsqueeze(2),
            terminals=pad(rows.terminals.unsqueeze(1), (self.window_span.before, 0)).unsqueeze(2),
            timesteps=context.timesteps,
            masks=windows.mask,
            device=str(self.layout.device),
        )

    def to_d3rlpy(  # type: ignore[override]
        self,
        task: int,
        scaler: ObservationScaler | None = None,
        action_scaler: ActionScaler | None = None,
    ) -> TransformerAlgoBase[Any, Any] | None:
        """One task's policy as the algorithm itself, if its one-hot can be folded into biases."""
        scalers = {"observation_scaler": scaler, "action_scaler": action_scaler}
        config = replace(self.config, **scalers, reward_scaler=self.reward_scaler(task))
        algo: Any = config.create(str(self.layout.device))
        observations, actions = self.layout.size_of(task)
        with seeded(self.layout.device, "discarded"):
            algo.create_impl((observations,), actions)
        return algo if fold_weights(self.layout, self.algorithm.impl, task, algo.impl) else None

    def _inputs(self, context: Context, task: Tasks) -> Tensor:
        rows, steps, _ = context.observations.shape
        states = context.observations.flatten(0, 1)
        return with_one_hot(states, repeated(task, steps), self.layout).view(rows, steps, -1)
