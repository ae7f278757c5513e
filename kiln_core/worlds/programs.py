"""Make the sandbox programs that run worlds and verifiers, and read their databases."""

import threading
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cache, lru_cache, partial
from types import CodeType
from typing import TYPE_CHECKING, Any

from kiln_core.store import Artifact, World
from kiln_core.store.carried import CarriedFiles
from kiln_core.store.world_tasks import timestamp_of
from kiln_core.worlds.errors import WorldFailed
from kiln_sandbox import Cancel, Failure, Program
from kiln_sandbox.loading import padded
from kiln_sandbox.program import quietly

if TYPE_CHECKING:
    from kiln_core.calls.engine import Engine

INSIDE = "kiln_core.guest.worlds"
LIBRARIES = ("fastapi", "jsonschema", "sqlalchemy", "time_machine")
# The same for every world, so that all of them are forked from one template.
WORLD_IMPORTS = (
    "kiln_core.guest.quick_jsonschema",
    *LIBRARIES[:3],
    "_strptime",
    f"{INSIDE}.server",
    f"{INSIDE}.warm_up",
)
COMMON_IMPORTS = ("datetime", "_strptime", "math", "re", f"{INSIDE}.tables", f"{INSIDE}.verifying")
PINNING_IMPORTS = (*COMMON_IMPORTS, f"{INSIDE}.pins")

_START = "<frozen start>"
_LEAVE_NO_TRACE = f"__import__('kiln_sandbox.loading').loading.SOURCES.pop({_START!r})\n"
_SERVE = f"from {INSIDE}.server import WorldServer\nhandle = WorldServer(*given, **settings).handle"
_VERIFY = f"""
from {INSIDE} import verifying
def verify(**arguments):
    return verifying.verify(*given, **settings, **arguments)
"""
_making = threading.Lock()


class _LoaderProgram(Program):
    """A few lines of ours that load an author's code. Failures quote the author's lines alone."""

    def __init__(
        self, ours: str, imports: tuple[str, ...], source: "Source", **settings: object
    ) -> None:
        code, filename, first_line, files = source
        names = {"given": (code, filename, first_line), "settings": settings}
        start = _LEAVE_NO_TRACE + ours
        super().__init__(start, _START, "start", 1, imports, names, files, fixed_hashes=True)
        self.filename = filename
        self.source = padded(code, first_line)


Source = tuple[str, str, int, CarriedFiles]


def as_authored(failure: Failure) -> Failure:
    """Return a failure without its traceback, if no frame of that is the author's."""
    is_all_ours = failure.kind == "exception" and failure.line is None
    return replace(failure, traceback=str(failure)) if is_all_ours else failure


def _source(artifact: Artifact) -> Source:
    filename = f"<{artifact.kind} {artifact.key}>"
    return artifact.code, filename, artifact.origin.first_line, artifact.carried


@dataclass(eq=False)
class KnownWorld:
    """A world on one seed, and what its first episode found out."""

    source: Source
    seed: bytes
    can_fork: bool = True
    tools: Any = None

    def __post_init__(self) -> None:
        self._program = lru_cache(maxsize=8)(partial(_world_program, self.source, self.seed))

    def program(self, will_fork: bool, now: str | None, is_seeded: bool) -> Program:
        """Return the program whose top level sees this moment, and perhaps seeded numbers."""
        with _making:  # Each Program gets a template of its own, so there must be only one.
            return self._program(will_fork, now, is_seeded)


def _world_program(
    source: Source, seed: bytes, will_fork: bool, now: str | None, is_seeded: bool
) -> Program:
    pins = {"now": timestamp_of(now) if now else None, "is_seeded": is_seeded}
    return _LoaderProgram(_SERVE, WORLD_IMPORTS, source, seed=seed, will_fork=will_fork, **pins)


_known = lru_cache(maxsize=32)(KnownWorld)


def known(world: World, seed: bytes) -> KnownWorld:
    with _making:
        return _known(_source(world), seed)


def tools_if_known(world: World, seed: bytes) -> Any:
    """Return a world's tools, if an episode has listed them lately. No code is run."""
    return known(world, seed).tools or ()


def verifier_program(verifier: Artifact, is_pinned: bool) -> Program:
    return _verifier_program(_source(verifier), is_pinned)


@lru_cache(maxsize=256)
def _verifier_program(source: Source, is_pinned: bool) -> Program:
    imports = PINNING_IMPORTS if is_pinned else COMMON_IMPORTS
    return _LoaderProgram(_VERIFY, imports, source, compiled=_compiled(source))


@lru_cache(maxsize=256)
def _compiled(source: Source) -> CodeType | None:
    code, filename, first_line, _ = source
    # What does not compile here fails again in the sandbox, which words the failure.
    with suppress(Exception), quietly():
        return compile(padded(code, first_line), filename, "exec", dont_inherit=True, optimize=0)
    return None


def parameters_of(verifier: Artifact) -> tuple[str, ...]:
    """Name the parameters of a verifier's function. No code is run."""
    module = _compiled(_source(verifier))
    for each in reversed(module.co_consts if module else ()):
        if isinstance(each, CodeType) and each.co_name == verifier.entry_point:
            return each.co_varnames[: each.co_argcount + each.co_kwonlyargcount]
    return ()


@cache
def _reader() -> Program:
    code = (
        f"from {INSIDE}.tables import changes, query, samples\n"
        f"from {INSIDE}.comparing import differences, unsteady_columns"
    )
    return Program(code, "<frozen tables>", "start", imports=COMMON_IMPORTS, fixed_hashes=True)


def read_tables(
    runner: "Engine", world: World, entry: str, cancel: Cancel | None = None, **arguments: Any
) -> Any:
    """Call one of our functions that read databases, in the sandbox."""
    stateless = entry != "query"  # The user's SQL could set a PRAGMA for the whole process.
    result = runner.run(
        world, arguments, entry=entry, program=_reader(), cancel=cancel, stateless=stateless
    )
    if result.failure:
        raise WorldFailed(f"The database of {world.key} could not be read. {result.failure}")
    return result.value
