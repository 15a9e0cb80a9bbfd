"""What the figures draw, against numbers that are worked out here."""

from pathlib import Path

import numpy as np
import pytest
from scipy import stats

import cl_orl
from tests.reporting.drawing import bands, drawing, drawn, legend, lines, numbers
from tests.reporting.synthetic import ending_at, noisy_scores

DATA = np.arange(12, dtype=np.float32).reshape(6, 2)


def keep(folder, task=0, **arrays):
    (folder / "kept").mkdir(exist_ok=True)
    np.savez(folder / "kept" / f"{task}.npz", **{"data": DATA, "kept": DATA[:2]} | arrays)


def write_log(folder, name, content):
    (logs := folder / "training_logs" / "csv").mkdir(parents=True, exist_ok=True)
    (logs / f"{name}.csv").write_bytes(content if isinstance(content, bytes) else content.encode())


def add_noisy(add, seeds, tasks=3, stream=None, **options):
    """Returns the runs' score matrices."""
    stream = stream or np.random.default_rng(0)
    scores = np.array([noisy_scores(tasks, 0.7, stream) for _ in range(seeds)])
    for seed, own in enumerate(scores):
        add(own, seed=seed, **options)
    return scores


def student(samples):
    return np.array(stats.t.interval(0.95, len(samples) - 1, samples.mean(0), stats.sem(samples)))


def test_plots_show_the_means_over_seeds(add):
    add([[0, 2], [80, 10], [50, 90]], cost={"memory_bytes": 3000}, points=2)
    add([[2, 4], [60, 10], [30, 70]], seed=1, cost={"memory_bytes": 5000}, points=2)
    matrix = drawn("matrix").axes[0]
    assert matrix.collections[0].get_array().tolist() == [[1, 3], [70, 10], [40, 80]]
    assert numbers(matrix) == {(1, 0): 1, (2, 0): 3, (1, 1): 70, (2, 1): 10, (1, 2): 40, (2, 2): 80}
    curve = lines(drawn("curves").axes[0])["orl"]
    assert curve.tolist() == [[0, 0.5, 1, 1.5, 2], [1, 35.5, 70, 55, 40]]
    assert lines(drawn("memory").axes[0])["orl"].tolist() == [[4000], [60]]
    assert lines(drawn("average").axes[0])["orl"].tolist() == [[1, 2], [70, 60]]
    assert lines(drawn("plasticity").axes[0])["orl"].tolist() == [[75], [30]]


@pytest.mark.parametrize("spread", ["ci", "se", "std"])
def test_the_band_of_the_average_is_the_spread_that_was_asked_for(add, spread):
    scores = add_noisy(add, seeds=4)
    averages = np.array([[own[k, :k].mean() for k in (1, 2, 3)] for own in scores])
    margins = {"se": stats.sem(averages), "std": stats.tstd(averages)}
    expected = averages.mean(0) + np.outer([-1, 1], margins.get(spread, np.nan))
    figure, caption = drawing("average", spread=spread)
    [band] = bands(figure.axes[0])
    assert band == pytest.approx(student(averages) if spread == "ci" else expected)
    assert {"ci": "95%", "se": "standard errors", "std": "deviations"}[spread] in caption


def test_bars_are_students_intervals(add):
    scores = add_noisy(add, seeds=5)
    learned = np.array([own[1:].diagonal() for own in scores])
    across, upwards = (bar.get_segments()[0] for bar in drawn("plasticity").axes[0].collections)
    assert across[:, 0] == pytest.approx(student(learned.mean(1)))
    assert upwards[:, 1] == pytest.approx(student((learned - scores[:, -1])[:, :-1].mean(1)))
    [bar] = drawn("memory").axes[0].collections[0].get_segments()
    assert bar[:, 1] == pytest.approx(student(scores[:, -1].mean(1)))


def test_bands_lie_behind_the_lines_and_go_when_they_would_hide_each_other(add_seeds):
    for replay in "abcdef":
        add_seeds(replay, [40, 50, 60])
    [panel] = drawn("average").axes
    assert len(bands(panel)) == 6
    assert max(x.zorder for x in panel.collections) < min(x.zorder for x in panel.lines)
    assert panel.get_ylim()[0] > 33  # The intervals reach down to 25.
    add_seeds("g", [40, 50, 60])
    figure, caption = drawing("average")
    assert (bands(figure.axes[0]), "bands" in caption) == ([], False)


