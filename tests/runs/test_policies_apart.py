"""Policies that are more than a learner's attributes: they are scored, saved and exported whole."""

import copy

import d3rlpy
import numpy as np
import pytest
import torch
from torch import nn

import cl_orl
from cl_orl import Group, Policy, Strategy, UsageError
from cl_orl.algos.bc import BC
from cl_orl.algos.td3_plus_bc import TD3PlusBC
from cl_orl.envs.families import FamilyTask
from cl_orl.evaluation.evaluator import Evaluator
from cl_orl.nets.layout import Layout
from cl_orl.testing import check_strategy
from tests.helpers import LEARNERS, ROOT, eager_if_short, short_episodes

pytestmark = [short_episodes, eager_if_short]

LORA = f"{ROOT}/examples/lora.py:LoRA"
STATES = torch.linspace(-1, 1, 6 * 20).reshape(6, 20)


class Listed(BC):
    """Behaviour cloning, with its network in a list."""

    @property
    def actor(self):
        return self.nets[0]

    @actor.setter
    def actor(self, network):
        self.nets = [network]


class Added(Policy):
    def __init__(self, learner, task, adapter):
        self.learner, self.task, self.adapter = learner, task, adapter

    def act(self, observations, rewards, state, stream):
        return self.learner.act(observations, self.task) + self.adapter(observations), state


class Residual(Strategy):
    """Freezes the actor, and trains a module whose output is added to the actor's."""

    capturable = True
    adapter = None

    def begin_task(self, task, learner):
        self.adapter = self.adapter or nn.Linear(
            learner.layout.observation_size, learner.layout.action_size
        )

    def groups(self, learner):
        def loss(rows):
            actions = learner.act(rows.observations, rows.task) + self.adapter(rows.observations)
            errors = (actions - rows.actions).square().mean(1)
            return errors, {"residual_error": errors}

        return [Group("residual", self.adapter, loss, learning_rate=0.01)]

    def change_weights(self, update, group, before):
        if group.name == "actor":
            group.network.weights.copy_(before)

    def policy(self, index, learner):
        return Added(learner, index, self.adapter) if self.adapter else learner


class Summing(Policy):
    """Pushes harder the more it has earned."""

    def start(self, episodes):
        return {"earned": torch.zeros(episodes)}

    def act(self, observations, rewards, state, stream):
        earned = state["earned"] + rewards
        return (observations[:, :6] + earned[:, None]).tanh(), {"earned": earned}


class Remembers(Strategy):
    def policy(self, index, learner):
        return Summing()


def exported(run, task, path):
    run.export(path, task)
    return torch.export.load(path)


def test_networks_in_a_list_are_scored_and_saved_as_trained(run):
    plain, listed = (
        run(algo="bc"),
        run(algo=Listed, set={"algo.encoder_factory.hidden_units": "16,16"}),
    )
    assert listed.returns[-1] != listed.returns[0]
    assert [row.mean_return for row in listed.evaluate().tasks] == listed.returns[-1]
    same = run(algo="bc", set={key: listed.config[key] for key in plain.config if "algo." in key})
    assert listed.returns == same.returns


class Averaged(TD3PlusBC):
    """Acts with its target actor when it is scored."""

    def act(self, observations, task, stream=None):
        if stream is None:
            return super().act(observations, task)
        (link,) = (link for link in self.target_links() if link.source is self.actor)
        return link.target(observations, task).squeeze(0).tanh()


class Scaled(BC):
    """Has a tensor beside its network, which `build` makes again."""

    def build(self):
        super().build()
        self.scale = torch.ones(1)

    def act(self, observations, task, stream=None):
        return self.scale * super().act(observations, task)


class Shrinks(Strategy):
    def end_task(self, task, learner):
        learner.scale *= 0.5


@pytest.mark.parametrize(("algo", "replay"), [(Averaged, "none"), (Scaled, Shrinks)])
def test_all_that_a_user_s_learner_acts_with_is_saved(run, algo, replay):
    done = run(algo=algo, replay=replay)
    assert [row.mean_return for row in done.evaluate().tasks] == done.returns[-1]


