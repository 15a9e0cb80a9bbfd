"""Every setting of a run, resolved from its options, its preset and its plug-ins."""

import json
import logging
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

import torch
from d3rlpy.base import LearnableConfig

from cl_orl.config.learners import choose_learner
from cl_orl.config.options import DEFAULT_MEMORY, PRESETS, Extras, Options, flag
from cl_orl.config.plugins import Plugin
from cl_orl.config.strategies import ChosenStrategy, choose_strategy
from cl_orl.core.learner import Learner
from cl_orl.errors import UsageError, unknown_name
from cl_orl.nets.layout import Layout
from cl_orl.randomness import seeded
from cl_orl.strategies.base.capabilities import is_capturable
from cl_orl.strategies.independent import Independent
from cl_orl.tasks.sequence import SequenceTask
from cl_orl.training.agent import Agent
from cl_orl.training.devices import choose_precision
from cl_orl.training.dynamics.cache import fit_or_load
from cl_orl.training.inputs import RewardScaling
from cl_orl.training.task_loader import Budget, FitModel, TaskLoader
from cl_orl.validation import checked

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class RunConfig:
    plugins: dict[str, Plugin]
    """By option: `algo`, `replay` and, if there is a selector, `select`."""
    learner: type[Learner[Any]]
    learner_config: LearnableConfig
    strategy: ChosenStrategy
    budget: Budget
    extras: Extras
    config: dict[str, Any]
    """All of it as results show it, by `--set` key. What the strategy ignores is None."""

    @property
    def by_key(self) -> dict[str, Any]:
        """The value of each key that `--set` takes."""
        settings = self.extras.model_dump() | self.config
        return {key: value for key, value in settings.items() if key not in Options.model_fields}

    @property
    def can_share_a_process(self) -> bool:
        """Runs that are bound by Python would gain nothing, and W&B has one run to a process."""
        classes = (self.learner, *(part.cls for part in self.strategy.parts.values()))
        is_captured = self.extras.capture and all(map(is_capturable, classes))
        return is_captured and "wandb" not in self.extras.logs

    def start(
        self,
        sequence: list[SequenceTask],
        device: torch.device,
        *,
        fit_model: FitModel = fit_or_load,
        precision: torch.dtype | None = None,
    ) -> Agent:
        """A new learner and strategy. `precision` overrides the one that the settings choose."""
        seed, sizes = self.config["seed"], tuple(task.sizes for task in sequence)
        observations, actions = map(max, zip(*sizes, strict=True))
        extras, config = self.extras, self.config
        layout = Layout(
            *(observations, actions, len(sequence), extras.heads, device, seed, sizes),
            replay_critic=config["replay_critic"] is not False,
            replay_model=config["replay_model"] is True,
        )
        learner = self.learner(self.learner_config, layout)
        with seeded(device, seed, "strategy"):
            strategy = self.strategy.make(config, learner)
        rewards = RewardScaling(extras.reward_scale, extras.reward_shift)
        sees_all = any(part.cls.sees_earlier_tasks for part in self.strategy.parts.values())
        tasks = TaskLoader(
            sequence, learner, self.budget, rewards, fit_model, keeps_earlier=sees_all
        )
        return Agent(learner, strategy, tasks, precision or self.precision(device))

    def precision(self, device: torch.device) -> torch.dtype:
        # A subclass is another algorithm, of which nothing has been shown.
        proven = self.budget.steps <= vars(self.learner).get("bfloat16_steps", 0)
        return choose_precision(self.config["precision"] or "float32", device, proven=proven)


def resolve(options: Options, *, lenient: bool = False) -> RunConfig:
    """If `lenient`, settings that this learner or strategy lacks are passed over in silence."""
    chosen, strategy = choose_learner(options.algo), choose_strategy(options.replay, options.select)
    learner, plugins = chosen.cls, {"algo": chosen.plugin, "replay": strategy.plugin}
    if strategy.selector is not None:
        plugins["select"] = strategy.selector

    given = {**PRESETS[options.preset], **chosen.preset(options.preset), **options.set}
    own = {key: value for key, value in given.items() if key in Extras.model_fields}
    extras = checked(Extras.model_validate, own, lambda key: f"--set {key}")
    steps = options.steps or chosen.preset(options.preset)["steps"]
    config, learner_settings = chosen.configure(given | {"steps": steps})
    settings = extras.model_dump() | learner_settings
    settings |= strategy.settings(
        given | {"replay_alpha": extras.replay_alpha}, options.preset, learner
    )
    check_keys(options.set)
    for key in options.set:
        if key not in settings and not lenient:
            raise unknown_name("setting", key, settings)

    _check_warm_up(extras, steps)
    total = None if "memory" in strategy.unused else options.memory_total
    memory = total or options.memory or DEFAULT_MEMORY
    budget = Budget(steps, memory, extras.replay_batch, extras.n_begin_steps, total)
    shown = {
        "algo": plugins["algo"].name,
        "replay": plugins["replay"].name,
        "select": strategy.selector_name,
        "memory": None if budget.memory_total else budget.memory,
        "memory_total": budget.memory_total,
        "steps": budget.steps,
        "preset": options.preset,
        "seed": options.seed,
        **settings,
    }
    del shown["capture"], shown["checkpoint_seconds"], shown["logs"]
    asked = dict(options) | dict(options.set)
    if len(strategy.parts) > 1 and extras.replay_alpha is not None and not lenient:
        keys = [key for key in shown if key.startswith("replay.") and key.endswith(".alpha")]
        raise UsageError(
            f"Each part of {shown['replay']} has its own weight, so replay_alpha would be "
            f"ambiguous. Set {' or '.join(keys) or 'none'}."
        )
    ignored_by = dict.fromkeys(sorted(strategy.unused), f"strategy {shown['replay']}")
    ignored_by |= dict.fromkeys(learner.unused, f"learner {shown['algo']}")
    for key, owner in ignored_by.items():
        shown[key] = None
        if asked.get(key) is not None and not lenient:
            log.warning("The %s does not use %s, which is ignored.", owner, key)
    if shown["replay_critic"] is False and strategy.needs_critics:
        shown["replay_critic"] = True
        log.warning(
            "replay_critic stays on: %s trains the actor on old rows, which needs their critics.",
            shown["replay"],
        )
    if extras.heads == "single" and plugins["replay"].cls is Independent and not lenient:
        log.warning(
            "independent is told its task even with heads=single: it is the single-task "
            "reference, and has a separate policy for each."
        )
    return RunConfig(
        plugins, learner, config, strategy, budget, extras, json.loads(json.dumps(shown))
    )


def check_keys(keys: Iterable[str]) -> None:
    for key in keys:
        if key in (*Options.model_fields, "dataset", "tasks", "source"):
            raise UsageError(f"{key} is an option of its own: use {flag(key)}, not --set.")


def _check_warm_up(extras: Extras, steps: int) -> None:
    if extras.n_begin_steps and extras.heads != "per_task":
        raise UsageError(
            f"n_begin_steps warms up each new task's head, and with heads={extras.heads} a task "
            "has none of its own. Leave it at 0."
        )
    if extras.n_begin_steps > steps:
        raise UsageError(
            f"n_begin_steps counts within a task's {steps:,} updates, so it cannot be "
            f"{extras.n_begin_steps:,}. Lower it, or raise --steps."
        )
