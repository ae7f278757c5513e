"""Pin this process's clock and random numbers, for Python and for SQLite alike."""

import os
import sqlite3
import sys
import time
from functools import cache
from typing import Any

from kiln_core.guest.worlds import sql_functions
from kiln_core.guest.worlds.chance import Chance

# time-machine imports these if it can, for features that we do not use. They would slow each fork.
_unwanted = {"pytest", "dateutil.parser"} - sys.modules.keys()
sys.modules.update(dict.fromkeys(_unwanted))  # type: ignore[arg-type]
try:
    import time_machine
finally:
    for _name in _unwanted:
        del sys.modules[_name]


class Pins:
    """The clock and chance of this process. A pinned clock moves only when set, or on a sleep.

    Monotonic clocks stay real.
    """

    def __init__(self) -> None:
        self.chance: Chance | None = None
        self._travel: time_machine.travel | None = None
        self._traveller: Any = None
        self._real_sleep = time.sleep
        connect = sqlite3.connect

        def pinned_connect(*values: Any, **options: Any) -> sqlite3.Connection:
            connection: sqlite3.Connection = connect(*values, **options)
            self._pin_connection(connection)
            return connection

        sqlite3.connect = sqlite3.dbapi2.connect = pinned_connect  # type: ignore[assignment]

    def use_utc(self) -> None:
        """Make local time UTC, so that it is the same on every machine."""
        if sys.platform != "win32":
            os.environ["TZ"] = "UTC0"
            time.tzset()

    def set_clock(self, moment: float | None) -> None:
        """Set the clock to a Unix time, or with None give the real clock back."""
        if moment is None and self._travel:
            self._travel.stop()
            self._travel, time.sleep = None, self._real_sleep
        elif moment is not None and self._travel:
            self._traveller.move_to(moment)
        elif moment is not None:
            self._travel = time_machine.travel(moment, tick=False)
            self._traveller = self._travel.start()
            time.sleep = self._sleep  # type: ignore[assignment]

    def advance_to(self, moment: float | None) -> None:
        """Move a pinned clock on, unless sleeping has taken it further already."""
        if moment is not None and moment > time.time():
            self.set_clock(moment)

    def seed(self, random_seed: int) -> None:
        """Draw all unseeded random numbers from this seed, for the life of the process."""
        self.chance = self.chance or Chance()
        self.chance.begin(random_seed)

    def _sleep(self, seconds: float) -> None:
        self._real_sleep(seconds)
        if self._travel:
            self._traveller.shift(float(seconds))

    def _pin_connection(self, connection: sqlite3.Connection) -> None:
        if self._travel:
            sql_functions.use_clock(connection, time.time)
        if self.chance:
            sql_functions.use_chance(connection, self.chance.draw)


@cache
def of_this_process() -> Pins:
    """Return the one set of pins. From the first call on, new SQLite connections follow it."""
    return Pins()
