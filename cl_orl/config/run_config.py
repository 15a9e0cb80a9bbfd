"""Every setting of a run, resolved from its options, its preset and its plug-ins."""

import json
import logging
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import torch
from d3rlpy.base import LearnableConfig

from cl_orl.config.learners import ChosenLearner, choose_learner
from cl_orl.config.online import check_can_interact, check_online, online_defaults
from cl_orl.config.options import Options, flag
from cl_orl.config.plugins import Plugin
from cl_orl.config.published import published_settings
from cl_orl.config.strategies import ChosenStrategy, choose_strategy
from cl_orl.config.values import respelled
from cl_orl.core.learner import Learner
from cl_orl.errors import UnsupportedError, UsageError, unknown_name
from cl_orl.nets.layout import Layout
from cl_orl.randomness import seeded
from cl_orl.settings import (
    DEFAULT_MEMORY,
    FEW_TASKS,
    PRESETS,
    ROLES,
    SET_DEFAULTS,
    SLOW_TASK_EPISODES,
    SPARSE_REWARD,
    UNRECORDED,
    GeneralSettings,
)
from cl_orl.strategies.base.capabilities import bfloat16_steps, is_capturable, unused
from cl_orl.strategies.independent import Independent
from cl_orl.tasks.plan import Plan
from cl_orl.tasks.sequence import SequenceTask
from cl_orl.tasks.sequence_file import TaskEntry
from cl_orl.tasks.task_source import family_of, steps_factor
from cl_orl.training.agent import Agent
from cl_orl.training.devices import choose_precision
from cl_orl.training.dynamics.cache import fit_or_load
from cl_orl.training.inputs import RewardScaling
from cl_orl.training.online.simulators import Online
from cl_orl.training.rules.single_head import scaling_reach
from cl_orl.training.scaling import Scaling
from cl_orl.training.task_loader import Budget, FitModel, TaskLoader
from cl_orl.validation import checked

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class RunConfig:
    """A run's learner and strategy, and the value of each of its settings."""

    general: GeneralSettings
    """Its `algo`, `replay` and `select` are the names that results show."""
    unused: frozenset[str]
    """The general settings that this learner or strategy ignores. They have their defaults."""
    plugin_settings: dict[str, Any]
    """What the learner, the strategy and the selector declare, by `--set` key."""
    plugins: dict[str, Plugin]
    """By option: `algo`, `replay` and, if there is a selector, `select`."""
    learner: type[Learner[Any]]
    learner_config: LearnableConfig
    strategy: ChosenStrategy
    family_settings: dict[str, tuple[Any, Any]]
    """Those that `quick` fits to the tasks' family: the value there, and the usual one. Across
    sequences, a report takes runs that differ only in these for one method."""

    @cached_property
    def config(self) -> dict[str, Any]:
        """The settings as a result writes them down: flat JSON, with None for an unused one."""
        general = {
            key: None if key in self.unused else value
            for key, value in self.general
            if ROLES[key].recorded
        }
        return dict(json.loads(json.dumps(general | self.plugin_settings)))

    @property
    def budget(self) -> Budget:
        general = self.general
        assert general.steps is not None
        rows = general.memory_total or general.memory or DEFAULT_MEMORY
        online = Online(
            steps=general.online,
            envs=general.online_envs,
            share=general.online_share,
            noise=general.online_noise,
            random_steps=general.online_random_steps,
        )
        return Budget(
            *(general.steps, rows, general.replay_batch, general.n_begin_steps),
            memory_total=general.memory_total,
            online=online if online.steps else None,
        )

    @property
    def can_share_a_process(self) -> bool:
        """Whether a sweep may make the run in a thread, beside others on the same GPU.

        Uncaptured updates would wait for Python's lock, and W&B has one run to a process.
        """
        classes = (self.learner, *(part.cls for part in self.strategy.parts.values()))
        is_captured = self.general.capture and all(map(is_capturable, classes))
        return is_captured and "wandb" not in self.general.logs

    def start(
        self,
        sequence: list[SequenceTask],
        device: torch.device,
        *,
        fit_model: FitModel = fit_or_load,
        precision: torch.dtype | None = None,
    ) -> Agent:
        """A new learner and strategy. `precision` overrides the one that the settings choose."""
        general, sizes = self.general, tuple(task.sizes for task in sequence)
        observations, actions = map(max, zip(*sizes, strict=True))
        layout = Layout(
            *(observations, actions, len(sequence), general.heads, device, general.seed, sizes),
            replay_critic=general.replay_critic,
            replay_model=general.replay_model,
        )
        learner = self.learner(self.learner_config, layout)
        self._check_rewards(sequence, learner)
        check_can_interact(general, learner, sequence)
        with seeded(device, general.seed, "strategy"):
            strategy = self.strategy.make(self.config, learner)
        rewards = RewardScaling(general.reward_scale, general.reward_shift)
        sees_all = any(part.cls.sees_earlier_tasks for part in self.strategy.parts.values())
        scaling = Scaling.of(sequence, general.observation_scaling, scaling_reach(layout, strategy))
        tasks = TaskLoader(
            sequence, learner, self.budget, scaling, rewards, fit_model, keeps_earlier=sees_all
        )
        return Agent(learner, strategy, tasks, precision or self.precision(device))

    def _check_rewards(self, sequence: list[SequenceTask], learner: Learner[Any]) -> None:
        plugins = [*self.strategy.parts.values(), *filter(None, [self.strategy.selector])]
        users = [self.general.algo] * learner.needs_rewards
        users += [plugin.name for plugin in plugins if plugin.cls.needs_rewards]
        for task in sequence if users else []:
            if not task.provenance.get("has_rewards", True):
                raise UnsupportedError(
                    f"{users[0]} needs rewards, and the data of {task.name} has none. If a column "
                    "holds them, name it `rewards`. Otherwise clone, with --algo bc."
                )

    def precision(self, device: torch.device) -> torch.dtype:
        """The precision of updates on this device."""
        proven = self.budget.updates <= bfloat16_steps(self.learner)
        return choose_precision(self.general.precision, device, proven=proven)


