"""Replace SQLite's clock and random numbers on a connection. Column defaults use ours too."""

import sqlite3
import threading
from collections.abc import Callable
from datetime import datetime, timedelta
from functools import cache, lru_cache, partial
from typing import Any

_EPOCH = datetime(1970, 1, 1)
_CURRENT = {"current_date": "date", "current_time": "time", "current_timestamp": "datetime"}
# Each function, with the places of its arguments that may be 'now' and the release that added it.
_DATED = {
    **dict.fromkeys(("date", "time", "datetime", "julianday"), ((0,), (3,))),
    "strftime": ((1,), (3,)),
    "unixepoch": ((0,), (3, 38)),
    "timediff": ((0, 1), (3, 43)),
}
_turn = threading.Lock()


def use_clock(connection: sqlite3.Connection, clock: Callable[[], float]) -> None:
    """Make 'now' and CURRENT_TIMESTAMP mean the Unix time that `clock` returns."""
    for name, (places, added) in _DATED.items():
        if sqlite3.sqlite_version_info >= added:
            # As SQLite's own are, so that indexes and generated columns may use them.
            function = partial(_evaluate, name, places, clock)
            connection.create_function(name, -1, function, deterministic=True)
    for name, same in _CURRENT.items():
        connection.create_function(name, 0, partial(_evaluate, same, (0,), clock))


def use_chance(connection: sqlite3.Connection, draw: Callable[[int], bytes]) -> None:
    """Make random() and randomblob() take their bytes from `draw`."""
    connection.create_function("random", 0, lambda: int.from_bytes(draw(8), signed=True))
    connection.create_function("randomblob", 1, lambda size: draw(max(int(size or 1), 1)))


def _evaluate(name: str, places: tuple[int, ...], clock: Callable[[], float], *given: Any) -> Any:
    values = list(given)
    first = values[places[0]] if len(values) > places[0] else "subsec"
    if len(values) >= places[0] and str(first).lower() in ("subsec", "subsecond"):
        values.insert(places[0], "now")  # A moment that is left out means now.
    for place in places:
        if place < len(values) and str(values[place]).lower() == "now":
            values[place] = (_EPOCH + timedelta(seconds=clock())).isoformat(" ", "milliseconds")
    return _built_in(name, *values)


@lru_cache(maxsize=4096, typed=True)
def _built_in(name: str, *values: Any) -> Any:
    with _turn:
        select = f"SELECT {name}({', '.join('?' * len(values))})"
        return _plain_connection().execute(select, values).fetchone()[0]


@cache
def _plain_connection() -> sqlite3.Connection:
    return sqlite3.Connection(":memory:", check_same_thread=False)  # `connect` is redirected.
