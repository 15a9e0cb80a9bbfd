"""Pooling task orders: the intervals, the tests, and which runs share a row."""

import json
from itertools import permutations, product
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

import cl_orl
from cl_orl.reporting.api import Report
from cl_orl.reporting.bootstrap import interquartile_mean
from cl_orl.reporting.identity import identity
from cl_orl.reporting.pooling import Design, Sample, Trial
from tests.reporting import synthetic
from tests.reporting.test_caveats import diverge

STREAMS = st.integers(0, 2**32).map(np.random.default_rng)
SIZES = st.integers(2, 6)
ORDERS = {tasks: list(permutations(range(tasks))) for tasks in (2, 3, 4, 5)}


def crossed(tasks, orders, seeds):
    return [Trial(*pair) for pair in product(ORDERS[tasks][:orders], range(seeds))]


def nested(tasks, orders, seeds):
    return [Trial(x.order, seed) for seed, x in enumerate(crossed(tasks, orders, seeds))]


def simulate(trials, deviations, studies, stream):
    """Two methods' runs in many studies, and the methods' true means over all possible orders.

    `deviations` are those of the effects of order, method by order, seed and method by seed, in
    units of each run's own noise. The effects are drawn anew for each study.
    """
    possible, seeds = ORDERS[len(trials[0].order)], max(x.seed for x in trials) + 1
    sizes = [(1, len(possible)), (2, len(possible)), (1, seeds), (2, seeds)]
    effects = [
        stream.normal(0, x, (studies, *size)) for x, size in zip(deviations, sizes, strict=True)
    ]
    of_order, of_seed = effects[0] + effects[1] + [[60], [50]], effects[2] + effects[3]
    values = of_order[..., [possible.index(x.order) for x in trials]]
    values += of_seed[..., [x.seed for x in trials]] + stream.normal(0, 1, values.shape)
    return values, of_order.mean(axis=2)


DESIGNS = {
    "3 of 120 orders by 3 seeds": crossed(5, 3, 3),
    "3 of 6 orders by 5 seeds": crossed(3, 3, 5),
    "5 of 24 orders by 5 seeds": crossed(4, 5, 5),
    "both of 2 orders by 3 seeds": crossed(2, 2, 3),
    "4 orders by 5 seeds, with 3 runs missing": crossed(4, 4, 5)[2:-1],
    "4 orders, each with 2 seeds of its own": nested(4, 4, 2),
}
EFFECTS = {
    "all moderate": (1, 0.6, 1, 0.6),
    "mostly of order": (4, 2, 0.5, 0.5),
    "mostly of seed": (0.5, 0.5, 4, 2),
}


@pytest.mark.parametrize("effects", EFFECTS)
@pytest.mark.parametrize("name", DESIGNS)
def test_intervals_cover_the_truth_93_to_97_percent_of_the_time(name, effects):
    design, covered = Design(DESIGNS[name]), []
    runs, truths = simulate(DESIGNS[name], EFFECTS[effects], 4000, np.random.default_rng(0))
    for values, (ours, theirs) in zip(runs, truths, strict=True):
        first, second = (Sample(design, own) for own in values)
        means = {ours: first.mean, ours - theirs: first.less(second)}
        covered.append([abs(x.value - truth) <= x.margin() for truth, x in means.items()])
    for coverage in np.mean(covered, axis=0):
        assert 0.93 <= coverage <= 0.97


def test_taking_runs_as_independent_would_not():
    runs, truths = simulate(
        crossed(5, 3, 5), EFFECTS["mostly of order"], 1000, np.random.default_rng(0)
    )
    assert (stats.ttest_1samp(runs[:, 0], truths[:, :1], axis=1).pvalue > 0.05).mean() < 0.7


@given(STREAMS, SIZES)
def test_with_every_order_the_test_is_scipy_s_on_each_seed_s_mean(stream, seeds):
    values, design = stream.normal(50, 9, (2, 6, seeds)), Design(crossed(3, 6, seeds))
    found = Sample(design, values[0].ravel()).less(Sample(design, values[1].ravel()))
    expected = stats.ttest_rel(*values.mean(axis=1))
    assert found.p_value == pytest.approx(expected.pvalue)
    assert found.interval()[1:] == pytest.approx(expected.confidence_interval())


