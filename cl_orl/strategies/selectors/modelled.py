"""The base of the selectors that need the task's dynamics ensemble."""

from typing import Any

from pydantic import PositiveInt

from cl_orl.algos.dynamics.ensemble import Ensemble
from cl_orl.algos.dynamics.network import EnsembleConfig
from cl_orl.algos.dynamics.world import World
from cl_orl.core.field_types import Count
from cl_orl.core.learner import Learner
from cl_orl.strategies.base.task import Task
from cl_orl.strategies.selectors.base import Selector


class Modelled(Selector):
    """A selector that fits a dynamics ensemble to the task.

    Its defaults are those of the model-based learners, so that one cached model serves both.
    """

    presets = {"paper": {"model_epochs": None}}
    model_members: Count = 7
    """The number of networks in the ensemble."""
    model_elites: Count = 5
    """How many of the best members rollouts are drawn from."""
    model_width: PositiveInt = 200
    """The width of their four hidden layers."""
    model_epochs: Count | None = 20
    """The most epochs of fitting. None fits until the hold-out error stops falling."""

    def check_learner(self, learner: Learner[Any]) -> None:
        self._config()

    def fitted(self, task: Task) -> tuple[Ensemble, World]:
        """Return a newly fitted ensemble, and the `World` that gives rows in its raw units."""
        assert task.world is not None
        return task.world.fit(self._config()), task.world

    def _config(self) -> EnsembleConfig:
        units = (self.model_width,) * 4
        members, elites = self.model_members, self.model_elites
        return EnsembleConfig(members, elites, units, max_epochs=self.model_epochs)
