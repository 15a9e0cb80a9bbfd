"""The manual's links, names and quoted tables."""

import re

import pytest
from markdown_it import MarkdownIt

from cl_orl.experiment.registry import LEARNERS, STRATEGIES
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
def test_every_estimate_in_a_table_is_in_a_reference_report(page):
    estimate = re.compile(r"-?\d+\.\d ± \d+\.\d")
    reports = (ROOT / "results" / "reference").glob("*/report.md")
    known = {x for file in reports for x in estimate.findall(file.read_text(encoding="utf-8"))}
    rows = re.findall(r"^\|.*", page.read_text(encoding="utf-8"), re.MULTILINE)
    assert set(estimate.findall("".join(rows))) <= known
