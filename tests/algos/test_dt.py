"""The Decision Transformer, against d3rlpy's and by what it learns."""

from dataclasses import replace

import d3rlpy
import numpy as np
import pytest
import torch
from d3rlpy.dataset import BasicTrajectorySlicer, Episode, TrajectoryMiniBatch
from d3rlpy.models import VectorEncoderFactory
from d3rlpy.optimizers import AdamWFactory

from cl_orl import Batch, Strategy, UsageError
from cl_orl.algos.dt import DT
from cl_orl.core.policy import LearnerPolicy
from cl_orl.training.devices import cpu_threads
from cl_orl.training.task_trainer import TaskTrainer
from tests.helpers import (
    OBSERVATIONS,
    eager_if_short,
    learn,
    make_learner,
    make_task,
    make_world,
    short_episodes,
    with_extras,
)

pytestmark = short_episodes

NO_DROPOUT = {f"{place}_dropout": 0.0 for place in ("attn", "resid", "embed")}
SIZES = {"num_layers": 2, "num_heads": 2, "context_size": 4, "max_timestep": 50} | NO_DROPOUT


def task_for(learner, index=0, steps=20):
    task = make_task(index, steps)
    data = replace(task.data, terminals=0 * task.data.terminals)
    return with_extras(replace(task, data=data), learner)


