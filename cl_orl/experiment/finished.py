"""A finished run: its numbers, and its policies."""

import os
import shutil
from pathlib import Path
from typing import Any

from pydantic import Field

from cl_orl.errors import UsageError
from cl_orl.experiment.folder import RunFolder
from cl_orl.experiment.plugins import load_plugin
from cl_orl.experiment.registry import LEARNERS
from cl_orl.reporting.result import Result
from cl_orl.reporting.terminal import run_table


class Run(Result):
    """The fields of result.json. Printing it gives the table."""

    folder: Path = Field(exclude=True)

    def __str__(self) -> str:
        return run_table(self, shutil.get_terminal_size((100, 0)).columns)

    def __repr__(self) -> str:
        return f"<Run in {self.folder}>"

    def policy(self, task: int, after: int = -1, device: str = "cpu") -> Any:
        """A task's policy as a stock d3rlpy algorithm that takes raw observations.

        Both numbers are places in the sequence: this is the policy that was scored on
        `task` once the task `after` had been learned, by default the last.
        """
        count = len(self.tasks)
        for name, index in (("task", task), ("after", after)):
            if not -count <= index < count:
                raise UsageError(
                    f"{name} cannot be {index}: this run's tasks are 0 to {count - 1}."
                )
        # Only a registered name is looked up: a result must never choose a file to import.
        LEARNERS.target(self.config["algo"])
        learner_class = load_plugin(LEARNERS, self.config["algo"]).cls

        from cl_orl.engine.placement import choose_device
        from cl_orl.engine.policies import action_scaler, load_policy
        from cl_orl.experiment.learner_settings import learner_config

        config, _ = learner_config(learner_class, self.config)
        path = RunFolder(self.folder).policies / Path(self.policies[1:][after][task]).name
        learner, scaler = load_policy(path, learner_class, config, choose_device(device))
        bounds = self.provenance["datasets"][task]["action_bounds"]
        return learner.to_d3rlpy(task % count, scaler, action_scaler(bounds))


def load_run(folder: str | os.PathLike[str]) -> Run:
    """Open the finished run in this folder."""
    path = Path(folder).expanduser().absolute()
    return Run.read(RunFolder(path).result, folder=path)
