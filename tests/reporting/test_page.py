"""The HTML page opens on the main table and figure, and folds the rest away."""

from base64 import b64decode
from collections import Counter
from html.parser import HTMLParser
from io import BytesIO
from pathlib import Path

from PIL import Image

from cl_orl.reporting.api import Report
from cl_orl.reporting.formats.page import page
from cl_orl.reporting.tables.table import Column, Document, Plot, Table
from tests.reporting.synthetic import STORED


class Page(HTMLParser):
    """Each element's texts and each picture, by the title of its fold, or None if it has none."""

    def __init__(self, text):
        super().__init__()
        self.fold, self.tag, self.found = None, None, []
        self.feed(text)

    def handle_starttag(self, tag, attrs):
        self.tag = tag
        assert tag != "script"
        assert "open" not in dict(attrs)
        if tag == "img":
            self.found.append((self.fold, tag, b64decode(dict(attrs)["src"].partition(",")[2])))

    def handle_endtag(self, tag):
        self.fold = None if tag == "details" else self.fold

    def handle_data(self, data):
        if text := data.strip():
            self.fold = text if self.tag == "summary" else self.fold
            self.found.append((self.fold, self.tag, text))

    def of(self, *tags, fold=None):
        return [item for at, tag, item in self.found if at == fold and tag in tags]

    @property
    def folds(self):
        return [text for _, tag, text in self.found if tag == "summary"]


def table(title, sequence, *caption):
    columns = [Column("Strategy", ["orl"])]
    return Table(
        title, columns, ["Source."], [*caption, "Term."], [{"sequence": sequence}], caption
    )


def test_one_sequence_opens_on_its_summary_and_average_score_with_each_note_once(add_seeds):
    add_seeds("none", [10, 20, 30])
    add_seeds("orl", [50, 52, 54])
    report = Report("runs")
    shown = Page(report.render("html"))
    assert shown.of("h2") == ["Metrics on walks, generated data"]
    assert shown.of("b")[0] == "52.0 ± 5.0"
    [png], [caption] = shown.of("img"), shown.of("figcaption")
    assert caption.startswith("Average score")
    assert Image.open(BytesIO(png)).info["Description"] == caption
    assert [path.name for path in Path().iterdir()] == ["runs"]
    counts = Counter(text for *_, text in shown.found)
    notes = {
        x for kind in ("summary", "tasks", "differences") for x in report.frame(kind).attrs["notes"]
    }
    assert {counts[note] for note in notes} == {1}


def test_several_sequences_open_on_all_of_them_and_each_has_a_fold(add_seeds):
    for dataset in ("a", "b"):
        add_seeds("none", [10], dataset=dataset)
        add_seeds("orl", [50], dataset=dataset)
    Path("runs/stopped").mkdir()
    Path("runs/stopped/run.json").write_text("{}")
    shown = Page(Report("runs", rename="b=Bee").render("html"))
    assert shown.of("th") == ["Strategy", "a", "Bee"]
    assert "on a and Bee" in shown.of("figcaption")[0]
    assert shown.folds[:4] == ["Left out of this report: 1", "Across sequences", "a", "Bee"]
    assert "stopped is unfinished" in shown.of("li", fold=shown.folds[0])[0]
    assert shown.of("h2", fold="Bee")[0] == "Metrics on Bee, generated data"


def test_runs_without_scores_have_a_page_without_a_figure():
    shown = Page(Report(STORED).render("html"))
    assert (len(shown.of("h2")), shown.of("img")) == (1, [])


def test_a_fold_has_its_sequences_figures_and_the_notes_that_are_not_in_view():
    tables = [table("All", None, "Means."), table("A1", "a", "Means.", "Marks.")]
    tables += [table("A2", "a", "Marks."), table("B1", "b", "Marks.")]
    plots = [Plot(f"<i>{x}", f"{x}".encode(), x, (3.25, 2)) for x in (None, "a", "b")]
    shown = Page(page(Document({"summary": tables}, [], plots)))
    assert shown.of("h2", "img", "figcaption") == ["All", b"None", "<i>None"]
    assert shown.of("h2", "img", fold="a") == ["A1", "A2", b"a"]
    assert shown.of("h2", "img", fold="b") == ["B1", b"b"]
    notes = [(fold, text) for fold, _, text in shown.found if text[-1] == "."]
    assert notes == [
        (None, "Means."),
        ("a", "Marks."),
        ("b", "Marks."),
        ("What the numbers mean", "Term."),
        ("Data and software", "Source."),
    ]
