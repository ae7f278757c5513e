"""Source to run, compiled once, with the imports that are worth keeping warm."""

import ast
import marshal
import threading
import warnings
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import cached_property, lru_cache
from itertools import takewhile
from typing import Any, NamedTuple

from kiln_sandbox.carried import Files, bytecode, bytecode_path, top_level_names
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
    """Compiled source. Keep it, since it remembers what its calls turned out to import.

    `names` are plain values to put among its globals. `imports` are kept warm besides the modules
    that its import statements name. `first_line` is the number of its first line. `files` are
    helper modules and data, which it alone can import and read. With `fixed_hashes`, sets of
    strings have the same order in every process that runs it.
    """

    def __init__(
        self,
        code: str,
        filename: str = "tool.py",
        module: str = "tool",
        first_line: int = 1,
        imports: Iterable[str] = (),
        names: Mapping[str, Any] | None = None,
        files: Files | None = None,
        fixed_hashes: bool = False,
    ) -> None:
        self.filename, self.files, self.fixed_hashes = filename, files, fixed_hashes
        self._own_names = top_level_names(files or {})
        self.source = padded(code, first_line)
        with quietly():
            tree = ast.parse(self.source, filename)
            compiled = compile(tree, filename, "exec", dont_inherit=True, optimize=0)
        helpers = _helpers(files or {})
        self.compiled_files = {bytecode_path(name): each.pyc for name, each in helpers.items()}
        prepares = _prepares(code, tree) or any(each.prepares for each in helpers.values())
        possible = [*_imported(tree), *(name for h in helpers.values() for name in h.imports)]
        certain = _through_helpers(list(_certain(tree)), helpers)
        possible, certain = ([] if prepares else self._not_own(e) for e in (possible, certain))
        given = tuple(imports)
        self.imports = tuple(dict.fromkeys([*given, *possible]))
        self.always_imports = tuple(dict.fromkeys([*given, *certain]))
        """The modules of `imports` that every call imports, so that none need be hidden."""
        module_to_run = compiled, self.source, filename, module, dict(names or {})
        self.payload = marshal.dumps((self.always_imports, self._own_names, module_to_run))
        self.learned: tuple[str, ...] = ()
        self.learns = not prepares

    @cached_property
    def packages(self) -> frozenset[str]:
        """The top-level names that its source mentions in imports, or that its calls imported."""
        stated = imported_names(self.source)
        if self.files:
            stated |= {name.partition(".")[0] for name in self.imports}
        return frozenset(stated - self._own_names)

    def _not_own(self, modules: Iterable[str]) -> list[str]:
        """Leave out carried modules, whose names an installed package may have too."""
        return [name for name in modules if name.partition(".")[0] not in self._own_names]

    def learn(self, imports: Sequence[str]) -> None:
        """Take note of modules that a call had to import for itself."""
        if not (imports := self._not_own(imports)):
            return
        self.packages |= {name.partition(".")[0] for name in imports}
        if self.learns:
            learned = tuple(dict.fromkeys([*self.learned, *imports]))[:5000]
            if len(learned) > len(self.learned):
                self.learned = learned


class _Helper(NamedTuple):
    pyc: bytes
    imports: tuple[str, ...]
    certain: tuple[str, ...]
    prepares: bool


def _helpers(files: Files) -> dict[str, _Helper]:
    found = {name: _helper(name, files[name]) for name in files if name.endswith(".py")}
    return {name: helper for name, helper in found.items() if helper}


@lru_cache(maxsize=2048)
def _helper(name: str, source: bytes) -> _Helper | None:
    try:
        with quietly():
            tree = ast.parse(source, name)
            pyc = bytecode(tree, name)
    except (SyntaxError, ValueError, RecursionError, MemoryError):
        return None  # A call that imports it will word the error.
    prepares = _prepares(source.decode("latin-1"), tree)
    return _Helper(pyc, tuple(_imported(tree)), tuple(_certain(tree)), prepares)


def _through_helpers(modules: list[str], helpers: dict[str, _Helper]) -> list[str]:
    """Add what the helpers among these modules are certain to import in turn."""
    left = dict(helpers)
    for module in modules:
        path = ""
        for part in module.split(".") if left else ():
            for name in (f"{path}{part}.py", f"{path}{part}/__init__.py"):
                modules += left.pop(name).certain if name in left else ()
            path += f"{part}/"
    return modules


def _prepares(code: str, tree: ast.Module) -> bool:
    may_prepare = any(word in code for word in ("environ", *_IMPORT_SETTINGS))
    return may_prepare and any(map(_prepares_imports, ast.walk(tree)))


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
            body = node.body[1:] if ast.get_docstring(node) else node.body
            leading = list(takewhile(_is_import, body))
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