@given(STREAMS, SIZES, SIZES)
def test_with_seeds_of_their_own_the_tests_are_scipy_s_on_the_orders(stream, orders, seeds):
    values, trials = stream.normal(1, 9, (orders, seeds)), nested(5, orders, seeds)
    # With 30 more tasks, these are no share of the possible orders.
    design = Design([Trial((*order, *range(5, 35)), seed) for order, seed in trials])
    expected = stats.ttest_1samp(values.mean(axis=1), 0).pvalue
    assert design.mean(values.ravel()).p_value == pytest.approx(expected)
    assert design.order_effect(values.ravel()).p_value == pytest.approx(stats.f_oneway(*values)[1])


@given(STREAMS, SIZES)
def test_the_test_of_two_orders_is_scipy_s_paired_one(stream, seeds):
    values = stream.normal(50, 9, (2, seeds))
    found = Design(crossed(4, 2, seeds)).order_effect(values.ravel())
    assert found.p_value == pytest.approx(stats.ttest_rel(*values).pvalue)


def test_one_seed_has_no_interval_however_many_orders_it_has():
    mean = Design(crossed(4, 3, 1)).mean([1, 2, 6])
    assert (mean.value, np.isnan(mean.margin())) == (3, True)


def test_runs_without_noise_have_none():
    design = Design(crossed(4, 3, 3))
    assert design.mean([0.1] * 9).margin() == pytest.approx(0, abs=1e-12)
    assert design.mean([0.0] * 9).p_value == 1
    assert design.order_effect([0.1] * 9) == (0, 1)


def test_the_bootstrap_resamples_orders_unless_all_were_run():
    values = np.repeat([10.0, 50.0], 4)
    assert interquartile_mean([Sample(Design(crossed(4, 2, 4)), values)]) == pytest.approx(
        (30, 10, 50)
    )
    assert interquartile_mean([Sample(Design(crossed(2, 2, 4)), values)]) == pytest.approx(
        (30, 30, 30)
    )


@pytest.fixture
def add_grid(add):
    """Runs of four tasks, from performances by order and seed."""

    def write(replay, performances):
        for (order, seed), value in np.ndenumerate(performances):
            scores = [[0] * 4, *[[70] * 4] * 3, [value] * 4]
            add(scores, replay, seed, order=ORDERS[4][7 * order])

    return write


def test_a_report_agrees_with_an_analysis_of_variance_worked_apart(add_grid):
    stream = np.random.default_rng(1)
    base = stream.normal(30, 4, (3, 4))
    gains = stream.normal(9, 5, (3, 1)) + stream.normal(0, 3, 4) + stream.normal(0, 1, (3, 4))
    add_grid("none", base)
    add_grid("orl", base + gains)
    add_grid("ewc", base + stream.normal(0, 1, (3, 4)))
    of_orders, of_seeds = 4 * gains.mean(1).var(ddof=1), 3 * gains.mean(0).var(ddof=1)
    residual = (11 * gains.var(ddof=1) - 2 * of_orders - 3 * of_seeds) / 6
    parts = np.array([21 / 24 * of_orders, of_seeds, -21 / 24 * residual]) / 12
    error = stats.t(parts.sum() ** 2 / (parts**2 / [2, 3, 6]).sum(), scale=parts.sum() ** 0.5)

    ewc, orl = cl_orl.report("runs", table="differences").itertuples()
    assert (orl.label, orl.n_orders, orl.n_runs, orl.seeds) == ("orl", 3, 12, [0, 1, 2, 3])
    interval = gains.mean() + np.array(error.interval(0.95))
    assert [orl.performance_low, orl.performance_high] == pytest.approx(interval)
    assert orl.performance_p == pytest.approx(2 * error.sf(gains.mean()))
    assert orl.performance_p_holm == pytest.approx(2 * orl.performance_p)
    assert ewc.performance_p_holm == ewc.performance_p > orl.performance_p_holm
    assert orl.performance_order_std == pytest.approx(((of_orders - residual) / 4) ** 0.5)


