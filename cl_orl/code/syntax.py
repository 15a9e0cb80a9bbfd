"""What a source file says, apart from its comments, docstrings and layout."""

import ast
import hashlib
from functools import lru_cache
from typing import Any, NamedTuple

SEARCH_SPACE = "search_space"
"""The class attribute that says what to tune. It decides which runs are made, and no number."""


class Syntax(NamedTuple):
    """The part of a source file that can change a number."""

    sha256: str
    imports: tuple[str, ...]
    """Every name that it imports anywhere. `from a import b` gives `a` and `a.b`, and a relative
    import keeps its leading dots."""


@lru_cache(maxsize=4096)
def syntax_of(source: bytes) -> Syntax:
    """Parse a file. The hash is the same in every version of Python, which `ast.dump` is not."""
    words: list[str] = []
    imports: list[str] = []

    def visit(node: Any) -> None:
        if isinstance(node, list):
            for item in node:
                visit(item)
        elif not isinstance(node, ast.AST):
            words.append(ascii(node))
        elif not _does_nothing(node):
            if isinstance(node, ast.Import | ast.ImportFrom):
                imports.extend(_names(node))
            if isinstance(node, ast.ClassDef):
                node.body = [ast.Pass() if _is_search_space(x) else x for x in node.body]
            words.append(f"({type(node).__name__}")
            for field in node._fields:
                # Newer versions add fields, which older syntax leaves empty.
                if (value := getattr(node, field, None)) not in (None, []):
                    words.append(f"{field}=")
                    visit(value)
            words.append(")")

    visit(ast.parse(source))
    return Syntax(hashlib.sha256(" ".join(words).encode()).hexdigest(), tuple(imports))


def _does_nothing(node: ast.AST) -> bool:
    is_docstring = isinstance(node, ast.Expr) and isinstance(node.value, ast.Constant)
    return is_docstring or isinstance(node, ast.Pass)


def _is_search_space(node: ast.AST) -> bool:
    """Whether a class's statement only assigns its search space, and calls nothing to do so."""
    if not isinstance(node, ast.Assign | ast.AnnAssign):
        return False
    targets = node.targets if isinstance(node, ast.Assign) else [node.target]
    acts = any(isinstance(part, ast.Call | ast.NamedExpr) for part in ast.walk(node))
    return [*map(ast.unparse, targets)] == [SEARCH_SPACE] and not acts


def _names(node: ast.Import | ast.ImportFrom) -> list[str]:
    if isinstance(node, ast.Import):
        return [alias.name for alias in node.names]
    module = "." * node.level + (node.module or "")
    prefix = f"{module}." if node.module else module
    return [module, *(prefix + alias.name for alias in node.names)]
