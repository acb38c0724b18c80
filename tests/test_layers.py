"""Imports point down the table in docs/development.md."""

import ast
from graphlib import TopologicalSorter

import compressor
from tests.helpers import ROOT

PACKAGE = ROOT / "compressor"
LAYERS = (
    "kernels", "models coding splitting recipes", "records", "outputs", "tokenizing", "corpus jobs",
    "cluster reporting training fitting evaluation exporting data analysis integrations", "cli",
)  # fmt: skip


def imports_of(name):
    """The other parts of `compressor` that a part names, also inside functions and for typing."""
    found, path = set(), PACKAGE / name
    for file in path.glob("*.py") if path.is_dir() else [path.with_suffix(".py")]:
        for node in ast.walk(ast.parse(file.read_text())):
            if isinstance(node, ast.Import | ast.ImportFrom):
                assert not getattr(node, "level", 0)
                opening = f"{node.module}." if isinstance(node, ast.ImportFrom) else ""
                found |= {opening + alias.name for alias in node.names}
    parts = {name.split(".")[1] for name in found if name.startswith("compressor.")}
    return {"tokenizing" if part in compressor._HOMES else part for part in parts} - {name}


def test_imports_point_down_and_form_no_circle():
    names = [path.stem for path in PACKAGE.iterdir() if path.suffix in ("", ".py")]
    graph = {name: imports_of(name) for name in names if not name.startswith("__")}
    TopologicalSorter(graph).prepare()
    level = {name: number for number, layer in enumerate(LAYERS) for name in layer.split()}
    assert {name for name in graph if (PACKAGE / name).is_dir()} == {*level, "bundled"}
    upward = [(a, b) for a in graph for b in graph[a] if level.get(b, 0) > level.get(a, 0)]
    assert not upward


def test_no_modules_import_each_other():
    files = [*PACKAGE.glob("*.py"), *PACKAGE.glob("*/*.py")]
    trees = {
        ".".join(file.relative_to(ROOT).with_suffix("").parts): ast.parse(file.read_text())
        for file in files
        if file.stem != "__init__"
    }
    graph = {
        name: trees.keys()
        & {
            imported
            for node in ast.walk(tree)
            if isinstance(node, ast.ImportFrom)
            for imported in (node.module, *(f"{node.module}.{one.name}" for one in node.names))
        }
        for name, tree in trees.items()
    }
    assert "compressor.tokenizing.tokenizer_folder" in graph["compressor.tokenizing.tokenizer"]
    TopologicalSorter(graph).prepare()
