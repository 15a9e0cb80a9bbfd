"""What a sequence adds to a preset."""

import pytest

from cl_orl.config.options import Options
from cl_orl.config.published import published_settings
from cl_orl.config.run_config import resolve
from cl_orl.data.catalogue import d4rl_files
from cl_orl.tasks.plan import make_plan
from tests.helpers import LEARNERS


def config(dataset, algo, preset="quick", **options):
    named = {"algo": algo, "replay": "none", "preset": preset, "seed": 0, "device": "cpu"}
    given = dict.fromkeys(Options.model_fields) | {"online": 0} | named | {"set": {}} | options
    return resolve(Options(**given), make_plan(dataset)).config


@pytest.mark.parametrize(
    "maze", ["ant_umaze_medium", "antmaze-umaze-v2", {"tasks": [{"data": "antmaze-umaze-v2"}]}]
)
def test_a_maze_gets_a_longer_budget_and_the_settings_for_its_reward(maze):
    usual, own = config("ant_dir_medium", "iql"), config(maze, "iql")
    assert own["steps"] == 3 * usual["steps"]
    assert config(maze, "fql")["reward_shift"] == -1
    assert config("mix_medium_v0", "fql")["reward_shift"] == 0
    assert own["algo.weight_temp"] < usual["algo.weight_temp"]


def test_what_the_user_sets_overrides_what_a_maze_adds():
    own = config("ant_umaze_medium", "iql", steps=50, set={"algo.weight_temp": 2})
    assert (own["steps"], own["algo.weight_temp"]) == (50, 2)


@pytest.mark.parametrize(
    ("dataset", "algo", "expected"),
    [
        ("hopper-medium-v2", "mopo", {"algo.lam": 5, "algo.rollout_horizon": 5}),
        ("walker2d_medium_replay_v0", "mopo", {"algo.lam": 2.5, "algo.rollout_horizon": 1}),
        ("halfcheetah-medium-expert-v2", "combo", {"algo.conservative_weight": 5}),
        ("hopper-medium-v0", "gmpo", {"algo.beta": 16, "algo.max_weight": 1000}),
        ("antmaze-large-play-v2", "diffusion_ql", {"algo.q_weight": 4.5, "reward_shift": -2}),
        ("ant_umaze_medium", "iql", {"algo.expectile": 0.9, "reward_scale": 1, "steps": 10**6}),
        ("mix_medium_v0", "mopo", {"algo.lam": 0.5}),
        ("cheetah_dir_medium", "iql", {"algo.expectile": 0.7, "algo.overshoot": 0}),
    ],
)
def test_paper_has_the_published_values_of_a_dataset(dataset, algo, expected):
    own = config(dataset, algo, "paper")
    assert {key: own[key] for key in expected} == expected


@pytest.mark.parametrize("algo", LEARNERS)
def test_every_published_value_is_a_setting_of_its_learner(algo):
    for dataset in (name for name in d4rl_files() if name.endswith("v2")):
        if published := published_settings(algo, make_plan(dataset).entries):
            assert published.items() <= config(dataset, algo, "paper").items()
    fewest = 50_000 if algo == "dt" else 150_000  # CompoFormer's transformer has the fewest.
    assert config("hopper-medium-v2", algo, "paper")["steps"] >= fewest
