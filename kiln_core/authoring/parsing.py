"""Read an author's code without running it: parse it, quote it, and find its undefined names."""

import ast
import builtins
import symtable
from collections.abc import Iterator

from kiln_core.store import Artifact, InvalidArtifact
from kiln_core.store.code_checks import parse as parse
from kiln_sandbox.loading import source_lines
from kiln_sandbox.program import quietly
from kiln_sandbox.secrets import mask

# A kernel adds these to `builtins`; the sandbox's Python has none of them.
KERNEL_BUILTINS = {"display", "get_ipython", "__IPYTHON__", "_", "execfile", "runfile"}
FUNCTIONS = (ast.FunctionDef, ast.AsyncFunctionDef)
MODULE_NAMES = {"__file__", "__builtins__", "__annotations__", "__class__"}


class CodeError(InvalidArtifact):
    """A fault in the author's code. `line` is numbered as the gutter shows it."""

    def __init__(self, message: str, line: int | None = None) -> None:
        super().__init__(mask(message), "code", line)

    def _render_traceback_(self) -> list[str]:
        return [str(self)]


def quote(artifact: Artifact, line: int) -> str:
    """Quote one line of an artifact's code, as a traceback would show it."""
    text = source_lines(artifact.code)[line - artifact.origin.first_line]
    return f'  File "<{artifact.kind} {artifact.key}>", line {line}\n    {text.strip()}'


def undefined_names(code: str, first_line: int = 1) -> dict[str, int]:
    """Return the names that the code reads but never defines, each with its first line."""
    with quietly():
        module = symtable.symtable(code, "<cell>", "exec")
    known = (set(vars(builtins)) - KERNEL_BUILTINS) | MODULE_NAMES
    read = set()
    for table in _tables(module):
        for symbol in table.get_symbols():
            if table is module or symbol.is_global():
                if symbol.is_assigned() or symbol.is_imported():
                    known.add(symbol.get_name())
                elif symbol.is_referenced():
                    read.add(symbol.get_name())
    missing = read - known
    nodes = list(ast.walk(parse(code))) if missing else []
    if any(isinstance(node, ast.alias) and node.name == "*" for node in nodes):
        return {}
    uses = [(node.lineno, node.id) for node in nodes if isinstance(node, ast.Name)]
    lines: dict[str, int] = {}
    for line, name in sorted(uses):
        if name in missing:
            lines.setdefault(name, line + first_line - 1)
    return lines


def _tables(table: symtable.SymbolTable) -> Iterator[symtable.SymbolTable]:
    yield table
    for child in table.get_children():
        yield from _tables(child)
