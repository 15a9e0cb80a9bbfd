import ast
from graphlib import TopologicalSorter

from tests.helpers import ROOT


def imports_by_module():
    """What each module of algos/ and core/ imports, in functions and for type checkers too."""
    imports = {}
    for path in [*ROOT.glob("cl_orl/algos/**/*.py"), *ROOT.glob("cl_orl/core/**/*.py")]:
        module = ".".join(path.relative_to(ROOT).with_suffix("").parts).removesuffix(".__init__")
        imports[module] = names = set()
        for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
            if isinstance(node, ast.Import):
                names |= {alias.name for alias in node.names}
            elif isinstance(node, ast.ImportFrom):
                names |= {node.module, *(f"{node.module}.{alias.name}" for alias in node.names)}
    return imports


def test_no_modules_import_each_other_in_a_circle():
    order = list(TopologicalSorter(imports_by_module()).static_order())  # It names any circle.
    assert order.index("cl_orl.core.learner") < order.index("cl_orl.algos.bc")


def test_core_names_no_learner():
    core = [names for module, names in imports_by_module().items() if ".core" in module]
    assert not [name for name in set().union(*core) if name.startswith("cl_orl.algos")]
