"""The one pass that every report makes. It keeps a few bytes a row, and no row's input."""

from __future__ import annotations

from array import array
from collections import Counter
from collections.abc import Sequence
from itertools import islice
from typing import TYPE_CHECKING

from kiln_core.report.causes import Causes
from kiln_core.report.values import key_of
from kiln_core.scoring.results import ScoredRow, ScoredRows

if TYPE_CHECKING:
    import numpy as np
    import polars as pl

#: Rows held at once. They may be long, so few.
BATCH = 200
MAX_WARNINGS = 20


class Tally:
    """`scores` has a column for each score, null where it is missing, and `tasks` numbers tasks."""

    def __init__(self, rows: ScoredRows, task: Sequence[str]) -> None:
        import numpy as np
        import polars as pl

        self.causes = Causes(rows)
        self.warnings: Counter[str] = Counter()
        self.usage: Counter[str] = Counter()
        self.rows_with_usage = 0
        self.printed = False
        columns: dict[str, object] = {}
        values = {name: array("d") for name in rows.scores}
        tasks = array("q")
        missing = float("nan")
        remaining = iter(rows)
        while batch := list(islice(remaining, BATCH)):
            for name, column in values.items():
                column.extend([row.scores.get(name, missing) for row in batch])
            if task:
                tasks.extend([key_of(row.input, task) or row.row for row in batch])
            for row in batch:
                columns.update(row.input)
                if row.errors or row.warnings or row.usage or row.printed:
                    self._note(row)
        self.columns = list(columns)
        self.scores = pl.DataFrame(
            [
                pl.Series(name, np.asarray(column), nan_to_null=True)
                for name, column in values.items()
            ]
        )
        if task:
            distinct, numbers = np.unique(tasks, return_inverse=True)
            self.tasks, self.task_count = pl.Series(numbers, dtype=pl.UInt32), len(distinct)
        else:
            self.tasks = pl.int_range(len(rows), dtype=pl.UInt32, eager=True)
            self.task_count = len(rows)
        self.repeated = self.task_count < len(rows)

    def frame(self, score: str) -> pl.DataFrame:
        """The `row`, `task` and `value` of each row that has this score."""
        import polars as pl

        frame = pl.DataFrame({"task": self.tasks, "value": self.scores[score]})
        return frame.with_row_index("row").drop_nulls("value")

    def failed(self, source: str, *, ours: bool) -> np.typing.NDArray[np.bool_]:
        """For each row, whether this source failed: in our machinery, or in any other way."""
        import numpy as np

        failed = np.zeros(len(self.tasks), bool)
        for numbers in self.causes.rows_failed(source, ours=ours):
            failed[numbers] = True
        return failed

    def _note(self, row: ScoredRow) -> None:
        self.printed |= bool(row.printed)
        if row.errors:
            self.causes.add(row)
        for warning in row.warnings:
            if warning in self.warnings or len(self.warnings) < MAX_WARNINGS:
                self.warnings[warning] += 1
        if row.usage:
            self.usage.update(row.usage)
            self.rows_with_usage += 1
