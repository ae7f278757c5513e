"""Stop a run whose service is down or wrongly set up: the rest of its rows would only fail too."""

from collections.abc import Container, Iterator

from kiln_core.base.faults import Fault, fault_of
from kiln_core.batch.chunks import Chunk
from kiln_core.batch.scheduler import Work
from kiln_core.rows.results import ScoredRow
from kiln_sandbox import Cancel

GIVE_UP_AFTER = 32


class Breaker:
    """A wrapper for `work` that sets `cancel` once the rows show that the rest would fail too.

    Rows that are `redone` do not count, or those that always fail would stop every resume.
    """

    def __init__(self, work: Work, redone: Container[int], is_scored: bool) -> None:
        self.cancel = Cancel()
        self.reason: str | None = None
        self._work, self._redone, self._is_scored = work, redone, is_scored
        self._failed = 0

    def __call__(self, chunk: Chunk, stopping: Cancel) -> Iterator[ScoredRow]:
        for row in self._work(chunk, stopping):
            if not row.errors:
                if row.scores or not self._is_scored:  # A skipped row shows nothing of the service.
                    self._failed = 0
            elif row.row not in self._redone and not self.reason:
                self._weigh(row)
            yield row

    def _weigh(self, row: ScoredRow) -> None:
        faults = {fault_of(error): error for error in row.errors}
        self._failed += Fault.SERVICE in faults
        if error := faults.get(Fault.SETUP):
            self.reason = f"The run stopped. Put this right, and run it again: {error.message}"
        elif self._failed >= GIVE_UP_AFTER:
            self.reason = (
                f"The run stopped: a model or server could not be used {GIVE_UP_AFTER} times "
                f"in a row. A resume tries again, and goes on. The last error was {row.error}"
            )
        if self.reason:
            self.cancel.set()
