"""Start an episode's confined process, and speak MCP over its private channel."""

import _thread
import itertools
import threading
import weakref
from contextlib import suppress
from copy import copy
from dataclasses import dataclass
from functools import partial
from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

from kiln_core.base.extras import needs_extra
from kiln_core.guest.worlds import DATABASE, UNSHAREABLE
from kiln_core.store import World
from kiln_core.store.databases import read_whole
from kiln_core.worlds import programs
from kiln_core.worlds.errors import WorldError, WorldFailed
from kiln_sandbox import Cancel, Failure, Outcome, Process
from kiln_sandbox.messages import NoTools
from kiln_sandbox.outcome import CANCELLED, StartFailed
from kiln_sandbox.printed import OnPrint

if TYPE_CHECKING:
    from kiln_core.calls.engine import Engine

GRACE_SECONDS = 2.0
GARBLED = Failure("crash", "Crash", "The world answered with something that is not MCP.")
CLOSED = Failure("crash", "EpisodeEnded", "This episode has been closed.")
_HELLO = {
    "protocolVersion": "2025-06-18",
    "capabilities": {},
    "clientInfo": {"name": "kiln-nb", "version": "1"},
}


@dataclass(frozen=True, eq=False)
class WorldTool:
    """An endpoint as an agent sees it. It answers to its `operation_id` as well as its `name`."""

    name: str
    description: str
    parameters_schema: dict[str, Any]
    method: str
    path: str
    operation_id: str


class Beginning(NamedTuple):
    """How an episode starts. `clock` is a Unix time, or None for the real clock.

    The top level sees `now`, and the SQL in `setup` sees the Unix time `started`.
    """

    now: str | None
    clock: float | None
    random_seed: int | None
    setup: str
    started: float


