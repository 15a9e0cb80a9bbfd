"""The general settings of a run: all but those that a learner, strategy or selector declares.

Each is declared once, with its type, its default and its `Role`. Runs, sweeps and reports all
go by that role. A new setting takes `identity="unless default"`, so that stored runs keep theirs.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cache
from typing import Annotated, Any, Literal

from pydantic import Field, ValidationError, WrapValidator

from cl_orl.validation import Strict

DEFAULT_MEMORY = 1000
FEW_TASKS = 5
"""Beyond this many tasks, `eval_tasks` defaults to `seen`. That scores at most this many in the
middle of a task."""
SLOW_TASK_EPISODES = 25
"""The default `eval_episodes` where scoring takes longer than learning. There, `eval_tasks`
defaults to `latest` in place of `seen`."""
HELD_OUT_WITHOUT_SIMULATORS = 0.1
"""The default `held_out` of a sequence in which no task has a simulator."""
PRESETS: dict[str, dict[str, Any]] = {
    "quick": {},
    "paper": {"eval_episodes": 100, "curve_episodes": 20, "eval_points": 30},
}
"""What a preset sets for every learner. Each learner adds its budget and its sizes."""
SPARSE_REWARD = "sparse_reward"
"""The entry of a learner's `presets` that adds to `quick` if every task pays only at its goal."""
ONLINE = "online"
"""The entry of `presets` that adds to `quick` for `--online` after offline updates."""
STEP_COST: dict[str, Any] = {"reward_scale": 1.0, "reward_shift": -1.0}
"""Makes a sparse reward a cost for each step. A learner that divides by the size of Q needs it."""
UNRECORDED = "unrecorded"
"""The preset under which a stored run is resumed. It has only what a strategy did before a setting
existed. Any other setting that the run does not record takes its class's default."""
ScalingRule = Literal["auto", "first_task", "none"]


@dataclass(frozen=True)
class Role:
    """What a setting means for a run's identity, its first task and its label in a report."""

    owner: Literal["run", "learner", "strategy"] = "run"
    """Whose it is. Runs that differ only in the strategy's settings share a reference run."""
    identity: Literal["always", "unless default", "never"] = "always"
    """When it is part of what makes two runs the same run."""
    first_task: Literal["always", "through hooks", "never"] = "always"
    """When it can change what is learned on the first task. `through hooks` is only under a
    strategy that is already at work in that task."""
    recorded: bool = True
    """Whether a result's `config` has it. If not, run.json keeps it for `cl-orl resume`."""
    label: Literal["if it differs", "within a method", "always", "never"] = "if it differs"
    """When a report's row names it. `within a method` compares only the rows of one learner and
    strategy, for a setting whose default depends on those. Runs share a row whatever their value
    of a setting that is `never` named."""
    formerly: Any = None
    """What runs did before the setting existed, if that is not its default. For `unless default`,
    this value is the one that an identity leaves out."""


_OF_RUN = Role()
_OF_RUN_IF_SET = Role(identity="unless default")
_OF_RETENTION = Role("strategy", first_task="never")
_OF_PROCESS = Role(identity="never", first_task="never", recorded=False)


class MainSettings(Strict):
    """The settings that have an option of their own, such as `--memory`."""

    algo: Annotated[Any, Role("learner")]
    replay: Annotated[Any, Role("strategy", first_task="through hooks")]
    select: Annotated[Any, _OF_RETENTION]
    memory: Annotated[int | None, _OF_RETENTION] = Field(None, ge=1)
    memory_total: Annotated[
        int | None, Role("strategy", "unless default", first_task="never", label="always")
    ] = Field(None, ge=1)
    steps: Annotated[int | None, _OF_RUN] = Field(None, ge=0, le=10**9)
    online: Annotated[int, _OF_RUN_IF_SET] = Field(0, ge=0, le=10**7)
    # A preset is only a name for the values of other settings.
    preset: Annotated[Literal["quick", "paper"], Role(identity="never")]
    seed: Annotated[int, _OF_RUN] = Field(ge=0, lt=2**63)


def _number_or_range(value: Any, validate: Callable[[Any], Any]) -> Any:
    try:
        return validate(value)
    except ValidationError:
        raise ValueError(f"it must be a positive number or `range`, not {value!r}") from None


