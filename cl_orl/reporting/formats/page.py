"""One HTML page that needs no other file."""

from base64 import b64encode

from jinja2 import Environment, PackageLoader, StrictUndefined

from cl_orl.reporting.tables.table import Document
from cl_orl.reporting.text import printable


def page(document: Document) -> str:
    environment = Environment(
        loader=PackageLoader(__package__, "."),
        autoescape=True,
        finalize=lambda value: printable(value) if isinstance(value, str) else value,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        keep_trailing_newline=True,
    )
    environment.filters["base64"] = lambda content: b64encode(content).decode()
    return environment.get_template("page.html.jinja").render(document=document)
