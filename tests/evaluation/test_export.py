"""Policies as files that open without cl-orl."""

import shutil
from pathlib import Path

import numpy as np
import pytest
import torch

import cl_orl
from cl_orl import UsageError
from cl_orl.algos.bc import BC
from tests.forked import python_output
from tests.helpers import GENERATIVE, LEARNERS, ROOT, eager_if_short, make_columns

pytestmark = eager_if_short

STORED = ROOT / "tests/stored/format1/finished"
WITHOUT_CL_ORL = """
import sys
from pathlib import Path

assert "cl_orl" not in sys.modules
sys.modules["cl_orl"] = None  # Importing it now fails.
import d3rlpy, numpy as np, torch

for file in sys.argv[1:]:
    if file.endswith(".d3"):
        act = d3rlpy.load_learnable(file).predict
    else:
        program = torch.export.load(file).module()
        act = lambda rows: program(torch.from_numpy(rows)).numpy()
    actions = {}
    for name, rows in np.load(Path(file).with_suffix(".npz")).items():
        torch.manual_seed(0)
        actions[name] = act(rows)
    np.savez(file + ".npz", **actions)
"""


class Halved(BC):
    def act(self, observations, task, stream=None):
        return super().act(observations, task) / 2


class Branching(BC):
    def act(self, observations, task, stream=None):
        return super().act(observations if observations.sum() > 0 else -observations, task)


def sequence(*sizes):
    """Observations far from normalised, and actions that need bounds of about 3."""
    datasets = [make_columns(40, *size, timeouts=[19], successors=True) for size in sizes]
    return {"tasks": [{"data": data | {"actions": 3 * data["actions"]}} for data in datasets]}


ALIKE, MIXED = sequence((3, 2), (3, 2)), sequence((5, 3), (3, 2))
ACT_LIKE_ANOTHER = ["combo", "mopo", "diffusion_bc", "d3rlpy:CRR"]
"""Tracing a program takes seconds, so theirs are made only with --exhaustive."""


def test_the_files_act_as_the_run_does_in_a_process_without_cl_orl(run, pytestconfig):
    both, only_program = (".d3", ".pt2"), (".pt2",)
    sampling, learners = [*GENERATIVE, "diffuser"], [x for x in LEARNERS if x != "dt"]
    cases = [(algo, ALIKE, only_program if algo in sampling else both) for algo in learners]
    cases += [("d3rlpy:ReBRAC", ALIKE, both), ("d3rlpy:CRR", ALIKE, both)]
    cases += [("iql", MIXED, both), ("d3rlpy:BCQ", MIXED, only_program)]
    if not pytestconfig.getoption("exhaustive"):
        cases = [case for case in cases if case[0] not in ACT_LIKE_ANOTHER]
        cases += [(algo, ALIKE, (".d3",)) for algo in ACT_LIKE_ANOTHER if algo not in sampling]
    small = {algo: {"algo.n_timesteps": 1 if algo == "diffuser" else 2} for algo in sampling}
    runs = [(run(data, algo=a, steps=4, set=small.get(a, {})), kinds) for a, data, kinds in cases]
    stream, expected = np.random.default_rng(0), {}
    for number, (done, suffixes) in enumerate([*runs, (cl_orl.load_run(STORED), both)]):
        # With many rows a sampling policy draws its noise in another order.
        samples = done.config["algo"] in (*sampling, "d3rlpy:CRR", "d3rlpy:BCQ")
        inputs = {str(n): stream.uniform(0, 50, (n, 3)).astype("f") for n in (1, 40, 3000)}
        np.savez(f"{number}.npz", **inputs)
        policy, actions = done.policy(1), {}
        for name in ("1", "40") if samples else inputs:
            torch.manual_seed(0)
            actions[name] = policy.predict(inputs[name])
        for file in (f"{number}{suffix}" for suffix in suffixes):
            done.export(file, task=1)
            expected[file] = actions, done.provenance["datasets"][1]["action_bounds"]

    python_output("-c", WITHOUT_CL_ORL, *expected)
    for file, (actions, (low, high)) in expected.items():
        found = np.load(f"{file}.npz")
        for name, own in actions.items():
            np.testing.assert_allclose(found[name], own, rtol=0, atol=1e-5, err_msg=file)
        many = found["3000"]
        assert many.shape == (3000, 2)
        assert ((many >= np.array(low) - 1e-5) & (many <= np.array(high) + 1e-5)).all()


def test_the_command_exports_the_stage_that_is_asked_for(cli):
    done, rows = cl_orl.load_run(STORED), np.ones((1, 3), "f")
    printed = cli("export", STORED, "--task", 0, "--after", "none", "--to", "early.pt2")
    assert (printed.status, printed.out) == (0, "")
    actions = torch.export.load("early.pt2").module()(torch.from_numpy(rows)).numpy()
    np.testing.assert_allclose(actions, done.policy(0, after=None).predict(rows), atol=1e-5)
    assert np.abs(actions - done.policy(0).predict(rows)).max() > 1e-3


@pytest.mark.parametrize(("algo", "data"), [("fql", ALIKE), ("d3rlpy:TD3", MIXED), (Halved, ALIKE)])
def test_a_policy_that_d3rlpy_lacks_is_sent_to_the_other_format(run, algo, data):
    with pytest.raises(UsageError, match=r"to policy\.pt2"):
        run(data, algo=algo, steps=2).export("policy.d3", 1)
    assert not list(Path().glob("*policy*"))


def test_a_user_s_learner_is_exported_once_it_is_given_again(run, cli):
    source = "from cl_orl.algos.bc import BC\nclass Mine(BC): ...\n"
    Path("mine.py").write_text(source)
    command = ["export", run(ALIKE, algo="mine.py:Mine", steps=2).folder, "--task=0", "--to=a.d3"]
    assert "--algo" in cli(*command).err
    printed = cli(*command, "--algo=mine.py:Mine")
    assert (printed.status, printed.err) == (0, "The policy of task 0: a.d3\n")
    Path("mine.py").write_text(source + "edited = True\n")
    assert "is not what the run used" in cli(*command, "--algo=mine.py:Mine", "--force").err


def test_a_file_is_replaced_only_when_asked_and_only_by_a_whole_one(run, cli):
    kept = Path("kept.pt2")
    kept.write_text("mine")
    refused = cli("export", STORED, "--task=0", "--to", kept)
    assert (refused.status, "--force" in refused.err) == (2, True)
    with pytest.raises(UsageError, match="cannot export this learner's `act`"):
        run(ALIKE, algo=Branching, steps=2).export(kept, 0, force=True)
    assert kept.read_text() == "mine"
    assert list(Path().glob("*kept*")) == [kept]


@pytest.mark.parametrize(
    ("to", "message"),
    [
        ("a.onnx", ".d3 or .pt2"),
        ("missing/a.d3", "There is no folder missing"),
        ("copy.d3", "is a folder"),
        ("a.d3", "with policies/"),
    ],
)
def test_a_mistake_is_one_message(cli, to, message):
    shutil.copytree(STORED, "copy.d3", ignore=shutil.ignore_patterns("policies"))
    refused = cli("export", "copy.d3", "--task=0", "--to", to)
    assert refused.status == 2
    assert message in refused.err
