import json
import logging
import pickle
import random
from collections import defaultdict, deque
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from cl_orl import Strategy, UsageError
from cl_orl.strategies.selectors.random import RandomTransition
from cl_orl.training.checkpoint.checkpointer import Checkpointer
from cl_orl.training.checkpoint.tensor_files import read_tensors, write_tensors
from tests.helpers import make_learner, make_rows


class Mine(Strategy):
    def __init__(self):
        self.log, self.squash = logging.getLogger("mine"), lambda x: x


@dataclass
class Anchor:
    weights: torch.Tensor


class Pair(NamedTuple):
    left: int
    right: float


def round_trip(path, fill):
    learner, strategy = make_learner(), Mine()
    saver = Checkpointer(learner, strategy)
    vars(strategy).update(fill(learner))
    saver.save(path, {}, {})
    learner, restored = make_learner(), Mine()
    Checkpointer(learner, restored).load(path)
    return strategy, restored, learner


plain = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats(allow_nan=False) | st.text(max_size=5),
    lambda inner: (
        st.lists(inner, max_size=3)
        | st.tuples(inner, inner)
        | st.dictionaries(st.integers() | st.just("kind"), inner, max_size=3)
        | st.sets(st.integers(), max_size=3)
    ),
)


@given(plain)
def test_plain_values_come_back_equal(tmp_path_factory, value):
    _, restored, _ = round_trip(tmp_path_factory.mktemp("state") / "c", lambda _: {"value": value})
    assert restored.value == value
    assert type(restored.value) is type(value)


def test_tensors_arrays_and_containers_keep_their_types(tmp_path):
    values = {
        "mask": torch.tensor([True, False]),
        "half": torch.ones(2, dtype=torch.bfloat16),
        "empty": torch.zeros(0, 3),
        "array": np.arange(6, dtype=np.int16).reshape(2, 3).T,
        "scalar": np.float32(0.1),
        "recent": deque([1, 2], maxlen=2),
        "by_task": defaultdict(list, {0: [1]}),
        "anchor": Anchor(torch.ones(2)),
        "pair": Pair(1, 2.0),
    }
    _, restored, _ = round_trip(tmp_path / "c", lambda _: values)
    assert {name: repr(getattr(restored, name)) for name in values} == {
        name: repr(value) for name, value in values.items()
    }
    assert restored.squash(3) == 3


def test_views_and_references_to_the_learner_stay_linked(tmp_path):
    def fill(learner):
        flat = torch.zeros(6)
        return {"flat": flat, "tail": flat[4:], "it": learner, "live": learner.actor.weights[:3]}

    _, restored, learner = round_trip(tmp_path / "c", fill)
    restored.tail += 1
    learner.actor.weights.fill_(7)
    assert restored.flat.tolist() == [0, 0, 0, 0, 1, 1]
    assert restored.live.tolist() == [7, 7, 7]
    assert restored.it is learner


def test_teachers_optimisers_and_generators_carry_on_alike(tmp_path):
    rows = make_rows(4)

    def advance(holder):
        holder.adam.zero_grad()
        holder.net(torch.randn(4, 5, generator=holder.a)).square().sum().backward()
        holder.adam.step()
        holder.teacher.actor.weights.mul_(1.5)
        outputs = holder.net(rows.observations), holder.teacher.act(rows.observations, 1)
        return [output.tolist() for output in outputs], holder.b.random(), holder.c.random()

    def fill(learner):
        net = torch.nn.Sequential(torch.nn.Linear(5, 3), torch.nn.Tanh())
        holder = Anchor(None)
        holder.net, holder.adam, holder.teacher = (
            net,
            torch.optim.Adam(net.parameters()),
            learner.copy(),
        )
        holder.a, holder.b, holder.c = torch.Generator(), np.random.default_rng(1), random.Random(2)
        advance(holder)
        return vars(holder)

    original, restored, _ = round_trip(tmp_path / "c", fill)
    assert advance(restored) == advance(original)


def test_what_cannot_be_saved_is_named_and_not_dropped(tmp_path):
    with pytest.raises(UsageError, match=r"Mine.things\['f'\]\[0\] is a function"):
        round_trip(tmp_path / "c", lambda _: {"things": {"f": [lambda: 0]}})


@pytest.mark.parametrize("name", ["subprocess:Popen", "builtins:eval", "cl_orl:ABC"])
def test_a_checkpoint_can_name_only_allowed_classes(tmp_path, name):
    path = tmp_path / "c"
    round_trip(path, lambda _: {"anchor": Anchor(torch.ones(1))})
    tensors, content = read_tensors(path)
    content["state"]["strategy"]["anchor"]["class"] = name
    write_tensors(path, tensors, json.loads(json.dumps(content)))
    with pytest.raises(UsageError, match="not allowed"):
        Checkpointer(make_learner(), Mine()).load(path)


def test_a_pickle_is_never_opened_as_one(tmp_path):
    class MakesFile:
        def __reduce__(self):
            return (tmp_path / "ran").touch, ()

    (tmp_path / "c").write_bytes(pickle.dumps(MakesFile()))
    with pytest.raises(UsageError, match="damaged"):
        Checkpointer(make_learner(), Mine()).load(tmp_path / "c")
    assert not (tmp_path / "ran").exists()


def test_any_strategy_s_selector_is_stored_under_the_name_that_released_checkpoints_use(tmp_path):
    strategy = Strategy()
    strategy.selector = RandomTransition()
    Checkpointer(make_learner("bc"), strategy).save(tmp_path / "checkpoint", {}, {})
    state = read_tensors(tmp_path / "checkpoint")[1]["state"]
    assert state == {"strategy": {"selector": {"kind": "same", "name": "selector"}}, "selector": {}}


slices = st.builds(slice, st.integers(0, 6), st.integers(0, 6), st.sampled_from([1, 2, -1]))


@given(slices, slices, st.sampled_from(["f4", "i2", "?"]), st.sampled_from("CF"))
def test_any_view_of_an_array_comes_back_equal(tmp_path_factory, rows, columns, dtype, order):
    whole = (np.arange(30).reshape(5, 6) % 7).astype(dtype, order=order)
    values = {"view": whole[rows, columns], "whole": whole, "part": torch.from_numpy(whole[:2])}
    values["empty"] = np.zeros((0, 3))
    _, restored, _ = round_trip(tmp_path_factory.mktemp("state") / "c", lambda _: values)
    for name, value in values.items():
        np.testing.assert_array_equal(getattr(restored, name), value, strict=True)


def test_a_view_of_an_array_stays_linked_to_it(tmp_path):
    whole = np.zeros(4)
    _, restored, _ = round_trip(tmp_path / "c", lambda _: {"whole": whole, "tail": whole[2:]})
    restored.tail += 1
    assert restored.whole.tolist() == [0, 0, 1, 1]