class _Database:
    """An episode's database: its file while there is one, and then what that last held."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self._lock = threading.Lock()
        self._last: bytes | WorldError | OSError | None = None

    def read(self) -> bytes:
        with self._lock:
            state = read_whole(self._path) if self._last is None else self._last
        if isinstance(state, Exception):
            raise copy(state)
        return state

    def keep(self) -> None:
        with self._lock:
            try:
                self._last = read_whole(self._path) if self._last is None else self._last
            except (WorldError, OSError) as error:
                self._last = copy(error)  # Without its traceback, which would keep the episode.


class EpisodeConnection:
    """A connection to an episode. Threads take turns, and the database outlasts the episode."""

    def __init__(
        self,
        runner: "Engine",
        world: World,
        known: programs.KnownWorld,
        beginning: Beginning,
        reuse: bool,
        cancel: Cancel | None,
    ) -> None:
        self._beginning = beginning
        self._runner, self._world, self._reuse = runner, world, reuse
        self._is_finished = self._is_clean = False
        self.failure: Failure | None = None
        """What stopped the world, if it did not live until `close`."""
        self._ids = itertools.count(1)
        self._turn = threading.RLock()
        try:
            self.process = _start(runner, world, known, beginning, reuse, cancel)
        except StartFailed as error:
            raise _not_started(world, error.failure) from None
        self.path = self.process.scratch / DATABASE
        self._database = _Database(self.path)
        self.process.before_release = self._database.keep
        self._if_dropped = weakref.finalize(self, _close_soon, self.process)
        self._if_dropped.atexit = False
        try:
            self.tools: tuple[WorldTool, ...] = self._greet(world, known, cancel)
        except BaseException:
            self._reuse = False
            self.close()
            raise

    def _greet(self, world: World, known: programs.KnownWorld, cancel: Cancel | None) -> Any:
        def ask(method: str, parameters: dict[str, Any]) -> Any:
            result, outcome = self.request(method, parameters, world.timeout_seconds, cancel)
            if outcome.failure:
                raise _not_started(world, outcome.failure)
            return result

        start = {name: value for name, value in self._beginning._asdict().items() if name != "now"}
        ask("initialize", _HELLO | {"_meta": start})
        if known.tools is None:
            try:
                known.tools = tuple(map(_tool, ask("tools/list", {})["tools"]))
            except (LookupError, TypeError, ValueError):
                raise _not_started(world, GARBLED) from None
        return known.tools

    @property
    def alive(self) -> bool:
        return self.process.alive and self._if_dropped.alive

    def request(
        self,
        method: str,
        parameters: dict[str, Any],
        timeout: float,
        cancel: Cancel | None = None,
        on_print: OnPrint | None = None,
    ) -> tuple[Any, Outcome]:
        """Return the result of one request, which is None if the outcome has a failure."""
        message = {"jsonrpc": "2.0", "id": next(self._ids), "method": method, "params": parameters}
        with self._turn:
            if not self.alive:
                stopped = f"This episode has stopped earlier. {self.failure}"
                ended = Failure("crash", CLOSED.type, stopped) if self.failure else CLOSED
                return None, Outcome(failure=ended)
            outcome, nested = Outcome(failure=CANCELLED), NoTools(on_print)
            try:
                outcome = self.process.call("handle", {"message": message}, timeout, nested, cancel)
            finally:
                if not self.alive:
                    self.failure = outcome.failure
        try:
            return None if outcome.failure else outcome.value["result"], outcome
        except (LookupError, TypeError, ValueError, RecursionError):
            outcome.failure = GARBLED
            return None, outcome

    def database(self) -> bytes:
        """Return the database as it is now, or as it was at the end."""
        with self._turn:
            return self._database.read()

    def _finish(self) -> None:
        """Keep the database, and find out whether the process can serve another episode."""
        if self._is_finished or not self.alive:
            return
        self._is_finished = True
        self._database.keep()
        self.process.before_release = None
        if self._reuse:
            self._is_clean = self.request("kiln/end", {}, GRACE_SECONDS)[0] == {"is_clean": True}
        with suppress(OSError):  # The sandbox uses an empty folder again, which is quicker.
            self.path.unlink()

    def begin_closing(self) -> None:
        """Keep the database and ask the process to end. `close` then has less to wait for."""
        with self._turn:
            if self.alive and not self._reuse:
                self._finish()
                self.process.child.stop(gently=True)

    def close(self) -> None:
        """End the process group, and remove its folder. A call that is running is stopped."""
        if not self._if_dropped.alive:  # Its process may be another episode's by now.
            return
        if not self._turn.acquire(blocking=False):
            self.process.kill()
            self._turn.acquire()
        try:
            self._finish()
        finally:
            try:
                if self._if_dropped.detach():
                    self._let_go()
            finally:
                self._turn.release()

    def _let_go(self) -> None:
        if self._is_clean and self.process.alive and not self.process.has_spawned:
            self._runner.keep(self._world, self.process)
        else:
            self.process.close(GRACE_SECONDS)


def _not_started(world: World, failure: Failure) -> WorldFailed:
    if not all(map(find_spec, programs.LIBRARIES)):
        return WorldFailed(needs_extra("worlds"))
    return WorldFailed(f"The world {world.key} did not start.", programs.as_authored(failure))


def _close_soon(process: Process) -> None:
    """Close a process on another thread, as garbage collection may call this under a lock."""
    _thread.start_new_thread(process.close, ())


def _start(
    runner: "Engine",
    world: World,
    known: programs.KnownWorld,
    beginning: Beginning,
    reuse: bool,
    cancel: Cancel | None,
) -> Process:
    pins = beginning.now, beginning.random_seed is not None
    start = partial(runner.start, world, reuse=reuse, cancel=cancel)
    if runner.confinement.level == "full" and known.can_fork:
        try:
            return start(known.program(True, *pins), preload=True)
        except StartFailed as error:
            if error.failure.type != UNSHAREABLE:
                raise
            known.can_fork = False
    return start(known.program(False, *pins))


def _tool(listed: dict[str, Any]) -> WorldTool:
    meta, schema = listed["_meta"], dict(listed["inputSchema"])
    name, description = str(listed["name"]), str(listed["description"])
    method, path, operation_id = (str(meta[key]) for key in ("method", "path", "operation_id"))
    return WorldTool(name, description, schema, method, path, operation_id)
