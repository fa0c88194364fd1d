"""What import-linter cannot see: no module uses a private name of another."""

import ast
from pathlib import Path

import guiderail

PACKAGE = Path(guiderail.__file__).parent


def private_names(path):
    """Those that a module defines, and those that it takes from elsewhere."""
    defined, used = set(), set()
    for node in ast.walk(ast.parse(path.read_text("utf-8"))):
        if isinstance(node, ast.FunctionDef | ast.ClassDef):
            defined.add(node.name)
        elif isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store):
            defined.add(node.id)
        elif isinstance(node, ast.ImportFrom):
            used.update(alias.name for alias in node.names)
        elif isinstance(node, ast.Attribute):
            is_own = ast.unparse(node.value) == "self"
            (defined if is_own else used).add(node.attr)
    return [
        {name for name in names if name.startswith("_") and not name.endswith("__")}
        for names in (defined, used - defined)
    ]


def test_no_module_uses_a_private_name_of_another():
    names = {str(path.relative_to(PACKAGE)): private_names(path) for path in PACKAGE.rglob("*.py")}
    ours = set().union(*(defined for defined, _ in names.values()))
    assert len(ours) > 500
    # These are vLLM's, numba's and typing's, and happen to be spelt like some of ours.
    foreign = {"_backend", "_cache", "_fields", "_make", "_replace"}
    assert {module: found for module, (_, used) in names.items() if (found := used & ours - foreign)} == {}
