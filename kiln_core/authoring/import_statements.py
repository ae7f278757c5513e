"""Read the import statements of Python source, without running it."""

import ast
import re
from functools import lru_cache
from typing import NamedTuple

from kiln_core.authoring.parsing import parse

_BY_NAME = re.compile(rb"""(?:import_module|__import__)\(\s*["']([\w.]+)["']\s*[,)]""")
_AT_RUN_TIME = re.compile(rb"import_module\(|__import__\(|iter_modules\(|walk_packages\(")


class Imports(NamedTuple):
    modules: tuple[str, ...]
    """The modules' absolute names. `from a import b` gives a and a.b, since b may be a module."""
    chooses_at_run_time: bool


@lru_cache(maxsize=2048)
def imports_of(source: bytes, path: str = "") -> Imports:
    """List what a file may import. `path` places it in its package, for relative imports."""
    try:
        code = source.decode() if source.isascii() else source  # As text, it may be parsed already.
        nodes: list[ast.AST] = [parse(code)] if b"import" in source else []
    except (SyntaxError, ValueError, RecursionError, MemoryError):
        nodes = []  # The call that imports it will word the error.
    package = path.split("/")[:-1]
    by_name = [name.decode() for name in _BY_NAME.findall(source)]
    modules = list(by_name)
    for node in nodes:
        for block in ("body", "orelse", "finalbody", "handlers", "cases"):
            nodes += getattr(node, block, ())
        if isinstance(node, ast.Import):
            modules += [alias.name for alias in node.names]
        elif isinstance(node, ast.ImportFrom) and node.level <= len(package):
            above = package[: len(package) + 1 - node.level] if node.level else []
            home = ".".join(filter(None, [*above, node.module]))
            modules += [home, *(f"{home}.{alias.name}" for alias in node.names)]
    absolute = [name for name in by_name if not name.startswith(".")]
    is_dynamic = len(_AT_RUN_TIME.findall(source)) > len(absolute)
    return Imports(tuple(dict.fromkeys(modules)), is_dynamic)
