"""Stop a run whose service is down: the rest of its rows would only fail too."""

from collections.abc import Callable, Container, Iterator

from kiln_core.batch.chunks import Chunk
from kiln_core.batch.run import Work
from kiln_core.scoring.results import ScoredRow
from kiln_sandbox import Cancel

GIVE_UP_AFTER = 32


class Breaker:
    """Does `work`, and sets `cancel` once enough rows in a row have met an outage.

    Rows that are `redone` do not count, or those that always fail would stop every resume.
    """

    def __init__(
        self, work: Work, met_outage: Callable[[ScoredRow], bool], redone: Container[int]
    ) -> None:
        self.cancel = Cancel()
        self.reason: str | None = None
        self._work, self._met_outage, self._redone = work, met_outage, redone
        self._failed = 0

    def __call__(self, chunk: Chunk, stopping: Cancel) -> Iterator[ScoredRow]:
        for row in self._work(chunk, stopping):
            if row.errors and self._met_outage(row):
                self._failed += row.row not in self._redone
            elif row.scores:
                self._failed = 0
            if self._failed >= GIVE_UP_AFTER and not self.reason:
                self.reason = (
                    f"The run stopped: a model or server could not be used {GIVE_UP_AFTER} times "
                    f"in a row. A resume tries again, and goes on. The last error was {row.error}"
                )
                self.cancel.set()
            yield row
