"""List every row of a report whole, for its HTML file."""

from collections.abc import Iterator

import numpy as np

from kiln_core.base.words import counted
from kiln_core.report.cell_values import ReportError
from kiln_core.report.rows import row_block
from kiln_core.report.tally import Tally
from kiln_core.rows.results import ScoredRows
from kiln_core.rows.sinks import encode
from kiln_core.views.blocks import Block, Heading, Note
from kiln_core.views.view import View

ROWS_BY_DEFAULT = 2_000
MOST_ROWS = 100_000
MOST_BYTES = 50_000_000
_READ_AT_ONCE = 100


class AllRows(View):
    """A view of up to `most` rows: those with errors, then the lowest scored, and then the rest."""

    def __init__(self, rows: ScoredRows, tally: Tally, most: int) -> None:
        if not isinstance(most, int) or not 0 <= most <= MOST_ROWS:
            raise ReportError(f"rows is a number from 0 to {MOST_ROWS:,}, not {most!r}.")
        self._rows, self._tally, self._most = rows, tally, most

    def _order(self) -> list[int]:
        lowest, _ = self._tally.lowest(self._rows.ranged_scores, self._most)
        failed = self._tally.causes.all_rows()[: self._most]
        others = np.arange(min(len(self._rows), self._most))
        return list(dict.fromkeys([*failed, *lowest.tolist(), *others.tolist()]))[: self._most]

    def blocks(self) -> Iterator[Block]:
        if not (numbers := self._order()):
            return
        yield Heading("Every row", "errors first, and then from the lowest score up")
        size = count = 0
        for start in range(0, len(numbers), _READ_AT_ONCE):
            for row in self._rows.take(numbers[start : start + _READ_AT_ONCE]):
                if size < MOST_BYTES:
                    size, count = size + len(encode(row)), count + 1
                    yield row_block(self._rows, row, full=True)
            if size >= MOST_BYTES:
                break
        if count < len(self._rows):
            yield Note(
                f"This file shows {counted(count, 'row')} of {len(self._rows):,}. It stops at "
                f"{self._most:,} rows (rows=) or {MOST_BYTES // 1_000_000} MB. A CSV has them all.",
                "warning",
            )
