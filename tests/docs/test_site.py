"""The manual as a site: its API reference, and its links to the repository's files."""

import inspect
import pkgutil
import re
import shutil
import subprocess
import sys

import pytest

import cl_orl
from tests.helpers import ROOT

LISTED = re.findall(r"^::: (\S+)", (ROOT / "docs/api.md").read_text(encoding="utf-8"), re.MULTILINE)
COMMANDS = ("run", "sweep", "tune", "report", "reporting.api.Report")
"""Their arguments are the options of a command, which its own page explains."""


def test_the_api_page_has_every_public_name():
    assert [name for name in cl_orl.__all__ if f"cl_orl.{name}" not in LISTED] == []


def functions_of(name):
    """The function of this name, or the public methods that the class itself defines."""
    if inspect.isfunction(found := pkgutil.resolve_name(name)):
        return [found]
    own = [getattr(found, key, None) for key in vars(found)]
    methods = [x for x in own if inspect.isfunction(x) or inspect.ismethod(x)]
    return [x for x in methods if x.__name__[0] != "_" and x.__module__.startswith("cl_orl")]


@pytest.mark.parametrize("name", [x for x in LISTED if x.removeprefix("cl_orl.") not in COMMANDS])
def test_docstrings_name_every_argument(name):
    assert pkgutil.resolve_name(name).__doc__
    unexplained = [
        f"{function.__name__}({argument})"
        for function in functions_of(name)
        for argument in inspect.signature(function).parameters.keys() - {"self"}
        if not re.search(rf"`{argument}\b|\b{argument}:", inspect.getdoc(function) or "")
    ]
    assert unexplained == []


def test_a_link_into_the_repository_leads_to_a_page_of_the_site(tmp_path):
    pytest.importorskip("mkdocs")
    files = {
        "mkdocs.yml": "site_name: x\nuse_directory_urls: false\nhooks: [scripts/site_files.py]",
        "docs/index.md": "[notes](../NOTES.md#first) `[code](../absent.py)`",
        "NOTES.md": "# First\n\n[source](scripts/site_files.py) [home](docs/index.md)",
    }
    for folder in ("docs", "scripts"):
        (tmp_path / folder).mkdir()
    shutil.copy(ROOT / "scripts/site_files.py", tmp_path / "scripts")
    for name, text in files.items():
        (tmp_path / name).write_text(text)
    command = [sys.executable, "-m", "mkdocs", "build", "--strict"]
    subprocess.run(command, cwd=tmp_path, check=True)
    pages = ("index", "repository/NOTES", "repository/scripts/site_files.py")
    home, notes, source = ((tmp_path / f"site/{x}.html").read_text("utf-8") for x in pages)
    assert 'href="repository/NOTES.html#first"' in home
    assert "[code](../absent.py)" in home
    assert '<a href="scripts/site_files.py.html">source' in notes
    assert '<a href="../index.html">home' in notes
    assert "def on_files" in source

    (tmp_path / "docs/index.md").write_text("[gone](../absent.py)")
    broken = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert broken.returncode
    assert "absent.py, which is not in the repository" in broken.stderr
