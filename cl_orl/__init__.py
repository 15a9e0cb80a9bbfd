"""A benchmark harness for continual offline reinforcement learning."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from cl_orl.code import loaded as _loaded  # noqa: F401  (it watches every later import)

__version__ = "0.1.0"

# Each name is imported on first use, so that `cl-orl --help` never waits for PyTorch.
_MODULES = {
    "Batch": "algos.batch",
    "DivergedError": "errors",
    "Ensemble": "algos.dynamics.ensemble",
    "Group": "algos.groups",
    "KeepsRows": "strategies.keeps_rows",
    "Learner": "algos.learner",
    "Penalty": "strategies.penalty",
    "Ranked": "strategies.selectors.ranked",
    "Replay": "strategies.orl",
    "Run": "experiment.finished",
    "Selector": "strategies.selectors.base",
    "Strategy": "strategies.base",
    "SweepError": "errors",
    "Task": "strategies.base",
    "UnsupportedError": "errors",
    "Update": "strategies.base",
    "UsageError": "errors",
    "fit_dynamics": "experiment.dynamics",
    "load_dataset": "tasks.inspection",
    "load_run": "experiment.finished",
    "report": "reporting.api",
    "resume": "experiment.resuming",
    "run": "experiment.api",
    "sweep": "experiment.sweep",
}
__all__ = list(_MODULES)

if TYPE_CHECKING:
    from cl_orl.algos.batch import Batch as Batch
    from cl_orl.algos.dynamics.ensemble import Ensemble as Ensemble
    from cl_orl.algos.groups import Group as Group
    from cl_orl.algos.learner import Learner as Learner
    from cl_orl.errors import DivergedError as DivergedError
    from cl_orl.errors import SweepError as SweepError
    from cl_orl.errors import UnsupportedError as UnsupportedError
    from cl_orl.errors import UsageError as UsageError
    from cl_orl.experiment.api import run as run
    from cl_orl.experiment.dynamics import fit_dynamics as fit_dynamics
    from cl_orl.experiment.finished import Run as Run
    from cl_orl.experiment.finished import load_run as load_run
    from cl_orl.experiment.resuming import resume as resume
    from cl_orl.experiment.sweep import sweep as sweep
    from cl_orl.reporting.api import report as report
    from cl_orl.strategies.base import Strategy as Strategy
    from cl_orl.strategies.base import Task as Task
    from cl_orl.strategies.base import Update as Update
    from cl_orl.strategies.keeps_rows import KeepsRows as KeepsRows
    from cl_orl.strategies.orl import Replay as Replay
    from cl_orl.strategies.penalty import Penalty as Penalty
    from cl_orl.strategies.selectors.base import Selector as Selector
    from cl_orl.strategies.selectors.ranked import Ranked as Ranked
    from cl_orl.tasks.inspection import load_dataset as load_dataset


def __getattr__(name: str) -> Any:
    if name not in _MODULES:
        raise AttributeError(f"module 'cl_orl' has no attribute {name!r}")
    return getattr(import_module(f"cl_orl.{_MODULES[name]}"), name)


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
