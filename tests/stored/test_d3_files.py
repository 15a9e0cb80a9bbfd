"""The files in d3_files/ were saved by version 0.1.0, and name modules that have since moved."""

import json
from pathlib import Path

import d3rlpy
import numpy as np
import pytest
import torch

import cl_orl.d3rlpy
from tests.helpers import make_learner

FOLDER = Path(__file__).parent / "d3_files"
EXPECTED = json.loads((FOLDER / "expected.json").read_text())


def assert_acts_as_expected(policy, name):
    torch.manual_seed(0)
    actions = policy.predict(np.array(EXPECTED[name]["observations"], "f"))
    np.testing.assert_allclose(actions, EXPECTED[name]["actions"], atol=1e-5)


@pytest.mark.parametrize("name", EXPECTED)
def test_a_released_policy_file_opens_and_acts_as_it_did(name):
    assert_acts_as_expected(d3rlpy.load_learnable(str(FOLDER / f"{name}.d3")), name)


@pytest.mark.parametrize(
    ("algo", "names"),
    [
        ("diffusion_bc", ("DiffusionBC", "GenerativeConfig")),
        ("d3rlpy:TD3", ("D3rlpyLearner", "TD3Config")),
    ],
)
def test_a_new_policy_file_names_no_module(algo, names):
    # A task with padded actions makes the adapter wrap its algorithm too.
    learner = make_learner(algo, tasks=2, layout={"sizes": ((5, 1), (5, 2))})
    policy, seen = learner.to_d3rlpy(0), np.ones((3, 5), "f")
    policy.save("policy.d3")
    opened = d3rlpy.load_learnable("policy.d3")
    assert (opened.config.learner_class, opened.config.config_class) == names
    actions = []
    for each in (policy, opened):
        torch.manual_seed(0)
        actions.append(each.predict(seen))
    np.testing.assert_array_equal(*actions)


@pytest.mark.parametrize("name", ["LaterConfig", "no_such_module:MyConfig"])
def test_a_class_that_cannot_be_found_is_named(name):
    policy = cl_orl.d3rlpy.PolicyConfig(config_class=name).create()
    with pytest.raises(cl_orl.UsageError, match=f"needs the class {name}"):
        policy.create_impl((5,), 2)
