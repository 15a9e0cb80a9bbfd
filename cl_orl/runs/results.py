"""From a finished run's history to its result."""

from typing import Any

from cl_orl.reporting.metrics import metrics
from cl_orl.reporting.result import ModelErrors, Result, Row
from cl_orl.runs.identified import IdentifiedRun
from cl_orl.tasks.facts import scored_measure
from cl_orl.training.history import History


def result_of(run: IdentifiedRun, history: History) -> Result:
    """The content of its result.json."""

    def rescored(point: dict[str, Any]) -> dict[str, Any]:
        """A run that an earlier release began may have scored its first points on another scale."""
        scores = [
            score if scored_measure(task.provenance["references"]) == "success" else task.score(x)
            for task, x, score in zip(run.sequence, point["returns"], point["scores"], strict=True)
        ]
        return point | {"scores": scores}

    is_held_out, online = bool(run.settings.general.held_out), run.settings.general.online
    curves: list[Any] = history.curves if is_held_out else list(map(rescored, history.curves))
    scores = list({point["task"]: point["scores"] for point in curves}.values())  # Each one's last.
    return Result(
        config=run.config,
        provenance={
            "datasets": [task.provenance for task in run.sequence],
            "plugins": run.code.plugins,
            "code": run.code.provenance,
            **history.machines[-1],
            **({"family_settings": fitted} if (fitted := run.settings.family_settings) else {}),
            "resumed_from": history.machines[:-1],
        },
        tasks=[task.name for task in run.sequence],
        returns=history.returns,
        scores=scores,
        action_errors=[_action_errors(row, run) for row in scores] if is_held_out else None,
        curves=curves,
        metrics=metrics(scores),
        cost={
            "updates": history.curves[-1]["updates"],
            **({"online_steps": online * len(run.sequence)} if online else {}),
            "train_seconds": round(history.train_seconds, 3),
            "total_seconds": round(history.total_seconds, 3),
            "parameters": history.parameters,
            "added_parameters": history.added_parameters,
            "memory_bytes": history.memory_bytes,
            "peak_bytes": history.peak_bytes,
            "rehearsed_rows": history.rehearsed_rows,
        },
        policies=history.policies,
        dynamics=_dynamics(history.model_errors),
    )


def _action_errors(scores: Row, run: IdentifiedRun) -> Row:
    variances = [task.provenance["held_out"]["action_variance"] for task in run.sequence]
    pairs = zip(scores, variances, strict=True)
    return [None if fit is None else variance * (1 - fit / 100) for fit, variance in pairs]


def _dynamics(rows: list[list[list[float]]]) -> ModelErrors | None:
    if not rows:
        return None
    return ModelErrors(
        holdout_error=[[own for own, _ in row] + [None] * (len(rows) - len(row)) for row in rows],
        no_change_error=[baseline for _, baseline in rows[-1]],
    )