class TrainingSettings(Strict):
    """The `--set` keys that say how a task is learned."""

    heads: Annotated[Literal["per_task", "single", "one_hot"], _OF_RUN] = "per_task"
    replay_batch: Annotated[int, _OF_RETENTION] = Field(64, ge=1, le=65_536)
    replay_alpha: Annotated[
        float | None, Role("strategy", first_task="never", label="within a method")
    ] = Field(None, ge=0)
    replay_critic: Annotated[bool, Role("strategy", "unless default", "through hooks")] = True
    replay_model: Annotated[bool, Role("strategy", "unless default")] = False
    n_begin_steps: Annotated[int, Role(identity="unless default", first_task="never")] = Field(
        0, ge=0
    )
    observation_scaling: Annotated[
        ScalingRule, Role(identity="unless default", formerly="first_task")
    ] = "auto"
    reward_scale: Annotated[
        Annotated[float, Field(gt=0)] | Literal["range"],
        WrapValidator(_number_or_range),
        _OF_RUN_IF_SET,
    ] = 1.0
    reward_shift: Annotated[float, _OF_RUN_IF_SET] = 0.0
    online_envs: Annotated[int, _OF_RUN_IF_SET] = Field(10, ge=1, le=1024)
    """With `--online`, how many episodes run side by side."""
    online_share: Annotated[float, _OF_RUN_IF_SET] = Field(0.5, gt=0, le=1)
    """The share of a batch that comes from interaction, and not from the task's data."""
    online_noise: Annotated[float | None, _OF_RUN_IF_SET] = Field(None, ge=0, le=10)
    """The deviation of the noise on exploring actions. None is the learner's own."""
    online_random_steps: Annotated[int, _OF_RUN_IF_SET] = Field(1000, ge=1)
    """How many of its steps a task without data begins with, at random."""
    precision: Annotated[Literal["auto", "float32", "bfloat16"], _OF_RUN_IF_SET] = "auto"
    capture: Annotated[bool, _OF_PROCESS] = True


class EvalSchedule(Strict):
    """The `--set` keys that say what a run evaluates and when, and how often it saves."""

    eval_episodes: Annotated[int, _OF_RUN] = Field(50, ge=1, le=10_000)
    """For each entry of the score matrix."""
    curve_episodes: Annotated[int, _OF_RUN] = Field(10, ge=1, le=10_000)
    """For each evaluation in the middle of a task."""
    eval_points: Annotated[int, _OF_RUN] = Field(4, ge=1, le=10_000)
    """Evaluations per task, the one at its end included."""
    eval_tasks: Annotated[
        Literal["all", "seen", "latest"], Role(identity="unless default", label="never")
    ] = "all"
    """Which tasks are scored: all, those seen so far, or until the very end only the latest one.
    It changes no score that two values both measure."""
    held_out: Annotated[float, _OF_RUN_IF_SET] = Field(0.0, ge=0, le=0.5)
    """The share of each task's episodes that is not learned. If it is not 0, policies are scored by
    their actions there, and not in a simulator."""
    checkpoint_seconds: Annotated[float, _OF_PROCESS] = Field(30.0, ge=0)

    def scored_tasks(self, count: int, current: int | None, *, mid_task: bool = False) -> range:
        """Which of `count` tasks to score after the task `current`, or with None before any."""
        if self.eval_tasks == "all":
            return range(count)
        seen = range(0 if current is None else current + 1)
        if self.eval_tasks == "latest" and (mid_task or len(seen) < count):
            return seen[-1:]
        return seen[-FEW_TASKS:] if mid_task else seen


class GeneralSettings(EvalSchedule, TrainingSettings, MainSettings):
    """Every general setting. docs/running.md explains each."""

    logs: Annotated[list[Literal["csv", "tensorboard", "wandb", "none"]], _OF_PROCESS] = ["csv"]


ROLES: dict[str, Role] = {
    name: next(note for note in field.metadata if isinstance(note, Role))
    for name, field in GeneralSettings.model_fields.items()
}
SET_DEFAULTS: dict[str, Any] = {
    name: field.default
    for name, field in GeneralSettings.model_fields.items()
    if name not in MainSettings.model_fields
}
"""The default of each general setting that `--set` takes."""
OMITTED_DEFAULTS: dict[str, Any] = {
    name: field.default if ROLES[name].formerly is None else ROLES[name].formerly
    for name, field in GeneralSettings.model_fields.items()
    if ROLES[name].identity == "unless default"
}
"""The value that a setting has where an identity, or an older result, does not mention it."""


@cache
def option_of(key: str) -> str | None:
    """`algo`, `replay` or `select`, if this key is a setting or the code of what that chose.

    Such keys are written as `algo.gamma`, `replay.ewc.samples` and `select code_sha256`.
    """
    option, separator, _ = key.replace(" ", ".").partition(".")
    return option if separator and option in ROLES else None


@cache
def role_of(key: str) -> Role:
    """The role of any key of a result's `config`, or of a run's identity.

    A plug-in's settings and code have the role of the option that chose it. What is no setting,
    such as the hash of the data, belongs to the run.
    """
    option = option_of(key)
    if option == "replay" and key.endswith(".alpha"):  # `replay_alpha`, for one part of a stack.
        return replace(ROLES["replay_alpha"], label="if it differs")
    return ROLES.get(option or key, _OF_RUN)
