"""What a loaded function does, apart from its line numbers and its docstring."""

import dis
from collections.abc import Iterator
from functools import lru_cache
from pathlib import Path
from types import CodeType, FunctionType
from typing import Any

from cl_orl.errors import UsageError

_LAYOUT = ("NOP", "EXTENDED_ARG")


def nested(code: CodeType) -> Iterator[CodeType]:
    """This code, and that of every function, class or comprehension within it."""
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from nested(constant)


def instructions(code: CodeType) -> list[Any]:
    """Its arguments and instructions. Each version of Python has other ones."""
    kept = [each for each in dis.get_instructions(code) if each.opname not in _LAYOUT]

    def position(offset: int) -> int:
        return sum(each.offset < offset for each in kept)

    def argument(instruction: dis.Instruction) -> Any:
        value = instruction.argval
        if instruction.opcode in dis.hasjrel + dis.hasjabs:
            return position(value)
        if isinstance(value, frozenset):
            return sorted(map(repr, value))
        return instructions(value) if isinstance(value, CodeType) else repr(value)

    handlers = getattr(dis.Bytecode(code), "exception_entries", [])
    return [
        code.co_varnames[: code.co_argcount + code.co_kwonlyargcount],
        [(each.opname, argument(each)) for each in kept],
        [[position(offset) for offset in handler[:3]] for handler in handlers],
    ]


def place_in_file(function: FunctionType, file: Path) -> int:
    """Which of the file's functions of that name this is. It must be one of them."""
    code = function.__code__
    namesakes = [each for each in _compiled(file.read_bytes()) if each.co_name == code.co_name]
    try:
        return [*map(instructions, namesakes)].index(instructions(code))
    except ValueError:
        raise UsageError(
            f"{file} has changed since Python imported it, so a run would use the earlier "
            f"{function.__qualname__}. Reload that module, or restart Python."
        ) from None


@lru_cache(maxsize=256)
def _compiled(source: bytes) -> list[CodeType]:
    try:
        codes = nested(compile(source, "", "exec", dont_inherit=True))
    except SyntaxError:
        return []
    return sorted(codes, key=lambda code: code.co_firstlineno)
