"""What `--online` changes in a run's settings, and what it needs of the learner and the tasks."""

from collections.abc import Iterable, Sequence
from typing import Any

from cl_orl.config.options import Options
from cl_orl.core.learner import Learner
from cl_orl.errors import UnsupportedError, UsageError
from cl_orl.settings import ONLINE, GeneralSettings
from cl_orl.tasks.plan import Plan
from cl_orl.tasks.sequence import SequenceTask


def online_defaults(
    options: Options, learner: type[Learner[Any]], plan: Plan | None
) -> dict[str, Any]:
    """What an online run adds to its preset. Without any data, it makes no offline updates."""
    if not options.online:
        return {}
    if plan and not any(entry.has_data for entry in plan.entries):
        return {"steps": 0}
    is_fine_tuning = options.preset == "quick" and options.steps != 0
    return dict(learner.presets.get(ONLINE, {})) if is_fine_tuning else {}


def check_online(general: GeneralSettings, plan: Plan | None, asked: Iterable[str]) -> None:
    """Refuse what makes sense only with `--online`, in a run without it."""
    if general.online:
        return
    for entry in plan.entries if plan else []:
        if not entry.has_data:
            raise UsageError(
                f"{entry.task or entry.env} has no data. In a sequence file, give it `data` or "
                "`generate`. Or learn it by interaction, with --online N."
            )
    if general.steps == 0:
        raise UsageError("With --steps 0, nothing is learned. Raise it, or add --online N.")
    for key in asked:
        if key.startswith(("online_", "algo.online")):
            raise UsageError(f"{key} goes with --online N, which is missing.")


def check_can_interact(
    general: GeneralSettings, learner: Learner[Any], sequence: Sequence[SequenceTask]
) -> None:
    """Refuse an online run whose learner or tasks cannot interact."""
    if general.online and not learner.learns_online:
        raise UnsupportedError(
            f"{general.algo} cannot learn online. Use td3_plus_bc, iql, cql, qvpo, or one of "
            "d3rlpy's online algorithms, such as d3rlpy:SAC."
        )
    for task in sequence if general.online else []:
        if task.env is None:
            raise UsageError(f"--online needs a simulator, and {task.name} has none.")
