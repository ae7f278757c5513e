"""Serve a world over MCP. Its messages travel over the sandbox's own private channel."""

import contextlib
import gc
import os
import random
import sqlite3
import stat
import time
import warnings
from collections import Counter
from pathlib import Path
from typing import Any

import sqlalchemy.orm
from fastapi import FastAPI

from kiln_core.guest.worlds import DATABASE, openapi, pending, pins, requests, routes, sql_functions
from kiln_core.guest.worlds.forking import mappers_from_now_on, prepare_to_fork
from kiln_core.guest.worlds.redirect import Redirect
from kiln_core.guest.worlds.snapshots import Variables, put_rows
from kiln_sandbox import loading
from kiln_sandbox.inside.tracebacks import describe

Message = dict[str, Any]


class Unshareable(Exception):
    """The top level holds on to a file, which episodes forked from it would all share."""


class WorldServer:
    """A server that runs a world's top level on the seed, and then answers its episodes.

    With `will_fork`, episodes are copies of this process. The top level sees the Unix time `now`,
    if there is one. With `is_seeded`, it draws the same random numbers every time.
    """

    def __init__(
        self,
        code: str,
        filename: str,
        first_line: int,
        seed: bytes,
        will_fork: bool,
        now: float | None,
        is_seeded: bool,
    ) -> None:
        warnings.simplefilter("ignore", DeprecationWarning)
        warnings.filterwarnings("ignore", ".* deprecated")  # FastAPI's are of another class.
        self._files_before = _open_files()
        self._pins = pins.of_this_process()
        if now is not None:
            self._pins.use_utc()
            self._pins.set_clock(now)
        if is_seeded:
            self._pins.seed(0)
        self._redirect = Redirect(DATABASE).__enter__()  # For the life of the process.
        Path(DATABASE).write_bytes(seed)
        os.environ["DATABASE_PATH"] = f"sqlite:///{self._redirect.path}"
        mappers = mappers_from_now_on()
        gc.disable()  # Nearly all that a top level makes, it keeps.
        try:
            namespace = vars(loading.load(code, filename, "world", first_line))
            self.app = _app_of(namespace)
            self._prepare()
        finally:
            gc.enable()
        if self._pins.chance:
            self._pins.chance.end_top_level()
        self._state: dict[str, Any] = {}
        self._variables = Variables(namespace, [vars(self.app.state), self._state])
        self._timers = pending.Timers()
        #: What each episode starts from. None if only one can, since the top level holds a file.
        self._database = Path(DATABASE).read_bytes() if self._lets_go_of_files() else None
        if will_fork:
            if self._database is None:
                raise Unshareable
            prepare_to_fork(mappers, self._redirect.engines)

    def _lets_go_of_files(self) -> bool:
        def has_none_open() -> bool:
            return _open_files() <= self._files_before

        if not has_none_open():
            self._redirect.disconnect(has_none_open)
        made = [name for name in os.listdir() if not os.path.islink(name)]  # Not carried files.
        return has_none_open() and made == [DATABASE]

    def _prepare(self) -> None:
        """Do once what each episode would otherwise do at its first call."""
        with warnings.catch_warnings(action="ignore"):  # The world check words these better.
            self._operations = openapi.operations(FastAPI.openapi(self.app))
        self._by_id = {each.operation_id: each for each in self._operations.values()}
        self.app.middleware_stack = self.app.build_middleware_stack()
        with contextlib.suppress(Exception):  # The first query raises it again.
            sqlalchemy.orm.configure_mappers()

    async def handle(self, message: Message) -> Message:
        """Answer one JSON-RPC request."""
        parameters = message.get("params", {})
        match message["method"]:
            case "initialize":
                await self._begin_episode(**parameters["_meta"])
                result = {
                    "protocolVersion": parameters["protocolVersion"],
                    "capabilities": {"tools": {}},
                    "serverInfo": {"name": self.app.title, "version": self.app.version},
                }
                return _reply(message, result)
            case "tools/list":
                return _reply(message, {"tools": list(map(_tool, self._operations.values()))})
            case "tools/call":
                self._pins.advance_to(parameters["_meta"]["clock"])
                return await self._call(message, parameters["name"], parameters["arguments"])
            case "kiln/snapshot":
                return _reply(message, self._snapshot(parameters["has_clock"]))
            case "kiln/restore":
                self._restore(**parameters)
                return _reply(message, {})
            case "kiln/end":
                return _reply(message, {"is_clean": await self._end_episode()})
            case "kiln/unreachable":
                found = routes.unreachable(self.app, self._operations.values())
                return _reply(message, {"endpoints": list(found)})
        error = {"code": -32601, "message": "Method not found"}
        return {"jsonrpc": "2.0", "id": message["id"], "error": error}

    async def _begin_episode(
        self, clock: float | None, random_seed: int | None, setup: str, started: float
    ) -> None:
        if self._database is not None and not os.path.exists(DATABASE):  # Forked, or reused.
            self._redirect.path = os.path.abspath(DATABASE)
            Path(DATABASE).write_bytes(self._database)
        self._pins.set_clock(clock)
        if setup:
            _set_up(setup, started)
        if random_seed is not None:
            self._pins.seed(random_seed)
        self._timers.watch()
        self._lifespan = self.app.router.lifespan_context(self.app)
        self._state.clear()
        self._state.update(await self._lifespan.__aenter__() or {})

    def _snapshot(self, has_clock: bool) -> Message:
        chance = self._pins.chance
        return {
            "has_variables": self._variables.have_changed,
            "clock": time.time() if has_clock else None,  # Sleeping may have moved it on.
            "generators": self._variables.random_states(),
            "draws": dict(chance.draws) if chance else {},
        }

    def _restore(
        self, database: bytes, clock: float | None, generators: Message, draws: dict[str, int]
    ) -> None:
        if database and self._lets_go_of_files():
            Path(DATABASE).write_bytes(database)  # Several times as fast as SQLite's own copy.
        elif database:
            put_rows(database)
        self._pins.advance_to(clock)
        self._variables.set_random_states(generators)
        if self._pins.chance:
            self._pins.chance.draws = Counter(draws)

    async def _end_episode(self) -> bool:
        """End the episode, and return whether this process can serve another."""
        await self._lifespan.__aexit__(None, None, None)
        if self._database is None or await pending.is_any_left(self._timers):
            return False
        return self._lets_go_of_files()

    async def _call(self, message: Message, name: str, arguments: dict[str, Any]) -> Message:
        if operation := self._operations.get(name) or self._by_id.get(name):
            response = await requests.call(self.app, operation, arguments, self._state)
        else:
            response = requests.Response(f"Unknown tool: {name}")
        meta: Message = {"status": response.status} if response.status else {}
        if response.error:
            meta["failure"], response.error = _described(response.error), None
        if response.status and response.is_error:
            gc.collect()  # A session that was left open would keep the database locked.
        content = [{"type": "text", "text": response.text}]
        return _reply(message, {"content": content, "isError": response.is_error, "_meta": meta})


