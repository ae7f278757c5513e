"""The client's end of one episode: a confined process, and MCP over its private channel."""

import _thread
import itertools
import threading
import weakref
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from importlib.util import find_spec
from typing import TYPE_CHECKING, Any

from kiln_core.extras import needs_extra
from kiln_core.store import World
from kiln_core.worlds import programs
from kiln_core.worlds.errors import WorldError, WorldFailed
from kiln_core.worlds.inside import DATABASE, UNSHAREABLE
from kiln_core.worlds.seeds import OpenDatabase
from kiln_sandbox import Cancel, Failure, Outcome, Process
from kiln_sandbox.outcome import CANCELLED, StartFailed

if TYPE_CHECKING:
    from kiln_core import Runner

GRACE_SECONDS = 2.0
GARBLED = Failure("crash", "Crash", "The world answered with something that is not MCP.")
_HELLO = {
    "protocolVersion": "2025-06-18",
    "capabilities": {},
    "clientInfo": {"name": "kiln-nb", "version": "1"},
}


@dataclass(frozen=True, eq=False)
class WorldTool:
    name: str
    description: str
    parameters_schema: dict[str, Any]
    method: str
    path: str


class Connection:
    """Requests from several threads take turns. The database can be read even after the end."""

    def __init__(
        self, runner: "Runner", world: World, seed: bytes, reuse: bool, cancel: Cancel | None
    ) -> None:
        self._runner, self._world, self._reuse = runner, world, reuse
        self._is_closed = self._is_clean = False
        self.failure: Failure | None = None
        """What stopped the world, if it did not live until `close`."""
        self._ids = itertools.count(1)
        self._turn = threading.RLock()
        self._last_state: bytes | WorldError | None = None
        known = programs.known(world, seed)
        try:
            self.process = _start(runner, world, known, reuse, cancel)
        except StartFailed as error:
            raise _not_started(world, error.failure) from None
        self.path = self.process.scratch / DATABASE
        self._if_dropped = weakref.finalize(self, _close_soon, self.process)
        self._if_dropped.atexit = False
        try:
            self.tools: tuple[WorldTool, ...] = self._greet(world, known, cancel)
        except BaseException:
            self._reuse = False
            self.close()
            raise

    def _greet(self, world: World, known: programs.Known, cancel: Cancel | None) -> Any:
        def ask(method: str, parameters: dict[str, Any]) -> Any:
            result, outcome = self.request(method, parameters, world.timeout_seconds, cancel)
            if outcome.failure:
                raise _not_started(world, outcome.failure)
            return result

        ask("initialize", _HELLO)
        if known.tools is None:
            try:
                known.tools = tuple(map(_tool, ask("tools/list", {})["tools"]))
            except (LookupError, TypeError, ValueError):
                raise _not_started(world, GARBLED) from None
        return known.tools

    @property
    def alive(self) -> bool:
        return self.process.alive and not self._is_closed

    def request(
        self, method: str, parameters: dict[str, Any], timeout: float, cancel: Cancel | None = None
    ) -> tuple[Any, Outcome]:
        """The result of one request, which is None if the outcome has a failure."""
        message = {"jsonrpc": "2.0", "id": next(self._ids), "method": method, "params": parameters}
        # A process that dies takes its folder with it, but not a file that we have open.
        with self._turn, OpenDatabase(self.path) as database:
            if not self.alive:
                cause = f"stopped earlier. {self.failure}" if self.failure else "been closed."
                ended = Failure("crash", "EpisodeEnded", f"This episode has {cause}")
                return None, Outcome(failure=ended)
            outcome = Outcome(failure=CANCELLED)
            try:
                outcome = self.process.call("handle", {"message": message}, timeout, cancel=cancel)
            finally:
                if not self.alive:
                    self.failure = outcome.failure
                    self._keep(database)
        try:
            return None if outcome.failure else outcome.value["result"], outcome
        except (LookupError, TypeError, ValueError, RecursionError):
            outcome.failure = GARBLED
            return None, outcome

    def database(self) -> bytes:
        """As it is now, or as it was at the end."""
        with self._turn:
            if self._last_state is None:
                with OpenDatabase(self.path) as database:
                    return database.read()
        if isinstance(self._last_state, WorldError):
            raise self._last_state
        return self._last_state

    def _keep(self, database: OpenDatabase) -> None:
        try:
            self._last_state = database.read()
        except WorldError as error:
            self._last_state = error

    def _finish(self) -> None:
        """Keep the database, and find out whether the process can serve another episode."""
        if self._last_state is not None:
            return
        with OpenDatabase(self.path) as database:
            self._keep(database)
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
        if self._is_closed:  # Its process may be another episode's by now.
            return
        if not self._turn.acquire(blocking=False):
            self.process.kill()
            self._turn.acquire()
        try:
            if not self._is_closed:
                self._finish()
        finally:
            self._is_closed = True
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
    if failure.kind == "exception" and failure.line is None:  # No frame is the author's.
        failure = replace(failure, traceback=str(failure))
    return WorldFailed(f"The world {world.key} did not start.", failure)


def _close_soon(process: Process) -> None:
    """On another thread, because a collection can happen while this one holds any lock."""
    _thread.start_new_thread(process.close, ())


def _start(
    runner: "Runner", world: World, known: programs.Known, reuse: bool, cancel: Cancel | None
) -> Process:
    start = partial(runner.start, world, reuse=reuse, cancel=cancel)
    if runner.confined and known.can_fork:
        try:
            return start(known.program(True), preload=True)
        except StartFailed as error:
            if error.failure.type != UNSHAREABLE:
                raise
            known.can_fork = False
    return start(known.program(False))


def _tool(listed: dict[str, Any]) -> WorldTool:
    meta, schema = listed["_meta"], dict(listed["inputSchema"])
    name, description = str(listed["name"]), str(listed["description"])
    return WorldTool(name, description, schema, str(meta["method"]), str(meta["path"]))