def test_the_table_of_orders_worked_by_hand(add_grid):
    add_grid("orl", [[10, 14], [21, 23]])
    # The orders' mean square is 100 and the residual's is 1.
    p_value = stats.f(1, 1).sf(100)
    frame = cl_orl.report("runs", table="orders")
    assert frame[["order", "mean"]].values.tolist() == [[1, 12], [2, 22]]
    assert frame["tasks"][1] == [f"walks:{task}" for task in ORDERS[4][7]]
    assert frame.loc[0, ["order_std", "order_p"]].tolist() == pytest.approx([49.5**0.5, p_value])
    text = " ".join(Report("runs").render(table="orders").split())
    assert f"orl 12.0 ± 25.4 22.0 ± 12.7 10.0 7.0 {p_value:.3f}" in text
    assert "differs by up to 10.0, for orl" in " ".join(
        Report("runs").render(table="summary").split()
    )


def test_each_order_weighs_the_same_and_differences_pair_by_order(add_seeds):
    add_seeds("none", [10, 20, 30])
    add_seeds("none", [60], order=(1, 0))
    add_seeds("orl", [61, 99], order=(1, 0))
    assert cl_orl.report("runs")["performance"].tolist() == [40, 80]
    gain = cl_orl.report("runs", table="differences").iloc[0]
    assert (gain["performance"], gain["n_runs"]) == (1, 1)
    text = Report("runs").render(table="summary")
    assert "orl [fewer orders]" in text
    assert "*80" not in text


def test_a_task_s_scores_follow_it_to_its_place(add):
    for order in ((2, 0, 1), (1, 2, 0), (1, 0, 2)):
        scores = [[10 * task + stage for task in order] for stage in range(4)]
        add(scores, order=order)
        add(scores, "independent", order=order)
    frame = cl_orl.report("runs", table="tasks", rows="orl").set_index("task")
    assert frame["final"].to_dict() == pytest.approx({f"walks:{x}": 10 * x + 3 for x in range(3)})
    curves = cl_orl.report("runs", table="curves")
    assert (curves["task"].str[-1].astype(int) == curves["score"] // 10).all()
    lines = Report("runs").render("markdown", table="curves").splitlines()
    assert [cell.strip() for cell in lines[2].split("|")[-4:-1]] == [
        "walks:1",
        "walks:0",
        "walks:2",
    ]
    assert {tuple(float(x) // 10 for x in line.split("|")[-4:-1]) for line in lines[4:28]} == {
        (1, 0, 2)
    }


def test_tasks_that_are_named_after_their_place_pool_by_their_data(add):
    names = {"tasks": ["task 0", "task 1"]}
    add([[0, 0], [9, 0], [10, 80]], config=names)
    add([[0, 0], [9, 0], [60, 30]], config=names, order=(1, 0))
    assert sorted(cl_orl.report("runs", table="tasks")["final"]) == [20, 70]


@pytest.mark.parametrize("change", [{"data": "v2"}, {"order": (1, 2)}, {"order": (1, 1)}])
def test_other_tasks_or_data_in_another_order_do_not_pool(add_seeds, change):
    add_seeds("orl", [10])
    add_seeds("orl", [30], **{"order": (1, 0)} | change)
    assert sorted(cl_orl.report("runs")["performance"]) == [10, 30]


@pytest.mark.parametrize("has_its_order", [True, False])
def test_a_seed_that_diverged_in_another_order_is_named(add_seeds, has_its_order):
    add_seeds("orl", [10, 20])
    add_seeds("orl", [30] * has_its_order, order=(1, 0))
    lost = json.loads(json.dumps(synthetic.result(synthetic.ending_at(0), seed=1, order=(1, 0))))
    diverge(Path("runs/lost"), identity(lost["config"], lost["provenance"]["datasets"], {}, {}))
    assert cl_orl.report("runs")["diverged_seeds"].tolist() == [[1]]


def test_real_runs_in_two_orders_pool(run):
    runs = [run(steps=2, tasks=order) for order in ([0, 1], [1, 0])]
    [row] = cl_orl.report(*(each.folder for each in runs)).itertuples()
    assert row.n_orders == 2
    assert row.performance == pytest.approx(np.mean([x.metrics["performance"] for x in runs]))
