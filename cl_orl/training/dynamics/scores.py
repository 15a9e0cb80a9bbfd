"""How well a run's dynamics model predicts each task that it has seen."""

from cl_orl.algos.dynamics.ensemble import holdout_split
from cl_orl.algos.dynamics.model_based import ModelBased
from cl_orl.core.batch import Batch
from cl_orl.core.policy import LearnerPolicy
from cl_orl.core.sampler import DynamicsModel
from cl_orl.training.agent import Agent


class ModelScores:
    """The rows that it keeps for this are never shown to the learner or the strategy."""

    def __init__(self, agent: Agent) -> None:
        self._agent = agent
        self._held_out: list[Batch] = []

    def after(
        self, task: int, model: DynamicsModel, earlier: list[list[float]]
    ) -> list[list[float]]:
        """The `HoldoutErrors` on tasks 0 to `task`, given this task's model and the last row."""
        agent = self._agent
        if not agent.learner.layout.replay_model:
            return [*earlier, list(model.holdout_errors)]  # Each task keeps its own model.
        if agent.tasks.scaling.change_at(task) is not None:
            self._held_out.clear()
        for index in range(len(self._held_out), task + 1):
            rows, _ = agent.tasks.rows(index)
            self._held_out.append(rows[holdout_split(len(rows), agent.learner.layout.seed)[1]])
        row = []
        for index, policy in enumerate(agent.policies()[: task + 1]):
            learner = policy.learner if isinstance(policy, LearnerPolicy) else agent.learner
            assert isinstance(learner, ModelBased)
            carried = learner.carried_model(self._held_out[index], agent.tasks.world_of(index))
            row.append(list(carried.holdout_errors))
        return row