def resolve(
    options: Options, plan: Plan | None = None, *, lenient: bool = False, stored: bool = False
) -> RunConfig:
    """Settle every setting: the options override the preset, which overrides the defaults.

    Args:
        plan: The sequence. Its length decides `eval_tasks`, and its tasks may add to the preset.
        lenient: Whether settings that this learner or strategy lacks are passed over in silence.
        stored: Whether the options are all that a stored run records. Today's preset then adds
            nothing, so that a setting which is newer than the run has no effect on it.
    """
    learner, strategy = (
        choose_learner(options.algo),
        choose_strategy(options.replay, options.select),
    )
    plugins = {"algo": learner.plugin, "replay": strategy.plugin}
    if strategy.selector is not None:
        plugins["select"] = strategy.selector

    check_keys(options.set)
    asked = {key: value for key, value in options if key in ROLES and value is not None}
    asked |= options.set
    preset = _preset(options.preset, learner, plan) | online_defaults(options, learner.cls, plan)
    given = ({} if stored else preset) | asked
    names = {option: plugins[option].name for option in ("algo", "replay")}
    defaults: dict[str, Any] = {} if options.memory_total else {"memory": DEFAULT_MEMORY}
    defaults |= _evaluation_defaults(plan) if plan else {}
    general = _general(defaults | given | names | {"select": strategy.selector_name})
    check_online(general, plan, {} if lenient else options.set)
    _check_warm_up(general)
    learner_config, own = learner.configure(given)
    own |= strategy.settings(
        given | {"replay_alpha": general.replay_alpha},
        UNRECORDED if stored else options.preset,
        learner.cls,
    )

    ignored_by = dict.fromkeys(sorted(strategy.unused), f"strategy {general.replay}")
    ignored_by |= dict.fromkeys(sorted(unused(learner.cls)), f"learner {general.algo}")
    for key in ignored_by.keys() - ROLES.keys():
        raise UsageError(
            f"The {ignored_by[key]} has {key!r} in `unused`, which takes a tuple of general "
            'settings, such as ("memory", "replay_batch").'
        )
    if not lenient:
        _check_asked(options, general, strategy, own)
        _warn_of_ignored(asked, ignored_by, general, strategy.plugin)
    changes = {key: SET_DEFAULTS.get(key) for key in ignored_by}
    changes["replay_alpha"] = own.pop("replay_alpha")
    if strategy.needs_critics and not general.replay_critic and "replay_critic" not in ignored_by:
        changes["replay_critic"] = True
        log.warning(
            "replay_critic stays on: %s trains the actor on old rows, which needs their critics.",
            general.replay,
        )
    general = general.model_copy(update=changes)
    fitted = _family_settings(learner, plan) if plan and options.preset == "quick" else {}
    return RunConfig(
        general, frozenset(ignored_by), own, plugins, learner.cls, learner_config, strategy, fitted
    )