def test_the_intervals_of_two_seeds_do_not_flood_a_plot(add_seeds):
    add_seeds("orl", [40, 60])
    figure, caption = drawing("average")
    assert (bands(figure.axes[0]), "bands" in caption) == ([], False)
    assert np.ptp(drawn("memory").axes[0].get_ylim()) <= 40
    assert len(bands(drawn("average", spread="se").axes[0])) == 1


def test_a_profile_is_the_share_of_final_scores_above_each_threshold(add):
    finals = add_noisy(add, seeds=3, tasks=4)[:, -1]
    x, y = lines(drawn("profile").axes[0])["orl"]
    assert y == pytest.approx(stats.ecdf(finals.ravel()).sf.evaluate(x))
    assert (y[0], y[-1]) == (1, 0)


def test_a_profile_across_sequences_weighs_them_alike_with_welchs_interval(add):
    stream = np.random.default_rng(1)
    finals = [
        add_noisy(add, seeds, tasks, stream, dataset=name)[:, -1]
        for name, seeds, tasks in (("a", 3, 2), ("b", 6, 5))
    ]
    [panel] = drawn("profile", None).axes
    x, y = lines(panel)["orl"]
    first, second = ((own[..., None] > x).mean(1) / 2 for own in finals)
    assert y == pytest.approx(first.mean(0) + second.mean(0))
    noisy = (np.ptp(first, axis=0) > 0) & (np.ptp(second, axis=0) > 0)
    welch = stats.ttest_ind(first[:, noisy], -second[:, noisy], equal_var=False)
    assert noisy.sum() > 3
    assert bands(panel)[0][:, noisy] == pytest.approx(np.array(welch.confidence_interval()))


def test_sequences_lie_side_by_side_under_one_legend(add_seeds):
    for dataset, end in (("a", 20), ("b", 30)):
        add_seeds("orl", [end], dataset=dataset)
        add_seeds("none", [end - 15], dataset=dataset)
    figure = drawn("average", None, sequences="b,a", rename="a=Ant,orl=ER")
    ends = {
        panel.get_title(): {label: y[-1] for label, (_, y) in lines(panel).items()}
        for panel in figure.axes
    }
    assert list(ends.items()) == [("b", {"none": 15, "ER": 30}), ("Ant", {"none": 5, "ER": 20})]
    assert list(legend(figure)) == ["none", "ER"]


@pytest.mark.parametrize(
    ("key", "label"),
    [("memory", "orl"), ("memory_total", "orl, one buffer"), ("replay.rank", "orl")],
)
def test_memory_has_one_line_through_a_methods_sizes(add_seeds, key, label):
    add_seeds("none", [5], cost={"memory_bytes": 0})
    for size, performance in ((1000, 55), (20, 30), (300, 50)):
        add_seeds("orl", [performance], config={key: size}, cost={"memory_bytes": 8 * size})
    figure = drawn("memory")
    assert {name: line.tolist() for name, line in lines(figure.axes[0]).items()} == {
        "none": [[0], [5]],
        label: [[160, 2400, 8000], [30, 50, 55]],
    }
    assert list(legend(figure)) == ["none", label]
    assert figure.axes[0].get_xlim()[0] < 0 < 8000 < figure.axes[0].get_xlim()[1]


def test_a_setting_that_costs_no_memory_makes_another_method(add_seeds):
    for passes in (1, 2):
        add_seeds("orl", [50], config={"replay.passes": passes})
    assert len(drawn("memory").axes[0].lines) == 2


def test_orders_are_pooled_by_place_as_the_table_pools_them(add):
    stream = np.random.default_rng(0)
    by_order = [
        add_noisy(add, seeds, stream=stream, order=order).mean(0)
        for order, seeds in (((0, 1, 2), 3), ((2, 0, 1), 5))
    ]
    figure, caption = drawing("curves")
    assert [panel.get_title() for panel in figure.axes] == [f"Task in place {n}" for n in "123"]
    assert lines(figure.axes[0])["orl"][1] == pytest.approx(np.mean(by_order, 0)[:, 0])
    assert "2 task orders" in caption
    assert "the n-th of each order" in caption
    [row] = cl_orl.report("runs").itertuples()
    [panel] = drawn("average").axes
    assert lines(panel)["orl"][1, -1] == pytest.approx(row.performance)
    [bar] = drawn("memory").axes[0].collections[0].get_segments()
    assert bar[:, 1] == pytest.approx([row.performance_low, row.performance_high])


