"""The manual's links, names and quoted tables."""

import json
import re
from statistics import fmean

import pytest
from markdown_it import MarkdownIt

from cl_orl.config.registry import LEARNERS, STRATEGIES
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
    pages = [page.name for page in PAGES[2:] if page.name != "index.md"]  # The site's own README.
    assert [name for name in pages if f"](docs/{name}) |" not in readme] == []


@pytest.mark.parametrize(("registry", "page"), [(LEARNERS, "learners"), (STRATEGIES, "strategies")])
def test_every_name_is_described(registry, page):
    text = (ROOT / "docs" / f"{page}.md").read_text(encoding="utf-8")
    assert [name for name in registry.built_in if f"`{name}`" not in text] == []


def tables(text):
    """Each table's rows of cells."""
    for found in re.findall(r"(?:^\|.*\n)+", text, re.MULTILINE):
        lines = [line.strip()[1:-1].split("|") for line in found.splitlines()]
        head, _, *body = ([cell.strip(" *") for cell in line] for line in lines)
        yield [head, *body]


def test_the_scores_of_the_defaults_are_the_stored_ones():
    stored = json.loads((ROOT / "results/reference/benchmarks/defaults.json").read_bytes())
    text, checked = (ROOT / "docs" / "defaults.md").read_text(encoding="utf-8"), 0
    for head, *body in tables(text):
        for row in body:
            for heading, cell in zip(head[1:], row[1:], strict=True):
                first, column = (" ".join(re.findall("`(.+?)`", x)) for x in (row[0], heading))
                if column and cell:
                    is_strategy = head[0].startswith("Strategy")
                    name = "{1} all bc {0} " if is_strategy else "{0} {1} none "
                    own = name.format(first, column) + "per_task "
                    seeds = re.findall(r"\d+", head[0])  # The first heading names them.
                    scores = [x for seed in seeds for x in stored[own + seed]["scores"]]
                    assert float(cell) == pytest.approx(fmean(scores), abs=0.501), own
                    checked += 1
    assert checked > 100
