"""What holds for the source as a whole."""

import ast
import doctest
import graphlib
import importlib
import re
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
SOURCES = {
    ".".join(path.relative_to(ROOT).with_suffix("").parts).removesuffix(".__init__"): (
        path.read_text("utf-8")
    )
    for path in sorted(ROOT.glob("rescore/**/*.py"))
}


def imports(source):
    """The modules that it imports, even within a function or only for annotations."""
    for node in ast.walk(ast.parse(source)):
        if isinstance(node, ast.Import):
            yield from (each.name for each in node.names)
        elif isinstance(node, ast.ImportFrom):
            names = (f"{node.module}.{each.name}" for each in node.names)
            yield from (name if name in SOURCES else node.module for name in names)


def test_no_modules_import_each_other():
    # The top module is left out: it gives the public names, and loads each only on demand.
    graph = {name: set(imports(source)) for name, source in SOURCES.items() if name != "rescore"}
    assert "rescore.text.alignment" in graph["rescore.metrics.wer"]
    graphlib.TopologicalSorter(graph).prepare()  # raises an error that names the cycle


@pytest.mark.parametrize("name", [name for name, source in SOURCES.items() if ">>> " in source])
def test_the_examples_in_docstrings_run(name):
    failed, attempted = doctest.testmod(importlib.import_module(name))
    assert attempted and not failed


def test_the_architecture_names_files_that_exist():
    named = re.findall(r"`([\w/]+\.py)`", (ROOT / "docs/architecture.md").read_text())
    missing = [x for x in named if not (ROOT / x).exists() and not (ROOT / "rescore" / x).exists()]
    assert named and not missing
