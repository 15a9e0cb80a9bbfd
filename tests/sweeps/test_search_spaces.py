"""Search spaces: how they are written, inherited and overridden, and the trials drawn from them."""

import math
import re

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import cl_orl
from cl_orl.algos.bc import BC
from cl_orl.config.registry import LEARNERS, STRATEGIES
from cl_orl.strategies.lora import LoRA
from cl_orl.sweeps.grid import Grid, cells
from cl_orl.sweeps.tuning.methods import methods_of
from cl_orl.sweeps.tuning.proposals import Proposer, rounds
from cl_orl.sweeps.tuning.ranges import Choices, Interval, read_range
from cl_orl.sweeps.tuning.spaces import search_spaces
from cl_orl.sweeps.tuning.trials import Trial


def spaces(search="auto", space=(), **options):
    """Each method's ranges, as text."""
    grid = Grid(**{"dataset": "cheetah_dir_medium", "algo": "bc"} | options)
    found = search_spaces(methods_of([(grid, cells(grid, "cpu", 1))]), search, dict(space))
    return {
        str(method).removeprefix("bc "): {key: str(values) for key, values in own.items()}
        for method, own in found.items()
    }


class Plain(cl_orl.Replay):
    alpha = 5.0
    noise: float = 0.1


class Declares(Plain):
    search_space = {"noise": "0..1"}


class Narrows(Declares):
    search_space = {"alpha": None, "freeze_heads": [True, False]}


class Adapts(LoRA):
    pass


class Clones(BC):
    search_space = {"algo.batch_size": [64, 128]}


@pytest.mark.parametrize(
    ("written", "default", "expected"),
    [
        ("0..1", 0.5, Interval(0, 1, False, False)),
        (" LOG: 1e-3 .. 10 ", 0.5, Interval(0.001, 10, True, False)),
        ("-2..3", 1, Interval(-2, 3, False, True)),
        ("within:10", 0.02, Interval(0.002, 0.2, True, False)),
        ("within:4", 2, Interval(1, 8, True, True)),
        ("0.5..2", None, Interval(0.5, 2, False, False)),
        ("8,16", 4, Choices(["8", "16"])),
        ([0.1, 0.9], 0.5, Choices([0.1, 0.9])),
        ("[8,8],[16]", [4], Choices(["[8,8]", "[16]"])),
    ],
)
def test_a_range_is_read(written, default, expected):
    assert read_range("key", written, default) == expected


@pytest.mark.parametrize("preset", ["quick", pytest.param("paper", marks=pytest.mark.exhaustive)])
def test_every_built_in_space_is_valid(preset):
    strategies = [*STRATEGIES.built_in.keys() - {"router"}, "lora+router"]
    idle = {name for name, own in spaces(replay=strategies, preset=preset).items() if not own}
    assert idle == {"none", "independent", "agem", "progressive"}
    learners = spaces(algo=list(LEARNERS.built_in), preset=preset)
    assert len(learners) == len(LEARNERS.built_in)
    assert all(any("learning_rate" in key for key in own) for own in learners.values())


def test_a_space_is_inherited_and_joined():
    assert spaces(replay=[Plain, Declares, Narrows, Adapts, "derpp+ewc"]) == {
        "Plain": {"replay_alpha": "log:0.1..250"},
        "Declares": {"replay_alpha": "log:0.1..250", "replay.noise": "0..1"},
        "Narrows": {"replay.noise": "0..1", "replay.freeze_heads": "true,false"},
        "Adapts": {"replay.scale": "log:0.1..10"},
        "derpp+ewc": {
            "replay.derpp.alpha": "log:0.0333..30",
            "replay.derpp.beta": "log:0.0001..0.09",
            "replay.ewc.alpha": "log:1..900",
        },
    }


def test_a_learner_is_searched_if_asked_or_if_learners_are_what_differs():
    rate, weight = {"algo.learning_rate": "log:0.000667..0.006"}, {"replay_alpha": "log:1..900"}
    assert spaces(replay="none,ewc") == {"none": {}, "ewc": weight}
    assert spaces("both", replay="none,ewc") == {"none": rate, "ewc": rate | weight}
    assert spaces("learner", replay="ewc") == {"ewc": rate}
    assert spaces(replay="none") == {"none": rate}
    assert spaces(algo=["bc", Clones], replay="ewc") == {
        "ewc": rate | weight,
        "Clones ewc": rate | weight | {"algo.batch_size": "64,128"},
    }


def test_the_user_overrides_a_space():
    space = {"EWC:replay_alpha": "1,10,1e1", "Replay_Alpha": "0..1", "l2:replay_alpha": "default"}
    assert spaces(space=space, replay="none,ewc,l2,derpp", set={"replay.beta": 0.1}) == {
        "none": {},
        "ewc": {"replay_alpha": "1.0,10.0"},
        "l2": {},
        "derpp": {"replay_alpha": "0..1"},
    }


