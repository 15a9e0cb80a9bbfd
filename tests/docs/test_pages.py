"""The manual's links, names and quoted tables."""

import re

import pytest
from markdown_it import MarkdownIt

from cl_orl.config.registry import LEARNERS, STRATEGIES
from tests.docs.figures import untraced
from tests.docs.snippets import PAGES
from tests.helpers import ROOT


def anchors(page):
    headings = re.findall(r"^#+ (.*)", page.read_text(encoding="utf-8"), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", text).lower().replace(" ", "-") for text in headings}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_every_link_leads_somewhere(page):
    html = MarkdownIt().enable("table").render(page.read_text(encoding="utf-8"))
    for link in re.findall(r'(?:href|src)="(?!https?:)([^"]*)"', html):
        file, _, anchor = link.partition("#")
        target = page.parent / file if file else page
        assert target.exists(), link
        assert not anchor or anchor in anchors(target), link


def test_the_readme_lists_every_page():
    readme = (ROOT / "README.md").read_text(encoding="utf-8")
    assert [page.name for page in PAGES[2:] if f"](docs/{page.name}) |" not in readme] == []


@pytest.mark.parametrize(("registry", "page"), [(LEARNERS, "learners"), (STRATEGIES, "strategies")])
def test_every_name_is_described(registry, page):
    text = (ROOT / "docs" / f"{page}.md").read_text(encoding="utf-8")
    assert [name for name in registry.built_in if f"`{name}`" not in text] == []


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_every_figure_in_a_table_is_its_own_row_s_in_the_report_linked_above(page):
    assert list(untraced(page.read_text(encoding="utf-8"), page.parent)) == []


@pytest.mark.parametrize(
    ("right", "wrong"),
    [
        pytest.param("| `joint` | 64.2", "| `none` | 64.2", id="another strategy's"),
        pytest.param("| `distill` | 100 | 87.2", "| `distill` | 10 | 87.2", id="another memory's"),
        pytest.param("| Performance | Forgetting |", "| Forgetting | Performance |", id="column"),
        pytest.param("| Cheetah: performance", "| Ant: performance", id="another sequence's"),
        pytest.param("/selectors/report.md", "/strategies/report.md", id="another report's"),
        pytest.param("[report](../results/reference/selectors/report.md)", "", id="no report's"),
        pytest.param("| 6,000 | 61.4 |", "| 6,000 | 61.5 |", id="without an interval"),
    ],
)
def test_a_misplaced_figure_is_noticed(right, wrong):
    text = (ROOT / "docs" / "results.md").read_text(encoding="utf-8")
    assert list(untraced(text.replace(right, wrong), ROOT / "docs"))