@pytest.mark.parametrize(
    ("algo", "settings"),
    [
        ("dt", {}),
        ("dt", {"activation_type": "gelu", "optim_factory": AdamWFactory(0.25, weight_decay=0.1)}),
        ("d3rlpy:DecisionTransformer", {}),
    ],
)
def test_it_makes_d3rlpy_s_updates(algo, settings):
    learner = make_learner(algo, 1, "single", learning_rate=1e-3, **SIZES, **settings)
    task = task_for(learner)
    updater = TaskTrainer(learner, Strategy(), task, make_world(task.data)).updater
    stock, data = learner.to_d3rlpy(0), task.data
    first = {k: x.clone() for k, x in stock.impl.modules.transformer.state_dict().items()}
    columns = (x.split(50) for x in (data.observations, data.actions, data.rewards[:, None]))
    episodes = [Episode(*(x.numpy() for x in own), False) for own in zip(*columns, strict=True)]
    for step in range(20):
        rows = [0, 51, *np.random.default_rng(step).integers(500, size=30).tolist()]
        with cpu_threads(1):
            updater.update(step, data[rows])
        slices = [BasicTrajectorySlicer()(episodes[row // 50], row % 50, 4) for row in rows]
        stock.update(TrajectoryMiniBatch.from_partial_trajectories(slices))
    ours = learner.to_d3rlpy(0).impl.modules.transformer.state_dict()
    for name, theirs in stock.impl.modules.transformer.named_parameters():
        assert name.endswith("_k.bias") or (theirs - first[name]).abs().max() > 1e-3, name
        if not name.endswith("_k.bias"):  # It changes no output, so its gradient is rounding.
            torch.testing.assert_close(ours[name], theirs, atol=1e-4, rtol=0, msg=name)


@pytest.mark.parametrize("heads", ["per_task", "one_hot"])
@pytest.mark.parametrize(
    "sizes", [{}, {"num_layers": 1, "timestep_stride": 3}, {"context_size": 1, "max_timestep": 4}]
)
def test_with_and_without_its_cache_it_acts_as_d3rlpy_s_wrapper(heads, sizes):
    learner = make_learner("dt", heads=heads, **SIZES | sizes)
    learner.actor.weights.normal_(0, 0.3)  # So that attention is far from uniform.
    learner.fit_constants(task_for(learner, 1).data)
    wrapper = learner.to_d3rlpy(1).as_stateful_wrapper(learner.target_return(1))
    states = [learner.start(2), learner.rollout_start(2)]
    for step in range(9):
        seen, rewards = torch.randn(2, OBSERVATIONS), torch.randn(2) * min(step, 1)
        expected = wrapper.predict(seen[1].numpy(), float(rewards[1]))
        for place, state in enumerate(states):
            actions, states[place] = learner.step(seen, rewards, state, 1, None)
            np.testing.assert_allclose(actions[1], expected, atol=2e-5)


def test_dropout_is_d3rlpy_s_on_average():
    rates = {"attn_dropout": 0.3, "resid_dropout": 0.2, "embed_dropout": 0.1}
    learner = make_learner("dt", 1, **SIZES | rates)
    learner.actor.weights.normal_(0, 0.3, generator=torch.Generator().manual_seed(0))
    rows = task_for(learner).data[[7] * 4000]
    context, stock = learner.context(rows), learner.to_d3rlpy(0).impl.modules.transformer
    ours = learner.actor(context, 0, last_only=False, dropout=rows.uniform).tanh()
    returns, padding = context.returns_to_go.unsqueeze(2), 0.0 * context.timesteps
    theirs = stock(context.observations, context.actions, returns, context.timesteps, padding)
    torch.testing.assert_close(ours.mean(0), theirs.mean(0), atol=0.02, rtol=0)
    torch.testing.assert_close(ours.std(0), theirs.std(0), atol=0.005, rtol=0.15)


def test_a_higher_target_gives_a_higher_return():
    """An action's first entry is its reward. Half of the episodes are random, and half earn 0.8."""
    learner = make_learner("dt", 1, learning_rate=3e-3, **SIZES | {"num_layers": 1})
    task, stream = make_task(0, steps=300, rows=1000), torch.Generator().manual_seed(0)
    episodes = torch.arange(1000) // 5
    actions = torch.where(
        episodes[:, None] % 2 == 0, 0.8, 2 * torch.rand(1000, 2, generator=stream) - 1
    )
    states = task.data.observations
    data = Batch(states, actions, actions[:, 0], states, torch.zeros(1000), 0)
    learn(learner, Strategy(), replace(task, data=data, episodes=episodes))
    assert learner.target_return(0) == pytest.approx(4.0)

    def earned(target):
        wrapper, rewards = learner.to_d3rlpy(0).as_stateful_wrapper(target), [0.0]
        for state in states[:5]:
            rewards.append(float(wrapper.predict(state.numpy(), rewards[-1])[0]))
        return sum(rewards)

    assert [earned(target) for target in (-1, 1, 4)] == pytest.approx([-1, 1, 4], abs=0.6)


def test_with_a_single_head_it_acts_alike_on_tasks_with_other_returns():
    learner = make_learner("dt", heads="single", **SIZES)
    for index in range(2):
        data = task_for(learner, index).data
        returns = {"return_to_go": data.extras["return_to_go"] * 10**index}
        learner.fit_constants(replace(data, extras=data.extras | returns))
    assert learner.target_return(1) > 3 * learner.target_return(0)
    rows = data[:9]
    assert torch.equal(learner.context(learner.as_task(rows, 0))[0], learner.context(rows)[0])
    inputs = torch.randn(3, OBSERVATIONS), torch.randn(3), learner.start(3), None
    assert torch.equal(*(LearnerPolicy(learner, task).act(*inputs)[0] for task in range(2)))


@eager_if_short
@pytest.mark.parametrize("algo", ["dt", "d3rlpy:TACR"])
def test_a_run_s_policy_is_d3rlpy_s_algorithm_and_a_program_with_a_history(run, algo):
    done = run(algo=algo, replay="orl", steps=6, set={"algo.context_size": 2, "eval_episodes": 1})
    done.export("policy.d3", 1)
    done.export("policy.pt2", 1)
    stock = d3rlpy.load_learnable("policy.d3")
    assert type(stock) is type(done.policy(1))
    assert type(stock).__name__ == {"dt": "DecisionTransformer"}.get(algo, algo[7:])
    wrapper = stock.as_stateful_wrapper(done.target_return(1))
    program = torch.export.load("policy.pt2")
    state = {name: x[:3] for name, x in program.example_inputs[0][2].items()}
    assert list(state) == ["returns_to_go", "observations", "actions", "timesteps"]
    act = program.module()
    for step in range(4):
        seen = torch.randn(3, 20)
        actions, state = act(seen, torch.full([3], 5.0 * step), state)
        np.testing.assert_allclose(
            actions[0], wrapper.predict(seen[0].numpy(), 5.0 * step), atol=1e-4
        )
    assert done.evaluate(1).tasks[0].mean_return == done.returns[-1][1]


def test_a_captured_and_cached_evaluation_gives_the_returns_of_a_plain_one(run):
    class Plain(DT): ...

    ours, plain = (run(algo=algo, steps=1, set={"algo.context_size": 2}) for algo in ("dt", Plain))
    np.testing.assert_allclose(ours.returns[0], plain.returns[0], rtol=0.05)


def test_heads_that_do_not_divide_the_width_are_refused():
    with pytest.raises(UsageError, match="does not divide"):
        make_learner("dt", num_heads=3, encoder=VectorEncoderFactory([32]))