class Annotates(Strategy):
    def end_task(self, task, learner):
        learner.tasks_seen = task.index + 1


@pytest.mark.parametrize("replay", ["none", Annotates])
def test_attributes_that_change_no_action_do_not_keep_a_learner_from_d3rlpy(run, tmp_path, replay):
    done = run(algo=Scaled, replay=replay)
    done.export(tmp_path / "policy.d3", 0)
    actions = d3rlpy.load_learnable(tmp_path / "policy.d3").predict(STATES.numpy())
    program = exported(done, 0, tmp_path / "policy.pt2").module()
    np.testing.assert_allclose(actions, program(STATES), atol=1e-5)


def test_a_module_added_to_a_frozen_actor_is_scored_counted_and_exported(run, tmp_path):
    done = run(algo="bc", replay=Residual)
    assert len({row[0] for row in done.returns}) == 3
    assert [row.mean_return for row in done.evaluate().tasks] == done.returns[-1]
    assert done.cost["memory_bytes"] >= 4 * (20 * 6 + 6)
    program = exported(done, 0, tmp_path / "policy.pt2").module()
    np.testing.assert_allclose(program(STATES), done.policy(0).predict(STATES.numpy()), atol=1e-6)
    bare = done.policy(0, after=None).predict(STATES.numpy())
    assert np.abs(program(STATES).numpy() - bare).max() > 0.05
    errors = np.loadtxt(done.folder / "training_logs/csv/residual_error.csv", delimiter=",")
    assert (errors[:, 2] > 0).all()
    with pytest.raises(UsageError, match=r"\.pt2"):
        done.export(tmp_path / "policy.d3", 0)
    with pytest.raises(UsageError, match=r"\.pt2"):
        done.policy(0).save(tmp_path / "policy.d3")


class Shifted:
    """Stands in for a learner's actor, and adds a bias to its outputs."""

    def __init__(self, actor, bias):
        self.actor, self.bias = actor, bias

    def __call__(self, observations, task):
        return self.actor(observations, task) + self.bias


class SwapsTheActor(Strategy):
    """Leaves every network as it was, and acts with `actor + bias`."""

    def __init__(self):
        self.bias = torch.zeros(6)

    def change_weights(self, update, group, before):
        group.network.weights.copy_(before)

    def end_task(self, task, learner):
        self.bias += 0.5

    def policy(self, index, learner):
        twin = copy.copy(learner)
        twin.actor = Shifted(learner.actor, self.bias)
        return twin


def test_a_learner_whose_actor_is_wrapped_is_not_taken_for_the_bare_one(run, tmp_path):
    done = run(algo="bc", replay=SwapsTheActor)
    assert len({row[0] for row in done.returns}) == 3
    assert [row.mean_return for row in done.evaluate().tasks] == done.returns[-1]
    bare = torch.as_tensor(run(algo="bc").policy(0, after=None).predict(STATES.numpy()))
    actions = exported(done, 0, tmp_path / "policy.pt2").module()(STATES)
    torch.testing.assert_close(actions, (bare.atanh() + 1).tanh(), atol=1e-3, rtol=0)


def test_a_policy_with_history_gets_its_state_and_the_last_rewards(run, tmp_path):
    done = run(algo="bc", replay=Remembers)
    program = exported(done, 0, tmp_path / "policy.pt2")
    assert not program.example_inputs[0][2]["earned"].any()
    step, zeros = program.module(), torch.zeros(6)
    first, _ = step(STATES, zeros, {"earned": zeros})
    later, state = step(STATES, zeros + 0.25, {"earned": zeros + 0.5})
    assert state["earned"].tolist() == [0.75] * 6
    torch.testing.assert_close(later, (first.atanh() + 0.75).tanh(), atol=1e-3, rtol=0)
    for refused in (lambda: done.policy(0), lambda: done.estimate(0)):
        with pytest.raises(UsageError, match="needs its episode's past"):
            refused()


