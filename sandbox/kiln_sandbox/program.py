"""Source to run, compiled once, with the imports that are worth keeping warm."""

import ast
import marshal
import threading
import warnings
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import cached_property
from itertools import takewhile
from typing import Any

from kiln_sandbox.editable import imported_names
from kiln_sandbox.loading import padded

# Code that touches these may be preparing for an import, which then has to wait for the call.
_IMPORT_SETTINGS = {"os.environ", "sys.modules", "sys.path", "sys.meta_path"}
_MUTATORS = {"append", "clear", "extend", "insert", "pop", "setdefault", "update"}
_ENTRY_POINTS = {"run", "score"}
_filters_lock = threading.Lock()  # Two threads that put the filters back would leave them off.


@contextmanager
def quietly() -> Iterator[None]:
    """Hold back the compiler's warnings. The author hears of them when the code runs."""
    with _filters_lock, warnings.catch_warnings(action="ignore"):
        yield


class Program:
    """Make one and keep it: it also remembers what its calls turned out to import.

    `names` are plain values to put among its globals. `imports` are kept warm besides the
    modules that its import statements name. `first_line` is the number of its first line.
    """

    def __init__(
        self,
        code: str,
        filename: str = "tool.py",
        module: str = "tool",
        first_line: int = 1,
        imports: Iterable[str] = (),
        names: Mapping[str, Any] | None = None,
    ) -> None:
        self.filename = filename
        self.source = padded(code, first_line)
        with quietly():
            tree = ast.parse(self.source, filename)
            compiled = compile(tree, filename, "exec", dont_inherit=True, optimize=0)
        may_prepare = any(word in code for word in ("environ", *_IMPORT_SETTINGS))
        prepares = may_prepare and any(map(_prepares_imports, ast.walk(tree)))
        given = tuple(imports)
        self.imports = tuple(dict.fromkeys([*given, *(() if prepares else _imported(tree))]))
        self.always_imports = tuple(dict.fromkeys([*given, *(() if prepares else _certain(tree))]))
        """Those of `imports` that every call makes, and so may find made."""
        module_to_run = compiled, self.source, filename, module, dict(names or {})
        self.payload = marshal.dumps((self.always_imports, module_to_run))
        self.learned: tuple[str, ...] = ()
        self.learns = not prepares

    @cached_property
    def packages(self) -> frozenset[str]:
        """The top-level names that its source mentions in imports, or that its calls imported."""
        return frozenset(imported_names(self.source))

    def learn(self, imports: Sequence[str]) -> None:
        """Take note of modules that a call had to import for itself."""
        if not imports:
            return
        self.packages |= {name.partition(".")[0] for name in imports}
        if self.learns:
            learned = tuple(dict.fromkeys([*self.learned, *imports]))[:5000]
            if len(learned) > len(self.learned):
                self.learned = learned


def _certain(tree: ast.Module) -> Iterator[str]:
    """Yield the imports at the top level, and those with which the entry point begins."""
    for node in tree.body:
        leading = [node]
        if isinstance(node, ast.Try):
            leading = node.body[:1]
        elif (
            isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef) and node.name in _ENTRY_POINTS
        ):
            if isinstance(node, ast.AsyncFunctionDef):
                yield "asyncio"
            leading = list(takewhile(_is_import, node.body[bool(ast.get_docstring(node)) :]))
        for statement in filter(_is_import, leading):
            yield from _imported(statement)


def _is_import(node: ast.AST) -> bool:
    return isinstance(node, ast.Import | ast.ImportFrom)


def _imported(tree: ast.AST) -> Iterator[str]:
    nodes = [tree]
    for node in nodes:  # Statements only: expressions are most of a tree, and hold no imports.
        for block in ("body", "orelse", "finalbody", "handlers", "cases"):
            nodes += getattr(node, block, ())
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom) and node.module and not node.level:
            yield node.module
            yield from (f"{node.module}.{alias.name}" for alias in node.names if alias.name != "*")
        elif isinstance(node, ast.AsyncFunctionDef):
            yield "asyncio"


def _prepares_imports(node: ast.AST) -> bool:
    if isinstance(node, ast.Subscript):
        changes = not isinstance(node.ctx, ast.Load)
    elif isinstance(node, ast.Attribute):
        changes = node.attr in _MUTATORS
    else:
        return False
    if not changes or not isinstance(node.value, ast.Attribute | ast.Name):
        return False
    target = ast.unparse(node.value)
    return target in _IMPORT_SETTINGS or target == "environ"
