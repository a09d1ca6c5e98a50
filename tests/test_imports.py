"""Imports run one way."""

import ast
from graphlib import TopologicalSorter
from pathlib import Path

ROOT = Path(__file__).parents[1]
FILES = {".".join(path.relative_to(ROOT).with_suffix("").parts): path for path in (ROOT / "gpuens").rglob("*.py")}


def imported(path):
    """The modules of gpuens that a file imports, also inside its functions."""
    for node in ast.walk(ast.parse(path.read_text("utf-8"))):
        if isinstance(node, ast.ImportFrom):
            yield from FILES.keys() & {node.module, *(f"{node.module}.{alias.name}" for alias in node.names)}


def test_neither_modules_nor_packages_import_in_a_circle():
    modules = {name: set(imported(path)) for name, path in FILES.items() if name != "gpuens.__init__"}
    packages = {}
    for name, needed in modules.items():
        package = name.split(".")[1]
        packages.setdefault(package, set()).update({other.split(".")[1] for other in needed} - {package})
    assert "engine" in packages["study"]
    for graph in (modules, packages):
        TopologicalSorter(graph).prepare()  # raises CycleError