class Tallying(Policy):
    """Notes each episode's sum of rewards, which its state carries."""

    seen = []

    def start(self, episodes):
        return {"episode": torch.arange(episodes), "earned": torch.zeros(episodes)}

    def act(self, observations, rewards, state, stream):
        state = state | {"earned": state["earned"] + rewards}
        Tallying.seen += zip(state["episode"].tolist(), state["earned"].tolist(), strict=True)
        return 0.1 * state["episode"][:, None].expand(-1, 3), state


def test_each_episode_keeps_its_own_state_as_others_end():
    evaluator = Evaluator([FamilyTask.parse("hopper:0").env], Layout(11, 3, 1), [None], 0, 1)
    Tallying.seen = []
    found = evaluator.measures({0: Tallying()}, 5)[0]
    assert len(set(found["length"])) > 2
    for episode in range(5):
        sums = [earned for own, earned in Tallying.seen if own == episode]
        assert (len(sums), sums[0]) == (found["length"][episode], 0)
        assert sums[-1] == pytest.approx(found["return"][episode], abs=3)  # All but the last step.


def test_lora_learns_a_new_task_and_leaves_the_old_one_exactly(run, cli, tmp_path):
    done = run(algo="bc", replay=LORA, steps=100)
    assert done.returns[2][0] == done.returns[1][0]
    assert done.returns[2][1] != done.returns[1][1]
    assert done.cost["memory_bytes"] >= 4 * 8 * ((20 + 16) + (16 + 16) + (16 + 6))
    with pytest.raises(UsageError, match="needs your class LowRank"):
        cl_orl.load_run(done.folder).policy(1)
    again = cl_orl.load_run(done.folder, replay=LORA)
    assert [row.mean_return for row in again.evaluate().tasks] == done.returns[-1]
    cli("export", done.folder, "--task=1", "--to=lora.pt2", f"--replay={LORA}")
    program = torch.export.load(tmp_path / "lora.pt2").module()
    np.testing.assert_allclose(program(STATES), again.policy(1).predict(STATES.numpy()), atol=1e-6)
    assert np.isfinite(again.estimate(1, steps=200, gamma=0.5).tasks[0].estimated_value)


def test_the_adapters_of_lora_do_the_learning(run):
    """The same run with the adapters left out trains only the new head."""

    def last_error(replay):
        done = run(algo="bc", replay=replay, steps=300)
        log = done.folder / "training_logs/csv/cloning_error.csv"
        return np.loadtxt(log, delimiter=",")[-1, 2]

    assert last_error(LORA) < 0.9 * last_error(OnlyHeads)


class OnlyHeads(Strategy):
    def change_weights(self, update, group, before):
        if update.task.index > 0:
            weights = group.network.weights
            torch.where(group.network.shared, before, weights, out=weights)


def test_added_parameters_resume_exactly_and_can_be_captured(pytestconfig):
    of_each_kind = ["td3_plus_bc", "combo", "diffusion_dice", "dt", "diffuser"]
    algos = LEARNERS if pytestconfig.getoption("exhaustive") else of_each_kind
    refusals = check_strategy(LORA, algos=[*algos, "d3rlpy:TD3PlusBC"])
    assert list(refusals) == ["d3rlpy:TD3PlusBC"]  # Its layers are d3rlpy's own.
    assert check_strategy(Residual, algos=["bc"]) == {}


class Logging(Strategy):
    capturable = True

    def change_gradient(self, update, group, gradient):
        update.log("gradient_norm", gradient.norm())
        update.log("task_number", update.task.index)


def test_a_strategy_s_diagnostics_reach_the_logs_and_change_no_number(run):
    plain, logging = run(steps=200), run(replay=Logging, steps=200)
    assert logging.policies == plain.policies
    rows = np.loadtxt(logging.folder / "training_logs/csv/task_number.csv", delimiter=",")
    assert rows.tolist() == [[0, 100, 0], [0, 200, 0], [1, 300, 1], [1, 400, 1]]