def _set_up(sql: str, moment: float) -> None:
    """Run a task's SQL. It gives the same rows whatever the episode's random seed."""
    with contextlib.closing(sqlite3.connect(DATABASE)) as connection:
        sql_functions.use_clock(connection, lambda: moment)
        sql_functions.use_chance(connection, random.Random(0).randbytes)
        try:
            connection.executescript(sql)
            connection.commit()
        except sqlite3.Error as error:
            raise ValueError(f"The task's setup SQL fails: {error}.") from None


def _app_of(namespace: dict[str, Any]) -> FastAPI:
    if not isinstance(app := namespace.get("app"), FastAPI):
        raise NameError("A world needs a top-level `app = FastAPI()`, and this code has none.")
    return app


def _described(error: Exception) -> Message:
    report = describe(error)
    if report["line"] is None:  # As for a result that does not fit its model: no frame is theirs.
        report["traceback"] = report["causes"].rstrip()
    return report


def _open_files() -> set[int]:
    found = set()
    for descriptor in range(3, 128):
        with contextlib.suppress(OSError):
            if stat.S_ISREG(os.fstat(descriptor).st_mode):
                found.add(descriptor)
    return found


def _tool(operation: openapi.Operation) -> Message:
    return {
        "name": operation.name,
        "description": operation.description,
        "inputSchema": operation.schema,
        "_meta": {
            "method": operation.method,
            "path": operation.path,
            "operation_id": operation.operation_id,
        },
    }


def _reply(message: Message, result: Message) -> Message:
    return {"jsonrpc": "2.0", "id": message["id"], "result": result}
