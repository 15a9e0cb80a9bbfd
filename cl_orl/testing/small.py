"""The settings of runs that take a moment: tiny networks and a few updates."""

from collections.abc import Mapping
from typing import Any

import cl_orl.core  # noqa: F401  (before d3rlpy, to keep it quiet)
from cl_orl.config.learners import choose_learner
from cl_orl.config.options import Options
from cl_orl.config.run_config import RunConfig, resolve
from cl_orl.errors import unknown_name
from cl_orl.settings import SET_DEFAULTS, role_of

MEMORY, STEPS = 10, 6
SMALL = {
    "hidden_units": (16, 16),
    "batch_size": 32,
    "behaviour_batch_size": 48,
    "n_action_samples": 3,
    "rollout_batch_size": 40,
    "rollout_interval": 25,
    "rollout_horizon": 2,
    "rollouts_kept": 2,
    "members": 3,
    "elites": 2,
    "max_epochs": 2,
    "carried_model_steps": 6,
    "n_timesteps": 3,
    "n_candidates": 4,
    "n_noisy_copies": 2,
    "n_selection_critics": 3,
    "average_start": 2,
    "context_size": 3,
    "max_timestep": 10,
    "horizon": 2,
    "blocks": 1,
}
"""Small values for the learners' settings, by the last word of their keys."""


def small_settings(algo: Any) -> dict[str, Any]:
    _, keys = choose_learner(algo).configure({"steps": 10**6})
    return {key: SMALL[name] for key in keys if (name := key.rpartition(".")[2]) in SMALL}


def settings_for(algo: Any, replay: Any, select: Any, given: Mapping[str, Any]) -> RunConfig:
    """The config of a tiny run. `given` has `--set` keys, and may also have `memory_total`."""
    names, given = {"algo": algo, "replay": replay, "select": select}, dict(given)
    total = given.pop("memory_total", None)
    sizes: dict[str, Any] = {"memory": MEMORY if total is None else None}
    sizes |= {"memory_total": total, "steps": STEPS, "set": small_settings(algo) | given}
    usual = {"preset": "quick", "seed": 0, "device": "cpu", "threads": 1, "out": None}
    settings = resolve(Options.check(**names, **sizes, **usual), lenient=True)
    known = SET_DEFAULTS | settings.plugin_settings
    for key in given.keys() - known.keys():
        if role_of(key).owner != "learner":  # Those may be for another learner.
            raise unknown_name("setting", key, known)
    return settings
