"""A finished run: its numbers, and its policies."""

import os
import shutil
from pathlib import Path
from typing import Any

from pydantic import Field

from cl_orl.errors import UsageError
from cl_orl.experiment.folder import RunFolder
from cl_orl.experiment.registry import LEARNERS, STOCK_PREFIX
from cl_orl.reporting.result import Result
from cl_orl.reporting.terminal import run_table


class Run(Result):
    """The fields of result.json. Printing it gives the table."""

    folder: Path = Field(exclude=True)
    algo: Any = Field(None, exclude=True)
    """The user's own algorithm or config, which a result cannot name."""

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
        # Only a known name is looked up: a result must never choose a file to import.
        name = self.config["algo"]
        built_in = name in LEARNERS.entries or name.startswith(STOCK_PREFIX)
        if self.algo is None and (not built_in or self._has_own_learner_code(name)):
            raise UsageError(
                f"This run's algorithm, {name}, needs code that is not in its folder. Give it "
                "again: `load_run(folder, algo=...)`."
            )

        from cl_orl.engine.placement import choose_device
        from cl_orl.engine.policies import action_scaler, load_policy
        from cl_orl.experiment.learners import choose_learner

        chosen = choose_learner(self.algo or name)
        config, _ = chosen.configure(self.config)
        path = RunFolder(self.folder).policies / Path(self.policies[1:][after][task]).name
        learner, scaler = load_policy(path, chosen.cls, config, choose_device(device))
        bounds = self.provenance["datasets"][task]["action_bounds"]
        return learner.to_d3rlpy(task % count, scaler, action_scaler(bounds))

    def _has_own_learner_code(self, name: str) -> bool:
        return name.startswith(STOCK_PREFIX) and "algo" in self.provenance["plugins"]


def load_run(folder: str | os.PathLike[str], algo: Any = None) -> Run:
    """Open the finished run in this folder. The policies of a learner of yours need `algo`."""
    path = Path(folder).expanduser().absolute()
    run = Run.read(RunFolder(path).result, folder=path)
    if algo is None or (isinstance(algo, str) and ".py:" not in algo):
        return run
    return run.model_copy(update={"algo": algo})
