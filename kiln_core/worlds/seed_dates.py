"""Work out from a seed's own dates what time it is in its world."""

import re
import sqlite3
import time
from collections import Counter
from collections.abc import Iterator
from contextlib import closing, suppress
from datetime import datetime, timedelta

from kiln_core.guest.worlds import tables
from kiln_core.store.world_tasks import checked_now

READING_SECONDS = 10
ENOUGH_STAMPS = 3
_OF_THE_PAST = re.compile(r"(?i)ed_?(at|on|date|time)?$|timestamp")
_OF_THE_FUTURE = re.compile(r"(?i)sched|expect|estimat|plann|expir|promis|due|until|end|deadline")


def moment_of(seed: bytes) -> str | None:
    """Return the first whole hour after the latest thing that has happened in a seed.

    Rows that were stamped as the seed was built share their seconds, and are trusted first: written
    data often has events that lie ahead. A seed with no dates gives None.
    """
    dated = list(_moments(seed))
    past = [moment for column, moment in dated if _OF_THE_PAST.search(column)]
    moments = past or [moment for _, moment in dated]
    for second, count in Counter(each.second for each in moments if each.second).most_common(1):
        if count >= max(ENOUGH_STAMPS, len(moments) / 10):
            moments = [each for each in moments if each.second == second]
    if not moments:
        return None
    return (
        max(moments).replace(minute=0, second=0, microsecond=0) + timedelta(hours=1)
    ).isoformat()


def _moments(seed: bytes) -> Iterator[tuple[str, datetime]]:
    deadline = time.monotonic() + READING_SECONDS
    with suppress(sqlite3.Error), closing(tables.opened(main=seed)) as connection:
        connection.set_progress_handler(lambda: time.monotonic() > deadline, 100_000)
        for table in tables.names(connection, "main"):
            for column in tables.columns_of(connection, "main", table):
                if not _OF_THE_FUTURE.search(column):
                    for text in tables.latest_dates(connection, table, column):
                        with suppress(ValueError):
                            yield column, datetime.fromisoformat(str(checked_now(text)))
