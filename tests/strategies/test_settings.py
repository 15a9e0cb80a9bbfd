"""Which of a plug-in's attributes are settings."""

from typing import Any, ClassVar, Literal

import pytest
from torch import Tensor

from cl_orl import Learner, Strategy, UsageError
from cl_orl.testing.small import settings_for
from tests.helpers import make_learner


class Tunable(Strategy):
    widths: tuple[int, ...] = (8, 8)
    betas: tuple = (0.9, 0.99)
    roles: list[str] = ["policy"]
    clip: float | None = None
    span: tuple[int, int] | None = None
    mode: Literal["soft", "hard"] | None = None
    losses: list[float] = []
    anchors: list[Tensor] = []
    teacher: Learner[Any] | None = None
    shared: ClassVar[tuple[int, ...]] = (1,)

    def __init__(self):
        self.clip = self.clip or 5.0


def made(**given):
    settings = settings_for("bc", Tunable, None, {f"replay.{k}": v for k, v in given.items()})
    return settings.strategy.make(settings.config, make_learner("bc")), settings.config


def test_tuples_lists_and_optional_values_are_recorded_but_state_is_not():
    strategy, config = made()
    assert {k.removeprefix("replay."): v for k, v in config.items() if "replay." in k} == {
        "widths": [8, 8],
        "betas": [0.9, 0.99],
        "roles": ["policy"],
        "losses": [],
        **dict.fromkeys(["clip", "span", "mode"]),
    }
    assert (strategy.widths, strategy.clip) == ((8, 8), 5.0)


@pytest.mark.parametrize(
    ("name", "given", "value"),
    [
        ("widths", "4,2,1", (4, 2, 1)),
        ("widths", [4], (4,)),
        ("betas", "0.5,1", (0.5, 1.0)),
        ("roles", "policy,critic", ["policy", "critic"]),
        ("clip", "0.5", 0.5),
        ("span", "1,2", (1, 2)),
        ("span", "none", None),
        ("mode", "hard", "hard"),
    ],
)
def test_each_arrives_as_its_own_type(name, given, value):
    assert repr(getattr(made(**{name: given})[0], name)) == repr(value)


def test_a_wrong_value_names_its_key():
    with pytest.raises(UsageError, match=r"--set replay\.widths cannot be 'wide'"):
        made(widths="4,wide")


@pytest.mark.parametrize("given", [{}, {"losses": [1.0]}])
def test_changing_a_list_changes_neither_the_class_nor_the_record(given):
    strategy, config = made(**given)
    strategy.losses.append(2.0)
    assert (Tunable.losses, config["replay.losses"]) == ([], given.get("losses", []))
