import re
from pathlib import Path

import numpy as np
import pytest

import cl_orl
from cl_orl.reporting.api import Report
from cl_orl.reporting.comparisons import compare
from cl_orl.reporting.discovery import find_runs
from cl_orl.reporting.plots.curves import learning_curves
from cl_orl.reporting.plots.kept import kept_states
from cl_orl.reporting.plots.matrix import score_matrix
from cl_orl.reporting.plots.memory import performance_against_memory
from tests.reporting.synthetic import STORED, ending_at, result, write

DATA = np.arange(12, dtype=np.float32).reshape(6, 2)


def keep(folder, task=0, **arrays):
    (folder / "kept").mkdir(exist_ok=True)
    np.savez(folder / "kept" / f"{task}.npz", **{"data": DATA, "kept": DATA[:2]} | arrays)


def drawn(plot):
    [comparison] = compare(find_runs([Path("runs")])[0])
    return plot(comparison)


def test_plots_show_the_means_over_seeds(add):
    add([[0, 2], [80, 10], [50, 90]], cost={"memory_bytes": 3000}, points=2)
    add([[2, 4], [60, 10], [30, 70]], seed=1, cost={"memory_bytes": 5000}, points=2)
    matrix = drawn(score_matrix).axes[0]
    assert matrix.images[0].get_array().tolist() == [[1, 3], [70, 10], [40, 80]]
    assert [text.get_text() for text in matrix.texts] == ["1", "3", "70", "10", "40", "80"]
    boundary, curve = drawn(learning_curves).axes[0].lines
    assert list(boundary.get_xdata()) == [1, 1]
    assert curve.get_xydata().tolist() == [[0, 1], [0.5, 35.5], [1, 70], [1.5, 55], [2, 40]]
    [point] = drawn(performance_against_memory).axes[0].lines
    assert point.get_xydata().tolist() == [[4000, 60]]


def test_kept_states_come_from_the_copy_that_has_them(add):
    add(ending_at(9), "none")
    add(ending_at(50))
    keep(add(ending_at(50)))
    [panel] = drawn(kept_states).axes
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
    assert drawn(kept_states) is None
    assert str(folder / "kept" / "0.npz") in caplog.text


@pytest.mark.filterwarnings("error")
def test_files_have_safe_distinct_names_and_the_page_holds_them(add):
    keep(add(ending_at(50), r"_$\oops{$", dataset=r"../$\oops{$"))
    for name in ("a/b", "A B"):  # Without scores, these have one plot each.
        content = result(ending_at(0), dataset=name) | {"scores": [[None, None]] * 3}
        keep(write(Path("runs", name), content))
    cl_orl.report("runs", STORED, out="page.html", plots="new/plots")
    stems = ["A_B-kept", "a_b-2-kept"]
    stems += [f"oops-{name}" for name in ("matrix", "curves", "memory", "kept")]
    for suffix, signature in {".png": b"\x89PNG", ".pdf": b"%PDF"}.items():
        files = list(Path().rglob(f"*{suffix}"))
        assert set(files) == {Path("new/plots", stem + suffix) for stem in stems}
        assert all(file.read_bytes().startswith(signature) for file in files)
    links = re.findall(r'(?:src|href)="([^"]{0,26})', Path("page.html").read_text())
    assert links.count("data:image/png;base64,iVBO") == len(stems)
    assert all(link.startswith(("data:", "#")) for link in links)


def test_plots_and_tables_state_the_budget(add):
    add(ending_at(50), points=3)
    assert "in 300 updates a task" in Report("runs").render("markdown")
    add(ending_at(50), "none", points=10)
    captions = Report("runs").plot("plots").values()
    assert len(captions) == 3
    assert all(text.endswith("generated data, 300 to 1,000 updates a task") for text in captions)


def test_the_intervals_of_two_seeds_do_not_flatten_a_plot(add_seeds):
    add_seeds("orl", [40, 60])
    assert drawn(performance_against_memory).axes[0].get_ylim() == (30, 70)
    assert drawn(learning_curves).axes[0].get_ylim()[1] < 150


def test_a_report_is_not_written_under_the_name_of_a_figure(add):
    add(ending_at(50))
    with pytest.raises(cl_orl.UsageError, match="--plots for figures"):
        cl_orl.report("runs", out="table.pdf")
