"""MkDocs hooks that bring into the site the repository's files to which the manual links.

A link such as `../examples/lora.py` works as it stands in the repository. On the site it leads
to a page under `repository/` that shows the file, so the site needs no address of the repository.
"""

import posixpath
import re
from collections.abc import Callable
from pathlib import Path

from mkdocs.config.defaults import MkDocsConfig
from mkdocs.exceptions import PluginError
from mkdocs.structure.files import File, Files, InclusionLevel
from pygments.formatters import HtmlFormatter

ROOT = Path(__file__).resolve().parent.parent
DOCS = ROOT / "docs"
_CODE_OR_LINK = re.compile(r"(`+).*?\1|(?<=\]\()(?!\w+:)(?P<target>[^\s)#]+)", re.DOTALL)
_AS_THEY_ARE = (".png", ".svg", ".pdf")


def on_files(files: Files, config: MkDocsConfig) -> Files:
    """Point every page's links at the site's files, and add those that are not under docs/."""
    waiting = [DOCS / file.src_uri for file in files.documentation_pages()]

    def add(path: Path) -> None:
        if files.get_file_from_path(uri := _uri(path)):
            return
        source = {"abs_src_path": str(path)} if path.suffix in _AS_THEY_ARE else {"content": ""}
        files.append(File.generated(config, uri, **source, inclusion=InclusionLevel.NOT_IN_NAV))
        if path.suffix not in _AS_THEY_ARE:
            waiting.append(path)

    while waiting:
        path = waiting.pop()
        files.src_uris[_uri(path)].content_string = _relinked(_markdown(path), path, add)
    colours = HtmlFormatter().get_style_defs(".highlight")
    files.append(File.generated(config, "pygments.css", content=colours))
    return files


def _uri(path: Path) -> str:
    """Where a file or folder of the repository is on the site."""
    if path.is_relative_to(DOCS):
        return path.relative_to(DOCS).as_posix()
    ending = "" if path.suffix in (".md", *_AS_THEY_ARE) else ".md"
    return f"repository/{path.relative_to(ROOT).as_posix()}{ending}"


def _markdown(path: Path) -> str:
    """A page as it is, another file as a block of code, and a folder as a list of its entries."""
    title = f"# `{path.relative_to(ROOT).as_posix()}`\n\n"
    if path.is_dir():
        names = sorted(x.name + "/" * x.is_dir() for x in path.glob("[!._]*"))
        return title + "".join(f"- `{name}`\n" for name in names)
    text = path.read_text(encoding="utf-8")
    return text if path.suffix == ".md" else f"{title}`````{path.suffix[1:]}\n{text}\n`````\n"


def _relinked(markdown: str, page: Path, add: Callable[[Path], None]) -> str:
    """The page with each link in the site's terms. `add` gets each file that it links to."""

    def relink(found: re.Match[str]) -> str:
        if not found["target"]:
            return found[0]
        target = (page.parent / found["target"]).resolve()
        if not (target.exists() and target.is_relative_to(ROOT)):
            raise PluginError(f"{page} links to {found['target']}, which is not in the repository.")
        add(target)
        return posixpath.relpath(_uri(target), posixpath.dirname(_uri(page)) or ".")

    return _CODE_OR_LINK.sub(relink, markdown)
