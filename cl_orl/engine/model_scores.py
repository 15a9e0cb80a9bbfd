"""How well a run's dynamics model predicts each task that it has seen."""

from cl_orl.algos.batch import Batch
from cl_orl.algos.dynamics.ensemble import Ensemble, holdout_split
from cl_orl.algos.dynamics.model_based import ModelBased
from cl_orl.engine.training import Training


class ModelScores:
    """The rows that it keeps for this are never shown to the learner or the strategy."""

    def __init__(self, training: Training) -> None:
        self._training = training
        self._held_out: list[Batch] = []

    def after(self, task: int, model: Ensemble, earlier: list[list[float]]) -> list[list[float]]:
        """The `HoldoutErrors` on tasks 0 to `task`, given this task's model and the last row."""
        training = self._training
        if not training.learner.layout.replay_model:
            return [*earlier, list(model.holdout_errors)]  # Each task keeps its own model.
        for index in range(len(self._held_out), task + 1):
            rows, _ = training.rows(index)
            self._held_out.append(rows[holdout_split(len(rows), training.learner.layout.seed)[1]])
        row = []
        for index, learner in enumerate(training.policies()[: task + 1]):
            assert isinstance(learner, ModelBased)
            carried = learner.carried_model(self._held_out[index], training.world(index))
            row.append(list(carried.holdout_errors))
        return row
