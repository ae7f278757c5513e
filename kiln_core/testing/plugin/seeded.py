"""Let a test `import world` in its own process, on a copy of the seed."""

from __future__ import annotations

import base64
import inspect
import shutil
import sqlite3
import tempfile
import weakref
from collections.abc import Iterable
from contextlib import closing, suppress
from pathlib import Path
from typing import Any

import sqlalchemy

from kiln_core.base.errors import KilnError
from kiln_core.guest.worlds.redirect import Redirect
from kiln_core.store.databases import read_whole
from kiln_core.testing.plugin.stubs import Ask


class SeedCopy(Redirect):
    """A copy of a world's seed. While it is entered, the world's connections go to it.

    That holds wherever the world imports its driver. The test's own connections are left alone.
    `files` are the paths of the world's code and of the helpers that it carries.
    """

    def __init__(self, ask: Ask, files: Iterable[str]) -> None:
        super().__init__(Path(tempfile.mkdtemp(prefix="kiln-test-"), "world.db"))
        weakref.finalize(self, shutil.rmtree, Path(self.path).parent, ignore_errors=True)
        self._files = set(files)
        self._connections: list[sqlite3.Connection] = []
        self._start = base64.b64decode(ask("seed", {}))
        Path(self.path).write_bytes(self._start)

    def connect(self, database: Any, *values: Any, **options: Any) -> sqlite3.Connection:
        if not self._is_called_by_the_world():
            connection: sqlite3.Connection = self._connect(database, *values, **options)
            return connection
        self._connections.append(connection := super().connect(database, *values, **options))
        return connection

    def create_engine(self, url: str | sqlalchemy.URL, **options: Any) -> sqlalchemy.Engine:
        make = super().create_engine if self._is_called_by_the_world() else self._create_engine
        return make(url, **options)

    def _is_called_by_the_world(self) -> bool:
        frame = inspect.currentframe()
        while frame:
            # aiosqlite connects on a thread of its own, where the world has no frame.
            is_aiosqlite = frame.f_globals.get("__name__") == "aiosqlite.core"
            if is_aiosqlite or frame.f_code.co_filename in self._files:
                return True
            frame = frame.f_back
        return False

    def note_start(self) -> None:
        """Take the rows that the top level has left as those that each test starts from."""
        self._start = read_whole(self.path)

    def reset(self) -> None:
        """Undo what earlier tests wrote. Connections that the world keeps open go on working."""
        used, self._connections = self._connections, []
        for connection in used:
            with suppress(sqlite3.ProgrammingError):  # It has been closed.
                connection.rollback()
                self._connections.append(connection)
        if read_whole(self.path) == self._start:
            return
        source, target = sqlite3.Connection(":memory:"), sqlite3.Connection(self.path)
        with closing(source), closing(target):
            if self._start:
                source.deserialize(self._start)
            source.backup(target, progress=_refuse_to_wait)


def _refuse_to_wait(status: int, *pages: int) -> None:
    """Stop a backup that would otherwise wait for ever."""
    if status in (sqlite3.SQLITE_BUSY, sqlite3.SQLITE_LOCKED):
        raise KilnError("The world's database cannot be reset: an earlier test left a cursor open.")
