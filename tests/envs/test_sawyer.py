"""Meta-World's tasks, against the package's own environments."""

import os
import pickle
import signal
from multiprocessing import current_process
from pathlib import Path

import gymnasium
import numpy as np
import pytest

from cl_orl import UsageError
from cl_orl.data import generation
from cl_orl.envs import metaworld_package
from cl_orl.envs.families import FamilyTask, family_file
from cl_orl.envs.metaworld_package import metaworld
from cl_orl.envs.processes import in_parts, on_cores
from cl_orl.envs.rollouts import episode_measures, start_streams
from cl_orl.envs.scripts import Script
from cl_orl.errors import SimulatorError
from cl_orl.tasks.plan import make_plan
from tests.helpers import needs_metaworld, posix_only


def sawyer(name, **changes):
    return FamilyTask.parse(f"metaworld:{name}", changes)


def stock(name, stream):
    """The package's environment, all to itself, and its first observation."""
    env = metaworld().env_dict.ALL_V3_ENVIRONMENTS[f"{name}-v3"]()
    env._freeze_rand_vec, env.seeded_rand_vec = False, True
    env._set_task_called, env._partially_observable = True, False
    del env.sawyer_observation_space
    env.seed(int(stream.integers(2**63)))
    return env, env.reset()[0]


@needs_metaworld
@pytest.mark.parametrize("name", ["faucet-close", "push", "bin-picking", "stick-push"])
def test_episodes_that_share_one_environment_step_as_in_their_own(name):
    env, script = sawyer(name).env, metaworld().policies.ENV_POLICY_MAP[f"{name}-v3"]()
    states = env.reset(start_streams([3], range(2)))
    own, seen = stock(name, start_streams([3], range(1))[0])
    for _ in range(env.horizon):
        np.testing.assert_array_equal(states[0].observation, seen)
        action = script.get_action(seen.copy()).clip(-1, 1)
        seen, reward, _, _, info = own.step(action)
        # This protocol gives arrays that do not own their memory.
        states = pickle.loads(pickle.dumps(states, protocol=5))
        states, rewards, ended = env.step(states, np.stack([action, -action]))
        assert ended[0] == info["success"]
        assert rewards[0] == pytest.approx(reward / 10 - 1 + 200 * ended[0], abs=1e-4)
        if ended[0]:
            return
    pytest.fail("The script did not succeed.")


@needs_metaworld
def test_the_fifty_tasks_are_the_package_s_and_its_import_leaves_gymnasium_as_it_was():
    names = [f"{row['name']}-v3" for row in family_file("metaworld", "tasks")]
    assert sorted(names) == sorted(metaworld().env_dict.ALL_V3_ENVIRONMENTS)
    assert not hasattr(gymnasium.vector, "AutoresetMode")


@needs_metaworld
def test_mixed_data_runs_from_failure_to_success_and_its_rewards_rank_success_first():
    data = generation.generate(sawyer("handle-press-side"), "mixed", 500)
    solved, returns = data.terminals[data.ends], data.returns
    assert (solved[0], solved[-1]) == (False, True)
    assert returns[solved].min() > 0 >= returns[~solved].max()
    assert not data.terminals[~data.ends].any()
    assert np.abs(data.actions).max() <= 1


@needs_metaworld
def test_more_cores_change_no_number(monkeypatch):
    task = sawyer("window-close", horizon=12)

    def measured(cores):
        monkeypatch.setattr(generation, "usable_cores", lambda: cores)
        policy, starts = Script(task.name)(np.random.default_rng(0)), start_streams([0], range(3))
        returns = episode_measures(on_cores(task.env, cores), policy, starts)["return"]
        return returns.tolist(), generation.generate(task, "expert", 60).fingerprint()

    assert measured(2) == measured(1)


def test_an_error_in_a_helper_is_raised_and_the_helper_serves_on():
    with pytest.raises(TypeError, match="unsupported operand"):
        in_parts(sum, 2, ["a", 1])
    assert in_parts(sum, 2, [1, 2, 3, 4]) == [3, 7]


def test_a_process_that_may_have_no_children_does_all_the_work(monkeypatch):
    monkeypatch.setattr(current_process(), "daemon", True)
    assert in_parts(sum, 2, [1, 2, 3, 4]) == [10]


@posix_only
def test_a_helper_outlasts_a_request_to_stop_and_is_replaced_if_it_is_killed():
    def processes():
        return in_parts(_process, 2, [0, 0])

    helper, own = processes()
    assert helper != own == os.getpid()
    for number in (signal.SIGINT, signal.SIGTERM):
        os.kill(helper, number)
        assert processes() == [helper, own]
    os.kill(helper, signal.SIGKILL)
    with pytest.raises(SimulatorError, match="was killed"):
        processes()
    assert processes()[0] not in (helper, own)


class _Process:
    """Gives the id of the process that calls it. A helper cannot import a test's own functions."""

    def __call__(self, part):
        return os.getpid()

    def __reduce__(self):
        return eval, ("lambda part: __import__('os').getpid()",)


_process = _Process()


@pytest.mark.parametrize("name", ["push-wall", "Push_Wall", "push-wall-v2", "push-wall-v3", "1"])
def test_a_task_goes_by_its_name_as_papers_write_it(name):
    assert str(sawyer(name)) == "metaworld:push-wall"


def test_a_misspelt_task_gets_the_nearest_name():
    with pytest.raises(UsageError, match="hammer"):
        sawyer("hamer")


def test_the_sequences_are_continual_world_s():
    ten = "hammer push-wall faucet-close push-back stick-pull handle-press-side push shelf-place"
    ten = [f"metaworld:{name}" for name in (*ten.split(), "window-close", "peg-unplug-side")]

    def names(*asked):
        return [entry.task for entry in make_plan(*asked).entries]

    assert (names("cw10_mixed"), names("cw20_expert")) == (ten, 2 * ten)
    assert names("cw10_expert", [6, 0]) == ["metaworld:push", "metaworld:hammer"]
    assert len(set(names("mw50_medium"))) == 50


def test_without_the_package_one_message_gives_the_command(cli, monkeypatch):
    monkeypatch.setattr(metaworld_package, "is_installed", lambda: False)
    metaworld.cache_clear()
    shown = cli("run", "--dataset", "cw10_expert")
    assert shown.status == 2
    assert shown.err.count("pip install --no-deps metaworld==3.0.0") == 1
    assert not Path("results").exists()
