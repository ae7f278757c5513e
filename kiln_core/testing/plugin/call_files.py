"""Let an artifact under test see the files that a real call sees, and none of its tests' own."""

from __future__ import annotations

import ast
import functools
import inspect
import os
import shutil
import threading
from collections.abc import Callable, Iterator
from contextlib import chdir, contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory, mkdtemp
from typing import Any

from kiln_sandbox.carried import CarriedFolder


class CallFiles:
    """A copy of an artifact's carried files, and a working directory that leads to them."""

    def __init__(self, folder: str, names: list[str]) -> None:
        self._root = TemporaryDirectory(prefix="kiln-call-", ignore_cleanup_errors=True)
        files = {name: Path(folder, name).read_bytes() for name in names}
        self._carried = CarriedFolder(os.path.realpath(self._root.name), files, {})
        self.path = self._carried.path
        self.tests_start_in = ""
        self._lock = threading.Lock()
        self._running = 0
        self._scratch: str | None = None

    def close(self) -> None:
        self._root.cleanup()

    def _new_scratch(self) -> str:
        scratch = mkdtemp(dir=self._root.name)
        self._carried.link_into(scratch)
        return scratch

    @contextmanager
    def in_fresh_folder(self) -> Iterator[None]:
        with chdir(scratch := self._new_scratch()):
            yield
        shutil.rmtree(scratch, ignore_errors=True)

    @contextmanager
    def as_in_a_call(self) -> Iterator[None]:
        """Work in a scratch folder meanwhile, unless the test has chosen a folder itself."""
        with self._lock:
            if moves := bool(self._running) or os.getcwd() == self.tests_start_in:
                self._scratch = self._scratch or self._new_scratch()
                os.chdir(self._scratch)
                self._running += 1
        try:
            yield
        finally:
            with self._lock:
                self._running -= moves
                if moves and not self._running:
                    os.chdir(self.tests_start_in)

    def around(self, function: Callable[..., Any]) -> Callable[..., Any]:
        """Return an entry point that runs as in a call."""

        def call(*args: Any, **kwargs: Any) -> Any:
            __tracebackhide__ = True
            with self.as_in_a_call():
                return function(*args, **kwargs)

        async def acall(*args: Any, **kwargs: Any) -> Any:
            __tracebackhide__ = True
            with self.as_in_a_call():
                return await function(*args, **kwargs)

        return functools.wraps(function)(acall if inspect.iscoroutinefunction(function) else call)


def required_modules(tree: ast.Module) -> set[str]:
    """Return the top-level modules that code imports, other than under a `try` or an `if`."""
    nodes: list[ast.AST] = list(tree.body)
    found = set()
    for node in nodes:
        if isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef):
            nodes += node.body
        elif isinstance(node, ast.Import):
            found |= {alias.name.partition(".")[0] for alias in node.names}
        elif isinstance(node, ast.ImportFrom) and node.module and not node.level:
            found.add(node.module.partition(".")[0])
    return found