def set_defaults(options: Options) -> dict[str, Any]:
    """The default of each key that `--set` takes in this run.

    Which keys those are depends on any `type` among its settings, such as an encoder's.
    """
    learner, strategy = (
        choose_learner(options.algo),
        choose_strategy(options.replay, options.select),
    )
    schema = learner.schema({**learner.preset(options.preset), **options.set})
    return SET_DEFAULTS | schema.defaults | strategy.settings({}, options.preset, learner.cls)


def check_keys(keys: Iterable[str]) -> None:
    """Refuse a `--set` key that is an option."""
    for key in keys:
        if key in (*Options.model_fields, "dataset", "tasks", "source"):
            raise UsageError(f"{key} is an option of its own: use {flag(key)}, not --set.")


def _evaluation_defaults(plan: Plan) -> dict[str, Any]:
    """What keeps the evaluations of a long or slow sequence from outlasting its training."""
    is_slow = any(family and family.is_slow for family in map(family_of, plan.entries))
    defaults: dict[str, Any] = {"eval_episodes": SLOW_TASK_EPISODES} if is_slow else {}
    if len(plan.entries) > FEW_TASKS:
        defaults["eval_tasks"] = "latest" if is_slow else "seen"
    return defaults


def _sparse_reward_settings(
    learner: type[Learner[Any]], entries: Sequence[TaskEntry]
) -> Mapping[str, Any]:
    is_sparse = entries and all(x and x.has_sparse_reward for x in map(family_of, entries))
    return learner.presets.get(SPARSE_REWARD, {}) if is_sparse else {}


def _family_settings(learner: ChosenLearner, plan: Plan) -> dict[str, tuple[Any, Any]]:
    own = _evaluation_defaults(plan) | dict(_sparse_reward_settings(learner.cls, plan.entries))
    preset = learner.preset("quick")
    usual = SET_DEFAULTS | learner.schema(preset).defaults | preset
    return {key: (value, usual.get(key)) for key, value in own.items() if key != "eval_tasks"}


def _preset(name: str, learner: ChosenLearner, plan: Plan | None) -> dict[str, Any]:
    """What this preset sets for this learner on this sequence."""
    preset = {**PRESETS[name], **learner.preset(name)}
    entries = plan.entries if plan else []
    if name == "paper":
        return preset | published_settings(learner.plugin.name, entries)
    preset |= _sparse_reward_settings(learner.cls, entries)
    if "steps" in preset:
        preset["steps"] *= max(map(steps_factor, entries), default=1)
    return preset


def _general(given: Mapping[str, Any]) -> GeneralSettings:
    values = {
        key: respelled(given[key], field.annotation)
        for key, field in GeneralSettings.model_fields.items()
        if key in given
    }
    return checked(GeneralSettings.model_validate, values, lambda key: f"--set {key}")


def _check_warm_up(general: GeneralSettings) -> None:
    if general.n_begin_steps and general.heads != "per_task":
        raise UsageError(
            f"n_begin_steps warms up each new task's head, and with heads={general.heads} a task "
            "has none of its own. Leave it at 0."
        )
    if general.n_begin_steps > (steps := general.steps or general.online):
        raise UsageError(
            f"n_begin_steps counts within a task's {steps:,} updates, so it cannot be "
            f"{general.n_begin_steps:,}. Lower it, or raise --steps."
        )


def _check_asked(
    options: Options, general: GeneralSettings, strategy: ChosenStrategy, own: Mapping[str, Any]
) -> None:
    """Refuse a `--set` key that this run lacks. `own` has the settings of its plug-ins."""
    for key in options.set:
        if key not in SET_DEFAULTS and key not in own:
            raise unknown_name("setting", key, [*SET_DEFAULTS, *own])
    if len(strategy.parts) > 1 and general.replay_alpha is not None:
        raise UsageError(
            f"Each part of {general.replay} has its own weight, so replay_alpha would be "
            f"ambiguous. Set {' or '.join(strategy.alpha_keys.values()) or 'none'}."
        )


def _warn_of_ignored(
    asked: Mapping[str, Any],
    ignored_by: Mapping[str, str],
    general: GeneralSettings,
    replay: Plugin,
) -> None:
    for key, owner in ignored_by.items():
        if asked.get(key) is not None:
            log.warning("The %s does not use %s, which is ignored.", owner, key)
    if general.heads == "single" and replay.cls is Independent:
        log.warning(
            "independent is told its task even with heads=single: it is the single-task "
            "reference, and has a separate policy for each."
        )
