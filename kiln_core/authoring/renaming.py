"""Change the name by which code and its tests call a tool."""

import ast
import re
from collections.abc import Iterator, Mapping

from kiln_core.authoring.parsing import parse

_STUBS = ("kiln_tools.set", "kiln_tools.set_error", "kiln_tools.expect")
_NAMES_CALLED = re.compile(
    r"kiln_tools\.calls\[-?\d+\]\.name|\[(\w+)\.name for \1 in kiln_tools\.calls\]"
)


def with_tools_renamed(code: str, names: Mapping[str, str]) -> str:
    """Rename each `tools.old`, each stub of "old", and each check that "old" was called."""
    try:
        tree = parse(code)
    except (SyntaxError, ValueError):
        return code
    lines = code.encode().splitlines(keepends=True)  # The tree counts columns in bytes.
    for line, end, old in sorted(_mentions(tree), reverse=True):
        if old in names:
            before, found, after = lines[line - 1][:end].rpartition(old.encode())
            renamed = before + names[old].encode() + after if found else after
            lines[line - 1] = renamed + lines[line - 1][end:]
    return b"".join(lines).decode()


def _mentions(tree: ast.AST) -> Iterator[tuple[int, int, str]]:
    """Yield the line, the end column and the name of each tool that the code mentions."""
    modules = {"kiln.tools", "kiln.async_tools"}
    for node in ast.walk(tree):
        if isinstance(node, ast.ImportFrom) and node.module == "kiln":
            modules |= {alias.asname or alias.name for alias in node.names}
        elif isinstance(node, ast.alias) and node.asname and node.name in modules:
            modules.add(node.asname)
    for node in ast.walk(tree):
        found: list[tuple[ast.expr, object]] = []
        if isinstance(node, ast.Attribute) and ast.unparse(node.value) in modules:
            found = [(node, node.attr)]
        elif isinstance(node, ast.Call) and ast.unparse(node.func) in _STUBS and node.args:
            found = [(node.args[0], getattr(node.args[0], "value", ""))]
        elif isinstance(node, ast.Compare) and _NAMES_CALLED.fullmatch(ast.unparse(node.left)):
            expected = ast.walk(node.comparators[0])
            found = [(each, each.value) for each in expected if isinstance(each, ast.Constant)]
        for place, name in found:
            if place.end_lineno and place.end_col_offset:
                yield place.end_lineno, place.end_col_offset, str(name)


def names_as_text(code: str, name: str) -> bool:
    """Return whether the code holds the name in quotes, as a call by `getattr` would."""
    return bool(re.search(rf"""(["']){re.escape(name)}\1""", code))
