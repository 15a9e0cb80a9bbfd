"""Tables and plots of fifty tasks."""

import numpy as np
from matplotlib.image import imread

from cl_orl.reporting.api import Report
from cl_orl.reporting.result import Result
from cl_orl.reporting.terminal import run_table


def fifty(final):
    scores = np.full((51, 50), 90.0)
    scores[0], scores[-1] = 0, final
    return scores.tolist()


def test_a_run_shows_its_worst_tasks_on_one_screen(add):
    final = np.random.default_rng(0).permutation(50)
    text = run_table(Result.read(add(fifty(final)) / "result.json"))
    rows = [line.split() for line in text.splitlines() if "walks:" in line]
    assert [(row[1], row[2], row[4]) for row in rows] == [
        (f"walks:{task}", "90.0", f"{final[task]}.0") for task in final.argsort()[:10]
    ]
    assert "The worst 10 of 50 tasks" in text
    assert len(text.splitlines()) < 30


def test_a_report_has_a_row_for_each_task_and_plots_that_fit_a_page(add):
    add(fifty(np.arange(50)), "orl")
    add(fifty(np.full(50, 24.5)), "none")
    text = Report("runs").render(table="tasks")
    head, *rows = (line for line in text.splitlines() if line.startswith(("Task ", "walks:")))
    assert (len(rows), max(map(len, text.splitlines())) <= 100) == (50, True)
    first, last = (dict(zip(head.split()[1:], x.split()[1:], strict=True)) for x in rows[::49])
    assert (first, last) == ({"orl": "0.0", "none": "*24.5"}, {"orl": "*49.0", "none": "24.5"})

    sides = [max(imread(file).shape) for file in Report("runs").plot("plots")]
    assert max(sides) < 8 * 300  # inches, and pixels to the inch
