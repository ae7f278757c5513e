"""What to say of the mistakes that are usual in an artifact's tests."""

from __future__ import annotations

import ast
from collections.abc import Iterator

from kiln_core.testing.folders import KINDS

BAD_ARGUMENTS = "pytest refused its arguments:"
_ENTRY_POINTS = {"tool": "run", "scorer": "score"}


def import_advice(error: BaseException, kind: str) -> str | None:
    """For a test that reached for its artifact by the wrong name."""
    if not isinstance(error, NameError | ModuleNotFoundError):
        return None
    if error.name in KINDS.values():
        return f"A test reaches this {kind} with `import {kind}`."
    if isinstance(error, NameError) and error.name == _ENTRY_POINTS.get(kind, ""):
        return f"A test reaches it with `from {kind} import {error.name}`."
    return None


def redefined_tests(scope: ast.Module | ast.ClassDef) -> Iterator[tuple[int, str]]:
    """pytest silently runs only the last of two tests with one name."""
    lines: dict[str, int] = {}
    for node in scope.body:
        if isinstance(node, ast.ClassDef):
            yield from redefined_tests(node)
        if isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef | ast.ClassDef):
            if node.name in lines and node.name.startswith(("test", "Test")):
                earlier = f"the one on line {lines[node.name]} never runs"
                yield node.lineno, f"{node.name} is defined again, so {earlier}. Rename one."
            lines[node.name] = node.lineno
