"""Imports run one way: kiln_nb -> kiln_core -> kiln_sandbox."""

import ast
from pathlib import Path

import pytest

ROOT = Path(__file__).parent.parent
JUPYTER = {"IPython", "ipykernel", "ipywidgets", "anywidget", "jupyterlab", "traitlets"}


def imports_in(file):
    for node in ast.walk(ast.parse(file.read_bytes())):
        if isinstance(node, ast.Import):
            yield from (alias.name.partition(".")[0] for alias in node.names)
        elif isinstance(node, ast.ImportFrom) and node.module:
            yield node.module.partition(".")[0]


@pytest.mark.parametrize(
    ("package", "forbidden"),
    [
        ("sandbox/kiln_sandbox", {"kiln_core", "kiln_nb", "pydantic", *JUPYTER}),
        ("kiln_core", {"kiln_nb", *JUPYTER}),
        ("kiln_nb/cli", JUPYTER),
    ],
)
def test_a_layer_imports_nothing_above_it(package, forbidden):
    files = list((ROOT / package).rglob("*.py"))
    assert files
    assert [(f.name, name) for f in files for name in imports_in(f) if name in forbidden] == []
