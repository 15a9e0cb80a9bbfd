"""A sweep over keys that a run has only with some encoder, optimiser or scheduler."""

import pytest
from d3rlpy.algos import TD3PlusBCConfig
from d3rlpy.models import SimBaEncoderFactory

import cl_orl

ENCODER, OPTIMISER = "algo.actor_encoder_factory.", "algo.actor_optim_factory."


def runs(tiny, given, algo="td3_plus_bc"):
    """What tells each run apart, without the beginnings of the keys."""
    options = {"reference": False, "dry_run": True, "progress": False}
    work = cl_orl.sweep(tiny, algo=algo, set=given, **options)["work"]
    work = work.str.replace(r"^tiny | seed=0$|algo\.(\w+\.)+", "", regex=True)
    return sorted(work)


def test_a_key_goes_to_the_runs_whose_type_brings_it(tiny):
    given = {ENCODER + "n_blocks": [1, 2], ENCODER + "type": ["vector", "simba"]}
    assert runs(tiny, given) == [
        "td3_plus_bc none type=simba n_blocks=1",
        "td3_plus_bc none type=simba n_blocks=2",
        "td3_plus_bc none type=vector",
    ]


def test_it_does_so_beside_a_learner_that_has_the_key_by_default(tiny):
    algos = ["iql", TD3PlusBCConfig(actor_encoder_factory=SimBaEncoderFactory())]
    found = runs(tiny, {ENCODER + "type": "simba", ENCODER + "n_blocks": [2, 3]}, algos)
    names = ("d3rlpy:TD3PlusBC", "iql")
    assert found == [f"{name} none n_blocks={n}" for name in names for n in (2, 3)]


@pytest.mark.parametrize(
    ("given", "count"),
    [
        ({OPTIMISER + "type": "adam,adam_w", OPTIMISER + "betas": "0.8,0.9"}, 2),
        ({ENCODER + "type": "vector,simba", ENCODER + "hidden_units": [8, 8]}, 2),
        ({ENCODER + "type": "vector,simba", ENCODER + "hidden_units": [[8, 8], [4]]}, 3),
    ],
)
def test_a_list_stays_one_value_beside_a_type(tiny, given, count):
    assert len(runs(tiny, given)) == count


def test_a_key_that_no_type_of_the_sweep_brings_is_an_error(tiny):
    with pytest.raises(cl_orl.UsageError, match="n_blocks"):
        runs(tiny, {ENCODER + "type": "vector", ENCODER + "n_blocks": 2})


def test_a_list_that_only_the_chosen_type_has_stays_one_value(tiny):
    simba = TD3PlusBCConfig(actor_encoder_factory=SimBaEncoderFactory())
    given = {ENCODER + "type": "vector", ENCODER + "hidden_units": [8, 8]}
    assert len(runs(tiny, given, ["iql", simba])) == 2
