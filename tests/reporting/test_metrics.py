import pytest
from hypothesis import given
from hypothesis import strategies as st

from cl_orl.reporting.metrics import metrics
from cl_orl.reporting.terminal import run_table


def test_two_tasks_worked_by_hand():
    assert metrics([[1, 2], [80, 10], [50, 90]]) == {
        "performance": 70,
        "forgetting": 30,
        "max_forgetting": 30,
        "backward_transfer": -30,
        "zero_shot_transfer": 8,
    }


def test_three_tasks_worked_by_hand():
    assert metrics([[0, 4, 6], [60, 95, 0], [80, 70, 16], [50, 75, 100]]) == {
        "performance": 75,
        "forgetting": (10 - 5) / 2,
        "max_forgetting": (30 - 5) / 2,
        "backward_transfer": -2.5,
        "zero_shot_transfer": (91 + 10) / 2,
    }


def test_one_task_has_no_forgetting_or_transfer(run):
    assert {k: v for k, v in metrics([[3], [40]]).items() if v is not None} == {"performance": 40}
    assert str(run(tasks=[1])).count("n/a") == 3


@given(st.integers(2, 6), st.randoms(use_true_random=False), st.floats(-50, 50))
def test_only_performance_moves_with_an_offset(count, stream, offset):
    scores = [[stream.uniform(0, 100) for _ in range(count)] for _ in range(count + 1)]
    plain, shifted = metrics(scores), metrics([[s + offset for s in row] for row in scores])
    assert shifted == pytest.approx(
        plain | {"performance": plain["performance"] + offset}, abs=1e-9
    )
    assert plain["max_forgetting"] >= plain["forgetting"] - 1e-9


def test_a_narrow_terminal_splits_the_matrix_and_loses_no_number(run):
    result = run(tasks=[0, 1, 0], steps=2)
    table = run_table(result, width=60)
    assert table.count("before training") == 2
    assert all(f"{value:.1f} " in table for row in result.scores for value in row)
