"""Send every database connection that a world makes to one file, whatever its source names."""

import gc
import os
import re
import sqlite3
import weakref
from collections.abc import Callable
from contextlib import ExitStack
from typing import Any, Self
from urllib.parse import quote

import sqlalchemy
import sqlalchemy.engine.create

from kiln_core.guest.worlds import READ_ONLY


class Redirect:
    """A context manager inside which `sqlite3.connect` and `create_engine` land on `path`.

    A connection that asks to be read-only stays so.
    """

    def __init__(self, path: str | os.PathLike[str]) -> None:
        self.path = os.path.abspath(path)
        self.engines: weakref.WeakSet[sqlalchemy.Engine] = weakref.WeakSet()
        self._undo = ExitStack()

    def __enter__(self) -> Self:
        self._connect, self._create_engine = sqlite3.connect, sqlalchemy.create_engine
        for name, ours, modules in (
            ("connect", self.connect, (sqlite3, sqlite3.dbapi2)),
            (
                "create_engine",
                self.create_engine,
                (sqlalchemy, sqlalchemy.engine, sqlalchemy.engine.create),
            ),
        ):
            for module in modules:
                self._undo.callback(setattr, module, name, getattr(module, name))
                setattr(module, name, ours)
        return self

    def __exit__(self, *exception: object) -> None:
        self._undo.close()
        self.disconnect()

    def connect(self, database: object, *values: Any, **options: Any) -> sqlite3.Connection:
        if len(values) < 4:  # FastAPI runs each plain `def` endpoint on a thread of its choosing.
            options["check_same_thread"] = False
        # The sandbox takes note of each absolute path, which costs a fork megabytes of copying.
        folder, name = os.path.split(self.path)
        path = name if folder == os.getcwd() else self.path
        if re.search(READ_ONLY, str(database)):
            path, values, options["uri"] = f"file:{quote(path)}?mode=ro", values[:6], True
        connection: sqlite3.Connection = self._connect(path, *values, **options)
        if not connection.in_transaction:  # The file is thrown away, so durability buys nothing.
            connection.execute("PRAGMA synchronous = OFF")
        return connection

    def create_engine(self, url: str | sqlalchemy.URL, **options: Any) -> sqlalchemy.Engine:
        driver = str(url).partition(":")[0]
        if not driver.startswith("sqlite"):
            driver, options = "sqlite", {}
        ours = sqlalchemy.URL.create(driver, database=self.path)
        if re.search(READ_ONLY, str(url)):
            ours = ours.set(database=f"file:{self.path}", query={"mode": "ro", "uri": "true"})
        engine = self._create_engine(ours, **options)
        self.engines.add(engine)
        return engine

    def disconnect(self, is_enough: Callable[[], bool] = lambda: True) -> None:
        """Close pooled connections and, if that is not enough, those of forgotten sessions."""
        pools = [engine.pool for engine in self.engines]
        for engine in list(self.engines):
            engine.dispose()
        if not is_enough():
            gc.collect()
            for pool in pools:  # A session gives its connection back to the pool that it came from.
                pool.dispose()
