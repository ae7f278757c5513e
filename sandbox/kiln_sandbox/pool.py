"""Choose a warm process source for a program, keeping a bounded number of them."""

import os
import sys
import threading
from collections import OrderedDict
from collections.abc import Callable, Hashable, Iterable, Iterator
from contextlib import ExitStack, contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, replace
from weakref import WeakKeyDictionary

from kiln_sandbox import caches, installation, secrets, wire
from kiln_sandbox.cancel import Cancel
from kiln_sandbox.launch import Setup
from kiln_sandbox.outcome import Failure, StartFailed
from kiln_sandbox.policy import Grants, Limits
from kiln_sandbox.process_source import ProcessLost, ProcessSource
from kiln_sandbox.program import Program

MOST_TEMPLATES = 12
_to_retire: ContextVar[ExitStack | None] = ContextVar("to_retire", default=None)


@contextmanager
def new_interpreters() -> Iterator[None]:
    """Run this thread's calls in new interpreters, as forks of one template hash strings alike."""
    with ExitStack() as stack:
        stack.callback(_to_retire.reset, _to_retire.set(stack))
        yield


def wants_new_interpreters() -> bool:
    """Tell whether this thread is inside `new_interpreters`, where no kept process will do."""
    return _to_retire.get() is not None


class SourceCache:
    """Process sources by key. The one that has gone unused longest is retired to make room."""

    def __init__(self, size: int) -> None:
        self._size = size
        self._lock = threading.Lock()
        self._sources: OrderedDict[Hashable, ProcessSource] = OrderedDict()
        self._making: dict[Hashable, threading.Lock] = {}

    def _find(self, key: Hashable) -> ProcessSource | None:
        with self._lock:
            if (source := self._sources.get(key)) is None or source.retired:
                return None
            self._sources.move_to_end(key)
            return source

    def get(self, key: Hashable, make: Callable[[], ProcessSource]) -> ProcessSource:
        if (stack := _to_retire.get()) is not None:
            stack.callback((made := make()).retire)
            return made
        if source := self._find(key):
            return source
        try:
            with self._making.setdefault(key, threading.Lock()):
                if source := self._find(key):
                    return source
                source = make()
                with self._lock:
                    dropped = [old] if (old := self._sources.pop(key, None)) else []
                    self._sources[key] = source
                    if len(self._sources) > self._size:
                        dropped.append(self._sources.popitem(last=False)[1])
        finally:
            self._making.pop(key, None)
        for old in dropped:
            old.retire()
        return source

    def clear(self) -> None:
        with self._lock:
            sources, self._sources = self._sources, OrderedDict()
        for source in sources.values():
            source.retire()


@dataclass
class _Needs:
    """What a program's source must have imported, as far as we knew when we last looked."""

    learned: tuple[str, ...]
    modules: list[str]
    as_set: frozenset[str]
    family: Hashable
    """The key that programs must share to share a source: the same modules of the same libraries.

    One library can change another as it is imported, and a big one slows each fork.
    """


class Pool:
    def __init__(self, make_source: Callable[[Setup], ProcessSource]) -> None:
        self._make_source = make_source
        self._installation = installation.current()
        self._sources = SourceCache(MOST_TEMPLATES)
        self._needs: WeakKeyDictionary[Program, _Needs] = WeakKeyDictionary()
        self._cold: tuple[str, ...] = ()

    def setup(self, grants: Grants, limits: Limits) -> Setup:
        """Return the setup for a call, rereading whatever may have changed since the last one."""
        if (installed := installation.current()) is not self._installation:
            self._installation = installed
            self._needs, self._cold = WeakKeyDictionary(), ()
            self._sources.clear()
        paths = grants.read + grants.write
        variables = tuple(caches.variables_for(paths, grants.net)) if paths else ()
        if (zone := os.environ.get("TZ")) is not None:
            variables += (("TZ", zone),)
        variables += tuple(map(_variable, grants.env))
        files = tuple(map(_identity, paths))
        return Setup(self._installation, grants, limits, variables, files)

    def source(self, program: Program, setup: Setup, cancel: Cancel | None) -> ProcessSource:
        if program.fixed_hashes:
            setup = replace(setup, fixed_hashes=True)
        while True:
            needs = self._needs.get(program)
            if needs is None or needs.learned is not program.learned:
                needs = self._needs[program] = self._work_out(program)
            key = setup, needs.family, program.fixed_hashes
            source = self._sources.get(key, lambda: self._make_source(setup))
            try:
                is_warm = needs.as_set <= source.warmed
                if is_warm or (cold := source.warm(needs.modules, cancel)) is None:
                    source.get_ready(program.always_imports)
                    return source
            except ProcessLost:
                source.retire()
                raise
            self.keep_cold([cold])

    def keep_cold(self, modules: Iterable[str]) -> None:
        """Leave these for each call to import, until the installed packages change."""
        for name in modules:
            self._cold += (f"{name}.", f"{wire.PERHAPS}{_unmarked(name)}.")
        self._needs = WeakKeyDictionary()

    def _work_out(self, program: Program) -> _Needs:
        learned = program.learned
        # Much of what a cold library imports in turn would bring it in again.
        is_cold = any(
            f"{name}.".startswith(self._cold)
            for name in self._marked(program, program.imports + learned)
        )
        stated, found = (
            [
                name
                for name in self._marked(program, filter(self._installation.can_warm, names))
                if not f"{name}.".startswith(self._cold)
            ]
            for names in (program.always_imports + program.imports, () if is_cold else learned)
        )
        modules = list(dict.fromkeys(stated + found))
        named = {
            (name in program.always_imports, self._installation.module_in(_unmarked(name)))
            for name in stated
            if _is_library(name)
        }
        brought = [name for name in found if "." not in name and _is_third_party(name)]
        family: Hashable = frozenset([*named, *brought]) or bool(modules)
        unwarmed = () if program.learns else program.packages
        # These rules add a tenth to a light call, and the standard library has no use for them.
        if "/proc" in program.source or any(
            map(_is_third_party, (*program.imports, *learned, *unwarmed))
        ):
            modules.append(wire.OWN_DETAILS)
            family = family, wire.OWN_DETAILS
        return _Needs(learned, modules, frozenset(modules), family)

    def _marked(self, program: Program, names: Iterable[str]) -> Iterator[str]:
        """Mark the libraries that only some calls import. They stay cold if they patch others."""
        for name in names:
            is_optional = _is_third_party(name) and name not in program.always_imports
            yield wire.PERHAPS + name if is_optional else name

    def close(self) -> None:
        self._sources.clear()


def _unmarked(name: str) -> str:
    return name.removeprefix(wire.PERHAPS)


def _is_library(module: str) -> bool:
    top = module.partition(".")[0]
    return top not in sys.stdlib_module_names and top != "kiln_sandbox"


def _is_third_party(module: str) -> bool:
    return _is_library(module) and module.partition(".")[0] not in ("kiln", "kiln_ai", "kiln_core")


def _refuse(message: str) -> StartFailed:
    return StartFailed(Failure("arguments", "GrantError", message))


def _variable(name: str) -> tuple[str, str]:
    if (value := os.environ.get(name)) is None:
        raise _refuse(f"--env {name} is granted, but {name} is not set. Set it, or drop the grant.")
    secrets.remember(name, value)
    return name, value


def _identity(path: str) -> tuple[int, int]:
    try:
        status = os.stat(path)
    except OSError as error:
        raise _refuse(
            f"The granted path {path} cannot be opened ({error.strerror}). "
            "Create it, or grant a folder that exists."
        ) from None
    return status.st_dev, status.st_ino
