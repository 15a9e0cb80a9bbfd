"""The rule that every command follows: an option that takes one value is given once."""

from collections import Counter
from collections.abc import Callable
from typing import Any, TypeVar

import typer
from typer.core import TyperCommand

from cl_orl.errors import UsageError

Function = TypeVar("Function", bound=Callable[..., Any])


class App(typer.Typer):
    """A group of commands, none of which lets a repeated option replace its earlier value."""

    def command(self, name: str | None = None, **options: Any) -> Callable[[Function], Function]:
        options.setdefault("cls", _Command)
        return super().command(name, **options)


class _Command(TyperCommand):
    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        _, _, given = self.make_parser(ctx).parse_args(list(args))
        for option, times in Counter(given).items():
            if times > 1 and not option.multiple:
                names = " or ".join([*option.opts, *option.secondary_opts])
                raise UsageError(
                    f"{names} is given {times} times, and `{ctx.command_path}` takes it once. "
                    "Keep the one that you mean."
                )
        return super().parse_args(ctx, args)
