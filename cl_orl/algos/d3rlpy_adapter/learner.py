"""Any of d3rlpy's continuous-control Q-learning algorithms, as a learner."""

import copy
from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import partial
from itertools import pairwise
from typing import Any, ClassVar, NoReturn

import torch
from d3rlpy import TorchMiniBatch
from d3rlpy.algos import BCConfig, PRDCConfig, QLearningAlgoBase, ReBRACConfig
from d3rlpy.base import LearnableConfig
from d3rlpy.models.torch import NormalPolicy
from d3rlpy.preprocessing import ActionScaler, ObservationScaler
from torch import Tensor

from cl_orl.algos.d3rlpy_adapter.algorithm import Algorithm
from cl_orl.algos.d3rlpy_adapter.columns import NEXT_ACTIONS, RETURNS_TO_GO, next_actions
from cl_orl.algos.d3rlpy_adapter.folding import fold_task
from cl_orl.algos.d3rlpy_adapter.outputs import fixed_candidates, q_outputs, samples_candidates
from cl_orl.algos.d3rlpy_adapter.wrapped import wrapped
from cl_orl.core.batch import Batch
from cl_orl.core.episodes import returns_to_go
from cl_orl.core.groups import Group, Role
from cl_orl.core.learner import Learner
from cl_orl.errors import UnsupportedError, UsageError
from cl_orl.nets.heads import with_one_hot
from cl_orl.nets.layout import Tasks
from cl_orl.nets.parameters import Parameters
from cl_orl.randomness import as_global, named_stream, seeded
from cl_orl.settings import SPARSE_REWARD, STEP_COST

# An update that trains every part: it is past any warm-up, and a multiple of every usual period.
_LATE_STEP = 720_720 * 10_000


class AlgorithmWeights(Parameters):
    """The tensors that one of d3rlpy's optimisers trains, as one vector without heads."""

    per_task = 0

    def shared_tensors(self, flat: Tensor) -> list[Tensor]:
        return self.blocks(flat)

    def linear_layers(self) -> list[tuple[Tensor, Tensor]]:
        pairs = pairwise(self.blocks(self.weights))
        return [(w.T, bias) for w, bias in pairs if w.ndim == 2 and bias.shape == w.shape[:1]]


@dataclass(frozen=True, eq=False)
class D3rlpyGroup(Group):
    """What one of the algorithm's optimisers trains. It has a gradient, but no losses by row."""

    learner: "D3rlpyLearner | None" = None

    def gradient(self, batch: Batch) -> Tensor:
        assert self.learner is not None
        running = self.learner.algorithm.step_number
        for step in (0, _LATE_STEP) if running is None else (running, 0, _LATE_STEP):
            if self.name in (gradients := self.learner.gradients(batch, step)):
                return gradients[self.name]
        return torch.zeros_like(self.network.weights)


