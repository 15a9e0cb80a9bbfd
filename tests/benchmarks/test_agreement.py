"""Only evidence that two ways of computing score alike gives the verdict `same`."""

from importlib import import_module

import numpy as np
import pytest


@pytest.mark.parametrize(
    ("score", "differences", "verdict"),
    [
        (60, [1.0, -0.9, 2.0, 1.1, -2.5], "same"),
        (60, [-3.0, -3.1, -2.9], "differs"),
        (60, [8.0, 9.0, 7.0], "differs"),
        (60, [-9.0, 0.0, 9.0], "undecided"),
        (60, [0.0], "undecided"),
        (2, [0.0, 0.1, -0.1], "not learned"),
    ],
)
def test_verdicts(score, differences, verdict):
    usual = score + 10.0 * np.linspace(-1, 1, len(differences))
    row = import_module("agreement").compare(usual, usual + differences)
    assert (row["verdict"], row["difference"]) == (verdict, pytest.approx(np.mean(differences)))