def test_each_memory_size_is_a_method_and_each_seed_and_order_is_not():
    found = spaces(replay="none,orl", memory="10,20", seeds="0-2", orders=2)
    assert list(found) == ["none", "orl memory=10", "orl memory=20"]


@pytest.mark.parametrize(
    ("space", "message"),
    [
        ({"replay_alpha": "2..1"}, "lower end must be below"),
        ({"replay_alpha": "log:0..1"}, "must start above 0"),
        ({"replay_alpha": "0..inf"}, "'inf' is not a number"),
        ({"replay_alpha": "0...1"}, "Write LOW..HIGH"),
        ({"replay_alpha": (0.1, 1.0)}, "neither a range nor a list"),
        ({"replay_alpha": "within:1"}, "must be above 1"),
        ({"replay_alpha": "-1..1"}, "For bc orl, --space replay_alpha cannot be '-1..1'"),
        ({"replay_alpha": "0.1-1"}, "valid number"),
        ({"replay_batch": "0.5..8"}, "whole number"),
        ({"reward_shift": "within:2"}, "needs a positive default"),
        ({"replay.freeze_heads": "0..1"}, "List its choices"),
        ({"replay_alfa": "0..1"}, "Did you mean 'replay_alpha'"),
        ({"ewc:replay_alpha": "0..1"}, "Unknown method 'ewc'"),
        ({"memory": "1..9"}, "use --memory"),
        ({"eval_episodes": "1..9"}, "does not say how to learn"),
        ({"algo.batch_size": "8..64"}, "both --set and --space"),
    ],
)
def test_a_bad_range_is_refused(space, message):
    with pytest.raises(cl_orl.UsageError, match=re.escape(message)):
        spaces(space=space, replay="orl", set={"algo.batch_size": 32})


@pytest.mark.parametrize(
    ("declared", "message"),
    [({"nois": "0..1"}, "Did you mean 'noise'"), (["noise"], "must be a dictionary")],
)
def test_a_bad_declaration_is_refused(declared, message):
    with pytest.raises(cl_orl.UsageError, match=message):
        spaces(replay=type("Mine", (Plain,), {"search_space": declared}))


def test_there_must_be_something_to_tune():
    with pytest.raises(cl_orl.UsageError, match="No method has a setting to tune"):
        spaces("strategy", replay="none,agem")


def search(space, defaults, objective, count, sampler="tpe"):
    proposer, trials = Proposer(space, defaults, sampler), []
    for size in rounds(count, sampler):
        trials += [Trial(x, objective(defaults | x)) for x in proposer.propose(size, trials)]
    return trials


@settings(max_examples=8)
@given(st.integers(1, 14), st.sampled_from(["tpe", "sobol", "random"]), st.floats(1e-6, 1e3))
def test_trials_are_distinct_in_range_and_the_start_of_a_longer_search(count, sampler, low):
    space = {
        "x": Interval(low, 7 * low, True, False),
        "n": Interval(1, 9, False, True),
        "c": Choices([[8], None]),
    }
    arguments = space, {"x": low, "n": 50, "c": None}, lambda v: v["x"] if v["c"] else None
    trials = search(*arguments, count, sampler)
    assert trials == search(*arguments, count + 3, sampler)[:count]
    assert (len(trials), trials[0].values) == (count, {})
    assert len({repr(trial.values) for trial in trials}) == count
    assert all(trial.values[key] in space[key] for trial in trials[1:] for key in space)


def test_a_small_space_is_used_up_before_the_defaults_repeat():
    trials = search({"c": Choices([1, 2, 3])}, {"c": 2}, lambda values: values["c"], 10)
    assert sorted(trial.values.get("c", 2) for trial in trials[:3]) == [1, 2, 3]
    assert [trial.values for trial in trials[3:]] == [{}] * 7


@pytest.mark.parametrize("best", [0.01, 30.0])
def test_tpe_gathers_around_a_known_optimum(best):
    def closeness(values):
        return -abs(math.log10(values["x"] / best))

    space = {"x": Interval(1e-3, 1e3, True, False)}
    learned, blind = (search(space, {"x": 1.0}, closeness, 24, x)[8:] for x in ("tpe", "sobol"))
    assert sum(x.score for x in learned) > 0.7 * sum(x.score for x in blind)
    assert max(x.score for x in learned) > -0.15


class Unweighted(cl_orl.Strategy):
    pull: float = 0.1
    search_space = {"pull": "0..1"}


class Weighted(Unweighted):
    def add_loss(self, update, group):
        return self.alpha * group.network.weights.square().sum()


def test_a_weight_that_a_strategy_never_reads_is_not_searched():
    found = spaces(replay=[Unweighted, Weighted]).values()
    assert [list(own) for own in found] == [["replay.pull"], ["replay.pull", "replay_alpha"]]
