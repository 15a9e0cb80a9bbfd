import pytest
import torch
from d3rlpy.models import VectorEncoderFactory

from cl_orl import Group
from tests.helpers import make_learner, make_rows


@pytest.mark.parametrize("power", [1, 2])
@pytest.mark.parametrize(
    ("algo", "options", "passes", "at_once"),
    [
        ("td3_plus_bc", {}, 1, True),
        ("td3_plus_bc", {"heads": "one_hot"}, 1, True),
        ("td3_plus_bc", {}, 2, False),
        ("td3_plus_bc", {"encoder": VectorEncoderFactory([8], "swish")}, 1, False),
        ("cql", {}, 1, True),
    ],
)
def test_mean_powers_of_gradients_are_those_of_each_row_s_own(
    algo, options, passes, at_once, power, monkeypatch
):
    rows = make_rows(9, task=1)
    for group in make_learner(algo, **options).retained_groups():

        def of(some, group=group):
            return sum(group.output(some) ** 2 for _ in range(passes))

        expected = sum(gradient.abs() ** power for gradient in group.row_gradients(rows, of)) / 9
        with monkeypatch.context() as patch:
            if at_once:
                patch.setattr(Group, "row_gradients", lambda *arguments: [])
            found = group.mean_gradient_power(rows, of, power)
        torch.testing.assert_close(found, expected, rtol=1e-4, atol=1e-9)
