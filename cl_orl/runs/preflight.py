"""A few throw-away updates that show a broken plug-in before hours of training do."""

import logging
import tempfile
from difflib import get_close_matches
from pathlib import Path

import torch

from cl_orl.algos.d3rlpy_adapter.learner import D3rlpyLearner
from cl_orl.config.plugins import Plugin, broken
from cl_orl.config.run_config import RunConfig
from cl_orl.errors import DivergedError, UsageError
from cl_orl.tasks.sequence import SequenceTask
from cl_orl.training.task_loader import leave_unfitted

log = logging.getLogger(__name__)

_UPDATES = 4


def preflight(settings: RunConfig, sequence: list[SequenceTask], device: torch.device) -> None:
    """Take a fresh instance through two tasks, both on the first task's data, and a resume."""
    plugins = [plugin for plugin in settings.plugins.values() if plugin.own_classes]
    if not plugins and issubclass(settings.learner, D3rlpyLearner):
        plugins = [settings.plugins["algo"]]  # It cannot serve every strategy.
    if not plugins:
        return
    strategy = settings.strategy
    for plugin in (settings.plugins["algo"], *strategy.parts.values(), strategy.selector):
        if plugin is not None:
            _warn_of_misspelt_hooks(plugin)
    first_only = [sequence[0]] * len(sequence)
    try:
        with tempfile.TemporaryDirectory() as folder:
            checkpoint = Path(folder) / "checkpoint"
            agent = settings.start(first_only, device, fit_model=leave_unfitted)
            agent.policies()
            for index in range(min(2, len(sequence))):
                trainer = agent.trainer(index, steps=_UPDATES)
                trainer.train_block(0)
                trainer.diagnostics()
                agent.checkpointer.save(checkpoint, {}, {})
                trainer.end()
                agent.audit_memory(index)
                agent.policy_files.described(agent.policies())
            settings.start(first_only, device).checkpointer.load(checkpoint)
    except DivergedError:
        pass  # The settings may be the cause, and the run itself reports where it happens.
    except UsageError:
        raise
    except Exception as error:
        names = " or ".join(plugin.name for plugin in plugins)
        raise broken(names, error, plugins) from error


def _warn_of_misspelt_hooks(plugin: Plugin) -> None:
    own = {name for cls in plugin.own_classes for name in vars(cls)}
    inherited = {
        n for cls in plugin.cls.__mro__ if cls not in plugin.own_classes for n in vars(cls)
    }
    for name in sorted(own - inherited):
        hooks = get_close_matches(name, inherited - own, n=1, cutoff=0.85)
        if hooks and callable(getattr(plugin.cls, name, None)) and not name.startswith("_"):
            log.warning("%s.%s is not a hook. Did you mean %s?", plugin.name, name, hooks[0])