def test_a_band_along_the_sequence_is_over_seeds_and_not_over_which_task_came_first(add):
    firsts = np.random.default_rng(0).normal([[90], [30]], 2, (2, 4))
    for order, own in zip(((0, 1), (1, 0)), firsts, strict=True):
        for seed, first in enumerate(own):
            add([[0, 0], [first, 0], [50, 50]], seed=seed, order=order)
    figure, caption = drawing("average")
    assert bands(figure.axes[0])[0][:, 0] == pytest.approx(student(firsts.mean(0)))
    assert "intervals over the seeds alone" in caption


def test_orders_that_share_no_seed_have_no_band(add):
    for seed in range(6):
        add(ending_at(50 + seed), seed=seed, order=(0, 1) if seed < 3 else (1, 0))
    figure, caption = drawing("average")
    assert (bands(figure.axes[0]), "bands" in caption) == ([], False)


def test_a_named_task_is_matched_with_itself_across_orders(add):
    gaps = {"config": {"eval_tasks": "latest"}}
    for order, final in (((0, 1, 2), [10, 20, 30]), ((2, 0, 1), [50, 30, 40])):
        scores = np.where(np.eye(4, 3, -1), 70.0, np.nan)
        scores[-1] = final
        file = add(np.nan_to_num(scores, nan=-7), order=order, **gaps) / "result.json"
        file.write_text(file.read_text().replace("-7.0", "null").replace("-70.0", "null"))
    _, at_the_end = drawn("curves").axes
    assert [tick.get_text() for tick in at_the_end.get_xticklabels()] == ["0", "1", "2"]
    assert lines(at_the_end)["orl"][1].tolist() == [20, 30, 40]
    assert drawing("average") is None


def test_logs_are_means_over_the_runs_that_have_them(add):
    first, second, _ = (add(ending_at(50), seed=seed) for seed in range(3))
    write_log(first, "critic_loss", "0,50,4\n0,100,2\n1,150,8\n1,200,6\n")
    write_log(second, "critic_loss", "\ufeff0,50,6\r\n0,100,4\r\n1,150,10\r\n1,200,8\r\n\r\n")
    write_log(first, "a%2Fb", "0,50,0.001\n0,75,nan\n0,100,1\n")
    write_log(first, "task_0_score", "0,100,60\n")
    loss, own = drawn("logs").axes
    assert (loss.get_title(), own.get_title()) == ("critic_loss", "a/b")
    expected = [[0.5, 1, np.nan, 1.5, 2], [5, 3, np.nan, 9, 7]]
    np.testing.assert_array_equal(lines(loss)["orl"], expected)
    assert (loss.get_yscale(), own.get_yscale()) == ("linear", "log")


@pytest.mark.parametrize(
    "content", ["", "0,50\n", "0,50,1\n0,10", "a,b,c", "0,5,1".encode("utf-16")]
)
def test_a_damaged_log_is_named(add, caplog, content):
    write_log(add(ending_at(50)), "actor_loss", content)
    assert drawing("logs") is None
    assert "actor_loss.csv" in caplog.text


def test_kept_states_come_from_the_copy_that_has_them(add):
    add(ending_at(9), "none")
    add(ending_at(50))
    keep(add(ending_at(50)))
    [panel] = drawn("kept").axes
    assert [dots.get_offsets().tolist() for dots in panel.collections] == [
        DATA.tolist(),
        DATA[:2].tolist(),
    ]


@pytest.mark.parametrize("kept", [DATA.astype(object), np.zeros((4, 3)), b"", b"PK\x03\x04 cut"])
def test_damaged_kept_states_are_named_and_never_unpickled(add, caplog, kept):
    folder = add(ending_at(50))
    keep(folder, kept=kept)
    if isinstance(kept, bytes):
        (folder / "kept" / "0.npz").write_bytes(kept)
    assert drawing("kept") is None
    assert str(folder / "kept" / "0.npz") in caplog.text


def test_a_report_is_not_written_under_the_name_of_a_figure(add):
    add(ending_at(50))
    with pytest.raises(cl_orl.UsageError, match="--plots for figures"):
        cl_orl.report("runs", out="table.pdf")
    assert not Path("table.pdf").exists()
