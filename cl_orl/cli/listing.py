"""`cl-orl list`"""

import json
from typing import Annotated

import typer

from cl_orl.errors import unknown_name

_KINDS = ("datasets", "algorithms", "strategies", "selectors")


def list_names(
    kind: Annotated[str | None, typer.Argument(help=f"One of {', '.join(_KINDS)}.")] = None,
    as_json: Annotated[bool, typer.Option("--json", help="Print an array of the names.")] = False,
) -> None:
    """List the names that the options take."""
    from cl_orl.config.registry import BEST

    if kind is not None and (kind := kind.lower()) not in _KINDS:
        raise unknown_name("kind of name", kind, _KINDS)
    sections = {name: _summaries(name) for name in ([kind] if kind else _KINDS)}
    if as_json:
        print(json.dumps(list(dict.fromkeys(n for names in sections.values() for n in names))))
        return
    for title, summaries in sections.items():
        width = max(map(len, summaries))
        print(title, *(f"  {name:{width}}  {text}" for name, text in summaries.items()), sep="\n")
        if title == "datasets":
            print("  and official ids, such as hopper-medium-v2 or mujoco/hopper/medium-v0")
        if title == "algorithms":
            print("  and d3rlpy's own, such as d3rlpy:ReBRAC or d3rlpy:AWAC")
        if title == "strategies":
            print(f"  and best, which stands for {BEST}")


def _summaries(kind: str) -> dict[str, str]:
    from cl_orl.config.registry import LEARNERS, SELECTORS, STRATEGIES
    from cl_orl.tasks.sequence_file import built_in_sequences, read_sequence

    if kind == "datasets":
        return {
            name: read_sequence(path).description for name, path in built_in_sequences().items()
        }
    (registry,) = (it for it in (LEARNERS, STRATEGIES, SELECTORS) if it.plural == kind)
    return {name: entry.summary for name, entry in registry.entries.items()}
