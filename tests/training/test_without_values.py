"""What a GPU would capture stays on its device.

The meta device holds no values, so reading one raises, and the recorder names any tensor that is
made elsewhere. It is not the CPU, so this also takes the branches that are meant for a GPU.
"""

from collections import defaultdict
from dataclasses import replace

import pytest
import torch
from torch.utils._pytree import tree_map_only

from cl_orl import Ensemble
from cl_orl.config.plugins import find_plugin
from cl_orl.config.registry import STRATEGIES
from cl_orl.envs.families import FamilyTask
from cl_orl.nets.layout import Layout
from cl_orl.strategies.base.memory import Memory
from cl_orl.training.capture.kernels import Kernels
from cl_orl.training.capture.recording import record
from cl_orl.training.dynamics.fitting import Fit
from cl_orl.training.task_trainer import TaskTrainer
from tests.helpers import (
    ACTIONS,
    GENERATIVE,
    LEARNERS,
    OBSERVATIONS,
    SMALL_FIELDS,
    make_learner,
    make_rows,
    make_task,
    make_world,
    with_extras,
)

META = torch.device("meta")


def checked(step):
    """Run the step, and then the kernels that a graph would be made of."""
    result, recording = record(step, META)
    assert not recording.obstacle
    assert recording.calls
    Kernels(recording, defaultdict(list))()
    return result


def third_task(learner, replay):
    """The work between tasks may read values, so that which does is left out."""
    strategy, earlier = find_plugin(STRATEGIES, replay).cls(), Memory()
    vars(strategy).update(samples=1, most_rows=4, width=8)
    for index in range(3):
        task = with_extras(make_task(index, 20, 4, device="meta", earlier=earlier), learner)
        trainer = TaskTrainer(learner, strategy, task, make_world(task.data))
        if index == 2:
            return trainer
        earlier.add(task.data)
        if hasattr(strategy, "label") and replay != "distill":
            strategy.memory.add(strategy.label(make_rows(20, index, device="meta"), learner))
        else:
            trainer.end()
    raise AssertionError


@pytest.mark.parametrize(
    ("algo", "replay", "layout"),
    [
        *(("td3_plus_bc", replay, {}) for replay in STRATEGIES.built_in),
        *((algo, replay, {}) for algo in LEARNERS for replay in ("orl", "oer", "distill")),
        *((algo, "bc", {"heads": "one_hot"}) for algo in LEARNERS),
        ("iql", "joint", {"heads": "single"}),
        ("combo", "orl", {"layout": {"sizes": [(5, 2), (4, 1), (5, 2), (3, 2)]}}),
    ],
)
def test_updates_and_rollouts(algo, replay, layout):
    trainer = third_task(make_learner(algo, tasks=4, device="meta", **layout), replay)
    kinds = []
    trainer.repeater.run = trainer.rollouts.run = lambda kind, step: (
        kinds.append(kind) or checked(step)
    )

    def state():
        weights = (network.weights for network in trainer.learner.networks.values())
        return [*trainer.state().values(), *weights]

    before = state()
    for first in {0, *(span.start for span in trainer.learner.phases(20).values() if span)}:
        assert trainer.train_together(range(first, first + trainer.period)).is_meta
    assert all(a is b for a, b in zip(before, state(), strict=True))
    assert ("rollout" in kinds) == (algo in ("mopo", "combo"))


@pytest.mark.parametrize("task", ["hopper:0", "walker2d:0", "ant_dir:0"])
def test_the_rules_that_end_a_rollout(task):
    env = FamilyTask.parse(task).env
    states = torch.empty(3, env.observation_size, device=META)
    assert checked(lambda: env.termination(states)).shape == (3,)


@pytest.mark.parametrize("algo", GENERATIVE)
def test_denoising_an_action(algo):
    learner, states = make_learner(algo, device="meta"), torch.empty(3, OBSERVATIONS, device=META)
    assert checked(lambda: learner.act(states, 1, torch.Generator())).shape == (3, ACTIONS)


def test_fitting_a_dynamics_model():
    layout = Layout(OBSERVATIONS, ACTIONS, 1, "single")
    fit = Fit(Ensemble(SMALL_FIELDS["dynamics"], layout), make_rows(100))
    fit.model = Ensemble(SMALL_FIELDS["dynamics"], replace(layout, device=META))
    fit._optimiser = type(fit._optimiser)(fit.model.network.group(), one_task_only=True)
    moved = tree_map_only(torch.Tensor, lambda x: x.to(META), (fit._rows, fit._examples))
    fit._rows, fit._examples = moved
    assert checked(fit._update).is_meta
