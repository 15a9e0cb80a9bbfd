"""The files that `--plots` writes."""

import re
import shutil
import subprocess
from pathlib import Path

import matplotlib
import pytest
from PIL import Image

import cl_orl
from cl_orl.reporting import plots
from cl_orl.reporting.api import Report
from tests.reporting.synthetic import STORED, ending_at, result, write
from tests.reporting.test_plots import keep

PAPER = r"""\documentclass[twocolumn]{article}\usepackage{graphicx}
\begin{document}Text. \input{%s}\end{document}"""


@pytest.fixture
def _only_the_average(monkeypatch):
    monkeypatch.setattr(plots, "OF_A_SEQUENCE", {"average": plots.OF_A_SEQUENCE["average"]})


@pytest.mark.filterwarnings("error")
def test_files_have_safe_distinct_names_and_the_page_holds_them(add, monkeypatch):
    monkeypatch.setattr("joblib.externals.loky.cpu_count", lambda: 1)  # So that warnings count.
    keep(add(ending_at(50), r"_$\oops{$", dataset=r"../$\oops{$"))
    for name in ("a/b", "A B"):  # Without scores, these have one plot each.
        content = result(ending_at(0), dataset=name) | {"scores": [[None, None]] * 3}
        keep(write(Path("runs", name), content))
    cl_orl.report("runs", STORED, out="page.html", plots="new/plots")
    stems = ["A_B-kept", "a_b-2-kept"]
    names = ("average", "curves", "plasticity", "memory", "profile", "matrix", "kept")
    stems += [f"oops-{name}" for name in names]
    for suffix, signature in {".png": b"\x89PNG", ".pdf": b"%PDF", ".tex": b"% Needs"}.items():
        files = list(Path().rglob(f"*{suffix}"))
        assert set(files) == {Path("new/plots", stem + suffix) for stem in stems}
        assert all(file.read_bytes().startswith(signature) for file in files)
    links = re.findall(r'(?:src|href)="([^"]{0,26})', Path("page.html").read_text("utf-8"))
    assert links.count("data:image/png;base64,iVBO") == len(stems)
    assert all(link.startswith("data:") for link in links)


@pytest.mark.usefixtures("_only_the_average")
def test_the_pdf_is_a_column_of_vectors_with_embedded_fonts_whatever_the_users_settings(add):
    add(ending_at(50))
    Report("runs").plot("plain")
    with matplotlib.rc_context({"pdf.fonttype": 3, "savefig.bbox": "tight", "axes.facecolor": "k"}):
        Report("runs").plot("styled")
    pdf = Path("styled/walks-average.pdf").read_bytes()
    assert pdf == Path("plain/walks-average.pdf").read_bytes()
    assert b"/MediaBox [ 0 0 234 " in pdf  # 3.25 inches, in points
    assert b"/FontFile2" in pdf
    assert not re.search(rb"/Type3|/Subtype /Image", pdf)
    with Image.open("styled/walks-average.png") as png:
        assert png.width == 3.25 * 300


@pytest.mark.usefixtures("_only_the_average")
def test_plots_and_tables_state_the_budget(add):
    add(ending_at(50), points=3)
    assert "in 300 updates a task" in Report("runs").render("markdown")
    add(ending_at(50), "none", points=10)
    [caption] = Report("runs").plot("plots").values()
    assert "generated data, 300 to 1,000 updates a task" in caption


@pytest.mark.usefixtures("_only_the_average")
def test_a_caption_is_renewed_until_the_user_edits_it(add, caplog):
    file = Path("plots/walks-average.tex")
    for seed in range(2):
        add(ending_at(50), seed=seed)
        Report("runs").plot("plots")
    assert "seeds 0, 1" in file.read_text()
    assert not caplog.text
    file.write_text(edited := file.read_text().replace("Average score", "Ours wins"))
    before = file.with_suffix(".pdf").read_bytes()
    add(ending_at(20), seed=2)
    Report("runs").plot("plots")
    assert file.read_text() == edited
    assert str(file) in caplog.text
    assert file.with_suffix(".pdf").read_bytes() != before


@pytest.mark.usefixtures("_only_the_average")
def test_a_name_stays_text_in_the_latex(add):
    add(ending_at(50), dataset=r"a_b 5% \input{x}")
    [file] = Report("runs").plot("plots")
    text = file.with_suffix(".tex").read_text()
    assert r"on a\_b 5\% \textbackslash{}input\{x\}, generated data" in text
    assert r"{a_b_5_input_x-average.pdf}" in text


@pytest.mark.skipif(not shutil.which("pdflatex"), reason="needs LaTeX")
@pytest.mark.usefixtures("_only_the_average")
@pytest.mark.parametrize("folder", ["", "deep/plots/"])
def test_a_two_column_paper_includes_a_figure_from_any_folder(add, folder):
    add(ending_at(50), dataset="a_b")
    Report("runs").plot(folder or ".")
    Path("paper.tex").write_text(PAPER % f"{folder}a_b-average")
    log = subprocess.run(["pdflatex", "-halt-on-error", "paper"], capture_output=True, check=True)
    assert b"a_b-average.pdf" in log.stdout.replace(b"\n", b"")
    assert b"Overfull" not in log.stdout


@pytest.mark.usefixtures("_only_the_average")
def test_processes_draw_the_same_files_whose_names_ignore_renaming(add, monkeypatch):
    add(ending_at(50), dataset="a")
    add(ending_at(30), dataset="b", origin="official")
    report = Report("runs", rename="a=Ant")
    alone = report.plot("alone")
    monkeypatch.setattr(plots, "_FIGURES_FOR_A_PROCESS", 1)
    monkeypatch.setattr("joblib.externals.loky.cpu_count", lambda: 2)
    monkeypatch.setattr(plots.files, "save", None)  # Only another process can now save a figure.
    shared = report.plot("shared")
    assert [file.name for file in shared] == ["a-average.png", "b-average.png"]
    assert list(shared.values()) == list(alone.values())
    for file in Path("alone").iterdir():
        assert file.read_bytes() == Path("shared", file.name).read_bytes()
