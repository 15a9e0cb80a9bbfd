"""A benchmark harness for continual offline reinforcement learning."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from cl_orl.code import loaded as _loaded  # noqa: F401  (it watches every later import)

__version__ = "0.2.0"

# Each name is imported on first use, so that `cl-orl --help` never waits for PyTorch.
_MODULES = {
    "Batch": "core.batch",
    "DivergedError": "errors",
    "Ensemble": "algos.dynamics.ensemble",
    "Group": "core.groups",
    "KeepsRows": "strategies.base.keeps_rows",
    "LayerPass": "nets.adapters",
    "Learner": "core.learner",
    "Network": "nets.network",
    "Penalty": "strategies.base.penalty",
    "Policy": "core.policy",
    "Ranked": "strategies.selectors.ranked",
    "Replay": "strategies.orl",
    "Run": "runs.load",
    "Sampler": "core.sampler",
    "Selector": "strategies.selectors.base",
    "Standings": "leaderboards.standings",
    "Strategy": "strategies.base.hooks",
    "SweepError": "errors",
    "TargetLink": "core.groups",
    "Task": "strategies.base.task",
    "Tuning": "sweeps.tuning.outcome",
    "UnsupportedError": "errors",
    "Update": "strategies.base.hooks",
    "UsageError": "errors",
    "Window": "core.windows",
    "fit_dynamics": "runs.dynamics",
    "generate": "runs.collecting",
    "leaderboard": "leaderboards.api",
    "load_dataset": "tasks.inspection",
    "load_run": "runs.load",
    "report": "reporting.api",
    "resume": "runs.resuming",
    "run": "runs.api",
    "sweep": "sweeps.api",
    "tune": "sweeps.tuning.api",
    "windows_of": "core.windows",
}
__all__ = list(_MODULES)

if TYPE_CHECKING:
    from cl_orl.algos.dynamics.ensemble import Ensemble as Ensemble
    from cl_orl.core.batch import Batch as Batch
    from cl_orl.core.groups import Group as Group
    from cl_orl.core.groups import TargetLink as TargetLink
    from cl_orl.core.learner import Learner as Learner
    from cl_orl.core.policy import Policy as Policy
    from cl_orl.core.sampler import Sampler as Sampler
    from cl_orl.core.windows import Window as Window
    from cl_orl.core.windows import windows_of as windows_of
    from cl_orl.errors import DivergedError as DivergedError
    from cl_orl.errors import SweepError as SweepError
    from cl_orl.errors import UnsupportedError as UnsupportedError
    from cl_orl.errors import UsageError as UsageError
    from cl_orl.leaderboards.api import leaderboard as leaderboard
    from cl_orl.leaderboards.standings import Standings as Standings
    from cl_orl.nets.adapters import LayerPass as LayerPass
    from cl_orl.nets.network import Network as Network
    from cl_orl.reporting.api import report as report
    from cl_orl.runs.api import run as run
    from cl_orl.runs.collecting import generate as generate
    from cl_orl.runs.dynamics import fit_dynamics as fit_dynamics
    from cl_orl.runs.load import Run as Run
    from cl_orl.runs.load import load_run as load_run
    from cl_orl.runs.resuming import resume as resume
    from cl_orl.strategies.base.hooks import Strategy as Strategy
    from cl_orl.strategies.base.hooks import Update as Update
    from cl_orl.strategies.base.keeps_rows import KeepsRows as KeepsRows
    from cl_orl.strategies.base.penalty import Penalty as Penalty
    from cl_orl.strategies.base.task import Task as Task
    from cl_orl.strategies.orl import Replay as Replay
    from cl_orl.strategies.selectors.base import Selector as Selector
    from cl_orl.strategies.selectors.ranked import Ranked as Ranked
    from cl_orl.sweeps.api import sweep as sweep
    from cl_orl.sweeps.tuning.api import tune as tune
    from cl_orl.sweeps.tuning.outcome import Tuning as Tuning
    from cl_orl.tasks.inspection import load_dataset as load_dataset


def __getattr__(name: str) -> Any:
    if name not in _MODULES:
        raise AttributeError(f"module 'cl_orl' has no attribute {name!r}")
    return getattr(import_module(f"cl_orl.{_MODULES[name]}"), name)


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
