import json

import d3rlpy
import numpy as np
import pytest
import torch

import cl_orl
from cl_orl.config.options import Options
from cl_orl.config.run_config import resolve
from cl_orl.envs.families import FamilyTask
from cl_orl.envs.rollouts import episode_returns, start_streams
from cl_orl.randomness import derive_seed
from cl_orl.reporting.api import Report
from tests.helpers import eager_if_short, short_episodes, whole_episodes, write_sequence

pytestmark = [short_episodes, eager_if_short]


def test_result_json_holds_what_the_docs_promise(run):
    finished = run(replay="orl", tasks="1,0,1", steps=10, set={"eval_points": 2, "algo.alpha": "1"})
    result = json.loads((finished.folder / "result.json").read_text())
    assert result["format"] == 1
    assert result["tasks"] == ["cheetah_dir:1", "cheetah_dir:0", "cheetah_dir:1"]
    assert np.shape(result["returns"]) == np.shape(result["scores"]) == (4, 3)
    assert [point["updates"] for point in result["curves"]] == [0, 5, 10, 15, 20, 25, 30]
    assert [point["task"] for point in result["curves"]] == [None, 0, 0, 1, 1, 2, 2]
    assert [point["returns"] for point in result["curves"][::2]] == result["returns"]
    references = FamilyTask("cheetah_dir", 0).references
    low, high = references["idle"], references["expert"]
    assert low > references["random"]
    assert result["scores"][2][1] == pytest.approx(
        100 * (result["returns"][2][1] - low) / (high - low)
    )
    assert result["returns"][3][0] != result["returns"][3][2]  # A repeated task has its own head.
    config, cost = result["config"], result["cost"]
    assert (config["algo.alpha"], config["memory"], config["select"]) == (
        1,
        1000,
        "random_transition",
    )
    assert cost["updates"] == 30
    assert 0 < cost["train_seconds"] < cost["total_seconds"]
    actor, critic = 21 * 16 + 17 * 16 + 3 * 17 * 6, 27 * 16 + 17 * 16 + 3 * 17
    critic += 2 * 2 * 16  # Each LayerNorm's gain and bias.
    assert cost["parameters"] == actor + 2 * critic
    assert result["provenance"]["versions"]["torch"] == torch.__version__


@whole_episodes
def test_a_cloned_cheetah_runs_and_rehearsal_keeps_it_running(tmp_path):
    sequence = write_sequence(tmp_path / "medium.json", 0, 1, transitions=10_000)
    settings = {
        "algo.encoder_factory.hidden_units": [64, 64],
        "eval_points": 1,
        "eval_episodes": 10,
    }
    none, orl = (
        cl_orl.run(sequence, algo="bc", replay=replay, steps=4000, set=settings, progress=False)
        for replay in ("none", "orl")
    )
    assert min(orl.scores[-1]) > 40
    assert none.metrics["forgetting"] > orl.metrics["forgetting"] + 10


@pytest.mark.parametrize(
    ("replay", "heads"), [("orl", "per_task"), ("independent", "single"), ("none", "one_hot")]
)
def test_a_policy_is_the_stock_algorithm_that_was_scored(run, replay, heads):
    finished = cl_orl.load_run(run(replay=replay, set={"heads": heads}).folder)
    for task, after in [(0, 0), (0, 1), (1, -1)]:
        algo = finished.policy(task, after)
        assert type(algo) is d3rlpy.algos.TD3PlusBC
        starts = start_streams([derive_seed(0, "evaluation starts")], range(2))
        earned = episode_returns(
            FamilyTask("cheetah_dir", task).env,
            lambda now, algo=algo: algo.predict(now.observations),
            starts,
        )
        assert earned.mean() == pytest.approx(finished.returns[1:][after][task], abs=0.02)


@pytest.mark.filterwarnings(
    "ignore::DeprecationWarning", "ignore::FutureWarning", "ignore::torch.jit.TracerWarning"
)
@pytest.mark.parametrize("algo", ["td3_plus_bc", "bc"])
def test_d3rlpy_saves_loads_and_exports_a_policy(tiny, algo):
    settings = {"eval_points": 1, "eval_episodes": 1}
    policy = cl_orl.run(tiny, algo=algo, steps=5, set=settings, progress=False).policy(1)
    seen = np.random.default_rng(0).normal(size=(4, 20)).astype(np.float32)
    policy.save("policy.d3")
    np.testing.assert_allclose(
        d3rlpy.load_learnable("policy.d3").predict(seen), policy.predict(seen), atol=1e-6
    )
    policy.save_policy("policy.pt")
    exported = torch.jit.load("policy.pt")(torch.from_numpy(seen))
    np.testing.assert_allclose(exported.detach(), policy.predict(seen), atol=1e-6)


def test_settings_that_a_strategy_ignores_do_not_make_another_run(run, capsys):
    plain, other = run(out=None), run(out=None, memory=5, select="random_transition")
    assert plain.folder == other.folder
    assert (plain.config["memory"], plain.config["select"]) == (None, None)
    assert "does not use memory" in capsys.readouterr().err


@pytest.mark.parametrize(
    "change",
    [
        {"memory": 50},
        {"set": {"replay_alpha": 2}},
        {"set": {"replay_batch": 8}},
        {"set": {"heads": "one_hot"}},
        {
            "set": {
                "algo.actor_optim_factory.type": "adam_w",
                "algo.actor_optim_factory.weight_decay": 1,
            }
        },
        {"set": {"algo.critic_encoder_factory.use_layer_norm": "false"}},
        {"set": {"observation_scaling": "first_task"}},
        {"set": {"algo.cosine_decay": "false"}},
    ],
)
def test_a_setting_changes_the_weights_and_the_folder(run, change):
    plain, changed = run(replay="orl", out=None), run(replay="orl", out=None, **change)
    assert plain.policies[-1] != changed.policies[-1]
    assert plain.folder != changed.folder


def test_a_single_head_without_a_task_input_is_warned_about(run, capsys):
    run(set={"heads": "single"})
    assert "not told its task" in capsys.readouterr().err


def test_the_paper_preset_has_the_published_budget_and_yields_to_options():
    named = dict.fromkeys(Options.model_fields) | {"device": "cpu", "seed": 0, "online": 0}
    named |= {"algo": "td3_plus_bc", "replay": "orl", "preset": "paper", "set": {}}
    paper = resolve(Options(**named)).config
    assert (paper["steps"], paper["algo.batch_size"], paper["eval_episodes"]) == (
        150_000,
        1024,
        100,
    )
    own = resolve(Options(**named | {"steps": 7, "set": {"algo.batch_size": "8"}})).config
    assert (own["steps"], own["algo.batch_size"]) == (7, 8)


def test_a_result_and_its_row_say_what_a_strategy_was_allowed(run):
    single = {"heads": "single", "replay_batch": 8}
    runs = [run(replay=name, tasks=[0, 1, 0], set=single) for name in ("independent", "orl", "gem")]
    assert [each.cost["rehearsed_rows"] for each in runs] == [0, 8, 16]
    table = Report(*(each.folder for each in runs)).render(table="summary")
    rows = {line.split()[0]: line for line in table.splitlines() if line}
    names = ("independent", "orl", "gem")
    assert ["[told its task]" in rows[name] for name in names] == [True, False, False]
    assert ["§" in rows[name] for name in names] == [False, False, True]