class D3rlpyLearner(Learner[LearnableConfig]):
    """Any of d3rlpy's continuous-control Q-learning algorithms: `--algo d3rlpy:Name`.

    The algorithm makes its own updates, and each of its optimisers becomes a group, or "part".
    It has one head, and sees the task as a one-hot after the observation.

    Args:
        config: The algorithm's d3rlpy config, whose `help()` has its equations and settings.
        layout: The sizes, tasks and device that its networks are built for.
    """

    config_class = LearnableConfig
    presets = {
        "quick": {"steps": 6_000, "heads": "one_hot"},
        SPARSE_REWARD: STEP_COST,
        "paper": {"steps": 1_000_000, "heads": "one_hot"},
    }
    capturable = False
    unused: ClassVar[tuple[str, ...]] = ("replay_model", "precision")
    # These are made on first use. Slots keep them out of `vars`, which is the learner's state.
    __slots__ = ("_algorithm", "_scratch")
    _algorithm: Algorithm
    _scratch: "D3rlpyLearner"
    """A copy on which `gradients` runs updates, which also move targets and running statistics."""

    def build(self) -> None:
        if self.layout.heads == "per_task":
            raise UsageError("A d3rlpy algorithm has one head. Use heads=one_hot or heads=single.")
        tensors = self._new_algorithm().tensors
        self.parts: dict[str, Parameters] = {
            name: AlgorithmWeights(own, self.layout) for name, own in tensors.items()
        }

    @property
    def algorithm(self) -> Algorithm:
        """The d3rlpy objects, made on first use. Their tensors are views of `parts`."""
        if not hasattr(self, "_algorithm"):
            self._algorithm = self._new_algorithm()
            for name in self._algorithm.tensors:
                part = self.parts[name]
                self._algorithm.bind(name, part.blocks(part.weights.detach()))
        return self._algorithm

    @property
    def needs_rewards(self) -> bool:
        return not isinstance(self.config, BCConfig)

    @property
    def learns_online(self) -> bool:
        """Cloning has no use for new rows, and the others here need more than a row holds."""
        is_offline = isinstance(self.config, BCConfig | PRDCConfig | ReBRACConfig)
        return not (is_offline or self.algorithm.algo.need_returns_to_go)

    @property
    def exploration_noise(self) -> float:
        policy = getattr(self.algorithm.impl.modules, "policy", None)
        return 0.0 if isinstance(policy, NormalPolicy) else super().exploration_noise

    def explore(self, rows: Batch) -> Tensor:
        inputs = with_one_hot(rows.observations, rows.task, self.layout)
        self.algorithm.impl.modules.set_eval()
        with as_global(rows.streams[0][1]):
            actions: Tensor = self.algorithm.impl.sample_action(inputs)
        return actions

    def __getstate__(self) -> dict[str, Any]:
        """A copy makes its own d3rlpy objects, since these are bound to this learner's weights."""
        return vars(self)

    @property
    def networks(self) -> dict[str, Parameters]:
        return dict(self.parts)

    def using(self, networks: Mapping[str, Parameters]) -> "D3rlpyLearner":
        twin = copy.copy(self)
        twin.parts = {**self.parts, **networks}
        return twin

    def act(
        self, observations: Tensor, task: Tasks | Tensor, stream: torch.Generator | None = None
    ) -> Tensor:
        task = self.layout.tasks_of(task, len(observations))
        tracked = any(
            x.requires_grad for x in (observations, *(p.weights for p in self.parts.values()))
        )
        impl, inputs = self.algorithm.impl, with_one_hot(observations, task, self.layout)
        with torch.set_grad_enabled(tracked and torch.is_grad_enabled()), as_global(stream):
            # In pieces, since some of these algorithms try a hundred actions in each state.
            actions = torch.cat([impl.predict_best_action(x) for x in inputs.split(1024)])
        return self.masked(actions, task)

    def extras(self, data: Batch, episodes: Tensor) -> dict[str, Tensor]:
        columns = {NEXT_ACTIONS: next_actions(data, episodes)}
        if self.algorithm.algo.need_returns_to_go:
            columns[RETURNS_TO_GO] = returns_to_go(data, episodes, self.config.gamma)
        return columns

    def minibatch(self, rows: Batch) -> TorchMiniBatch:
        """Rows as d3rlpy takes them. An extra that they lack is NaN, so that its use shows."""
        rewards = rows.rewards[:, None]
        return TorchMiniBatch(
            observations=with_one_hot(rows.observations, rows.task, self.layout),
            actions=rows.actions,
            rewards=rewards,
            next_observations=with_one_hot(rows.next_observations, rows.task, self.layout),
            next_actions=rows.extras.get(NEXT_ACTIONS, rows.actions * torch.nan),
            returns_to_go=rows.extras.get(RETURNS_TO_GO, rows.rewards * torch.nan)[:, None],
            terminals=rows.terminals[:, None],
            intervals=torch.ones_like(rewards),
            device=str(self.layout.device),
        )

    def gradients(self, rows: Batch, step: int) -> dict[str, Tensor]:
        """The gradients that update number `step` would take on these rows. Nothing is changed."""
        if isinstance(rows.weights, Tensor):
            self._refuse("a weight for each row")
        if not hasattr(self, "_scratch"):
            self._scratch = self.copy()
        twin, batch, gradients = self._scratch, self.minibatch(rows), dict[str, Tensor]()
        twin.load({name: part.weights for name, part in self.parts.items()})
        twin.algorithm.index(lambda: batch)
        twin.algorithm.update(batch, step, gradients.__setitem__)
        if not rows.extras and not all(g.isfinite().all() for g in gradients.values()):
            raise UnsupportedError(
                f"{self._name} needs each row's next action or return-to-go, which only rows of "
                "`task.data` have. Choose a strategy that rehearses such rows, or another learner."
            )
        return {name: gradient * rows.weights for name, gradient in gradients.items()}

    def groups(self) -> list[Group]:
        return [
            D3rlpyGroup(
                name,
                self.parts[name],
                loss=partial(self._refuse, "each row's loss"),
                output=partial(self._outputs, name),
                learning_rate=wrapper.optim.defaults["lr"],
                role=self._role(name),
                learner=self,
            )
            for name, wrapper in self.algorithm.optimisers.items()
        ]

    def to_d3rlpy(
        self,
        task: int,
        scaler: ObservationScaler | None = None,
        action_scaler: ActionScaler | None = None,
    ) -> QLearningAlgoBase[Any, Any]:
        """One task's policy, as the algorithm itself with the one-hot folded into its biases.

        Where that would not be exact, it is a `WrappedPolicy`.
        """
        config = replace(self.config, observation_scaler=scaler, action_scaler=action_scaler)
        algo: Any = config.create(str(self.layout.device))
        observations, actions = self.layout.size_of(task)
        with seeded(self.layout.device, "discarded"):
            algo.create_impl((observations,), actions)
            if fold_task(self, self.algorithm.impl, task, algo.impl):
                assert isinstance(algo, QLearningAlgoBase)
                return algo
        return wrapped(self, task, scaler, action_scaler)

    @property
    def _name(self) -> str:
        return type(self.algorithm.algo).__name__

    def _new_algorithm(self) -> Algorithm:
        layout = self.layout
        inputs = layout.observation_size + layout.one_hot_size
        return Algorithm(self.config, inputs, layout.action_size, layout.device, layout.seed)

    def _outputs(self, name: str, rows: Batch) -> Tensor:
        """The `output` of this part's group, as a function of its flat weights."""
        part, algorithm = self.parts[name], self.algorithm
        algorithm.impl.modules.set_eval()  # So that no layer draws noise or mixes the rows.
        with torch.set_grad_enabled(part.weights.requires_grad and torch.is_grad_enabled()):
            compute = partial(self._module_outputs, name, rows)
            outputs = algorithm.call_with(name, part.blocks(part.weights), compute)
            return outputs + 0 * part.weights[0]  # It has a gradient even if this part is idle.

    def _module_outputs(self, name: str, rows: Batch) -> Tensor:
        """A critic's Q-values, and for any other part the actions that it helps to choose."""
        impl, inputs = self.algorithm.impl, with_one_hot(rows.observations, rows.task, self.layout)
        if self._role(name) == "critic":
            return q_outputs(impl, inputs, rows.actions)
        if samples_candidates(impl):
            return self.masked(fixed_candidates(impl, name, inputs), rows.task).flatten(1)
        stream = named_stream(self.layout.device, "unused")
        before, actions = stream.get_state(), self.act_on(rows, stream)
        if not torch.equal(before, stream.get_state()):
            self._refuse("the same action for a state at every call")
        return actions

    def _role(self, name: str) -> Role:
        if self.parts[name].weights.numel() == 1:
            return "coefficient"
        return "critic" if "critic" in name or "value" in name else "policy"

    def _refuse(self, need: str, *_: Any) -> NoReturn:
        raise UnsupportedError(
            f"The strategy needs {need}, which d3rlpy's {self._name} does not give. "
            "Choose a strategy that acts through batches and gradients, such as orl, or a built-in "
            "learner."
        )
