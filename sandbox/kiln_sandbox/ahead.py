"""Run a program's top level ahead of its next call, where nothing could tell the difference.

Defining a pydantic model takes several times as long as the rest of a call. The process is as
fresh as any other, and serves one call.
"""

import ast
import threading
from collections import OrderedDict, deque
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor, wait
from contextlib import suppress
from dataclasses import dataclass, field

from kiln_sandbox.process import Process
from kiln_sandbox.process_source import ProcessSource
from kiln_sandbox.program import Program, quietly

MOST_PROGRAMS = 16
_READY = 2
_AFTER_CALLS = 3  # Code that is still being edited is seldom called this often.
_PATIENCE = 0.05
# What a declaration calls. None of these reads the clock, a file or anything else that may change.
_DECLARING = """
    Field field ConfigDict dataclass field_validator model_validator field_serializer auto unique
    computed_field validate_call AfterValidator BeforeValidator StringConstraints TypeVar NewType
    conint confloat constr conlist Decimal compile frozenset property classmethod staticmethod
    cache lru_cache cached_property getLogger
    vars globals
""".split()  # noqa: SIM905
Loading = Future[Process | None]


@dataclass
class _Queue:
    source: ProcessSource
    calls: int = 0
    is_suitable: bool | None = None
    loading: deque[Loading] = field(default_factory=deque)

    def close(self) -> None:
        self.is_suitable = False
        while self.loading:
            self.loading.pop().add_done_callback(_close)


class LoadedAhead:
    """A supply of loaded processes for the programs that were called most recently."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._queues: OrderedDict[Program, _Queue] = OrderedDict()
        self._threads = ThreadPoolExecutor(_READY, "kiln-ahead")

    def take(
        self, program: Program, source: ProcessSource, start: Callable[[], Process], timeout: float
    ) -> Process | None:
        """Return a loaded process of this source if there is one, and start on the next."""
        with self._lock:
            queue = self._queue(program, source)
            queue.calls += 1
            if queue.calls >= _AFTER_CALLS and queue.is_suitable is None:
                editable = source.setup.installation.editable.stamps(program.packages)
                queue.is_suitable = not editable and only_declares(program)
            if not queue.is_suitable:
                return None
            first = queue.loading.popleft() if queue.loading else None
            while len(queue.loading) < _READY:
                queue.loading.append(self._threads.submit(_load, start, timeout))
        if first is None:
            return None
        process = None
        try:
            if wait([first], _PATIENCE).done and not first.exception():
                if (loaded := first.result()) is None:
                    with self._lock:
                        queue.close()
                elif loaded.alive and not loaded.is_outdated():
                    process = loaded
        finally:
            if process is None:
                first.add_done_callback(_close)
        return process

    def _queue(self, program: Program, source: ProcessSource) -> _Queue:
        if (queue := self._queues.pop(program, None)) and queue.source is not source:
            queue.close()
            queue = None
        queue = self._queues[program] = queue or _Queue(source)
        if len(self._queues) > MOST_PROGRAMS:
            self._queues.popitem(last=False)[1].close()
        return queue

    def close(self) -> None:
        with self._lock:
            while self._queues:
                self._queues.popitem()[1].close()


def _load(start: Callable[[], Process], timeout: float) -> Process | None:
    """Start a process and run its top level. Return None if that failed, printed or was refused."""
    process = start()
    outcome = process.try_call("", {}, timeout, None, None)
    if outcome.failure or outcome.stdout or outcome.stderr or outcome.refusals:
        process.close()
        return None
    return process


def _close(loading: Loading) -> None:
    if not loading.exception() and (process := loading.result()):
        process.close()


def only_declares(program: Program) -> bool:
    """Return whether the top levels of a program and its helpers only define things."""
    try:
        trees = syntax_trees(program)
        harmless = set(_DECLARING).difference(*map(_given_new_meaning, trees))
        return all(name in harmless for tree in trees for name in called_at_once(tree))
    except RecursionError:
        return False


def syntax_trees(program: Program) -> list[ast.Module]:
    """Parse a program and its helpers. One that cannot be parsed cannot run, so it is left out."""
    files, trees = program.files or {}, []
    for source in (
        program.source.encode(),
        *(files[name] for name in files if name.endswith(".py")),
    ):
        with suppress(SyntaxError, ValueError), quietly():
            trees.append(ast.parse(source))
    return trees


def _given_new_meaning(tree: ast.AST) -> Iterator[str]:
    """Yield the names that the code defines, since the author's own `cache` could do anything."""
    for node in ast.walk(tree):
        if isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef | ast.ClassDef):
            yield node.name
        elif isinstance(node, ast.alias) and node.asname:
            yield node.asname
        elif isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store):
            yield node.id


def called_at_once(node: ast.AST) -> Iterator[str]:
    """Yield the name of each function that running this node calls at once."""
    callees = [node.func] if isinstance(node, ast.Call) else getattr(node, "decorator_list", [])
    for callee in callees:
        # A callee that is a call is met below. So is the `vars()` of `vars().update`.
        if not isinstance(callee, ast.Call) and not _updates_a_result(callee):
            yield getattr(callee, "id", getattr(callee, "attr", ""))
    later = node.body if isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef) else ()
    for child in () if isinstance(node, ast.Lambda) else ast.iter_child_nodes(node):
        if child not in later:
            yield from called_at_once(child)


def _updates_a_result(callee: ast.expr) -> bool:
    return (
        isinstance(callee, ast.Attribute)
        and callee.attr == "update"
        and isinstance(callee.value, ast.Call)
    )
