"""The sandbox programs that run worlds and verifiers, and read their databases."""

import threading
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cache, lru_cache
from typing import TYPE_CHECKING, Any

from kiln_core.store import Artifact, World
from kiln_core.store.carried import CarriedFiles
from kiln_core.worlds.errors import WorldFailed
from kiln_sandbox import Cancel, Failure, Program
from kiln_sandbox.loading import padded
from kiln_sandbox.program import quietly

if TYPE_CHECKING:
    from kiln_core.calls.engine import Engine

INSIDE = "kiln_core.guest.worlds"
LIBRARIES = ("fastapi", "jsonschema", "sqlalchemy")
# The same for every world, so that all of them are forked from one template.
WORLD_IMPORTS = (
    "kiln_core.guest.quick_jsonschema",
    *LIBRARIES,
    "_strptime",
    f"{INSIDE}.server",
    f"{INSIDE}.warm_up",
)
COMMON_IMPORTS = ("datetime", "_strptime", "math", "re", f"{INSIDE}.tables", f"{INSIDE}.verifying")

_START = "<frozen start>"
_LEAVE_NO_TRACE = f"__import__('kiln_sandbox.loading').loading.SOURCES.pop({_START!r})\n"
_SERVE = f"from {INSIDE}.server import Server\nhandle = Server(*given, **settings).handle"
_VERIFY = f"""
from {INSIDE} import verifying
def verify(**arguments):
    return verifying.verify(*given, **settings, **arguments)
"""
_making = threading.Lock()


class _Hosting(Program):
    """A few lines of ours that load an author's code. Failures quote the author's lines alone."""

    def __init__(
        self, ours: str, imports: tuple[str, ...], source: "Source", **settings: object
    ) -> None:
        code, filename, first_line, files = source
        names = {"given": (code, filename, first_line), "settings": settings}
        super().__init__(_LEAVE_NO_TRACE + ours, _START, "start", 1, imports, names, files)
        self.filename = filename
        self.source = padded(code, first_line)


Source = tuple[str, str, int, CarriedFiles]


def as_authored(failure: Failure) -> Failure:
    """Without its traceback, if no frame of that is the author's."""
    is_all_ours = failure.kind == "exception" and failure.line is None
    return replace(failure, traceback=str(failure)) if is_all_ours else failure


def _source(artifact: Artifact) -> Source:
    filename = f"<{artifact.kind} {artifact.key}>"
    return artifact.code, filename, artifact.origin.first_line, artifact.carried


@dataclass
class Known:
    """A world on one seed, and what its first episode found out."""

    source: Source
    seed: bytes
    can_fork: bool = True
    tools: Any = None

    def __post_init__(self) -> None:
        self._programs: dict[bool, Program] = {}

    def program(self, will_fork: bool) -> Program:
        with _making:  # Each Program gets a template of its own, so there must be only one.
            if will_fork not in self._programs:
                self._programs[will_fork] = _Hosting(
                    _SERVE, WORLD_IMPORTS, self.source, seed=self.seed, will_fork=will_fork
                )
            return self._programs[will_fork]


_known = lru_cache(maxsize=32)(Known)


def known(world: World, seed: bytes) -> Known:
    with _making:
        return _known(_source(world), seed)


def tools_if_known(world: World, seed: bytes) -> Any:
    """Its tools, if an episode has listed them lately. No code is run to find out."""
    return known(world, seed).tools or ()


def verifier_program(verifier: Artifact) -> Program:
    return _verifier_program(_source(verifier))


@lru_cache(maxsize=256)
def _verifier_program(source: Source) -> Program:
    (code, filename, first_line, _), compiled = source, None
    # What does not compile here fails again in the sandbox, which words the failure.
    with suppress(Exception), quietly():
        text = padded(code, first_line)
        compiled = compile(text, filename, "exec", dont_inherit=True, optimize=0)
    return _Hosting(_VERIFY, COMMON_IMPORTS, source, compiled=compiled)


@cache
def _reader() -> Program:
    code = f"from {INSIDE}.tables import changes, query, samples"
    return Program(code, "<frozen tables>", "start", imports=COMMON_IMPORTS)


def read_tables(
    runner: "Engine", world: World, entry: str, cancel: Cancel | None = None, **arguments: Any
) -> Any:
    """Call a function of `inside.tables`."""
    result = runner.run(world, arguments, entry=entry, program=_reader(), cancel=cancel)
    if result.failure:
        raise WorldFailed(f"The database of {world.key} could not be read. {result.failure}")
    return result.value
