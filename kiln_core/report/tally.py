"""The one pass that every report makes. It keeps scores and tasks, and no row's input."""

from array import array
from collections import Counter
from collections.abc import Sequence
from math import nan

import numpy as np
from numpy.typing import NDArray

from kiln_core.report.causes import Causes
from kiln_core.report.columns import Integers, Scores, batches, distinct, keys, places
from kiln_core.report.sample import Sample
from kiln_core.rows.results import ScoredRow, ScoredRows

MAX_WARNINGS = 20


class Tally:
    def __init__(self, rows: ScoredRows, task: Sequence[str]) -> None:
        self._rows = rows
        self.scores = {name: Scores() for name in rows.scores}
        self.causes = Causes(rows)
        self.warnings: Counter[str] = Counter()
        self.usage: Counter[str] = Counter()
        self.rows_with_usage = 0
        self.printed = False
        columns: dict[str, object] = {}
        task_keys = array("q")
        for batch in batches(rows):
            for name, scores in self.scores.items():
                scores.extend([row.scores.get(name, nan) for row in batch])
            if task:  # A row that names no task is one of its own.
                found = zip(keys(batch, task), batch, strict=True)
                task_keys.extend([key or row.row for key, row in found])
            for row in batch:
                columns.update(row.input)
                if row.errors or row.warnings or row.usage or row.printed:
                    self._note(row)
        self.columns = list(columns)
        known = distinct(np.asarray(task_keys))
        self.task_count = len(known) if task else len(rows)
        self.repeated = self.task_count < len(rows)
        #: Each row's task, numbered from 0. None unless one is repeated.
        self.tasks = places(np.asarray(task_keys), known) if self.repeated else None

    def sample(self, score: str) -> Sample:
        return Sample.of(self.scores[score], self.tasks)

    def tasks_of(self, numbers: Integers) -> Integers | None:
        return None if self.tasks is None else self.tasks[numbers]

    def failed(self, source: str, *, ours: bool) -> NDArray[np.bool_]:
        """For each row, whether this source failed: in our machinery, or in any other way."""
        failed = np.zeros(len(self._rows), bool)
        for numbers in self.causes.rows_failed(source, ours=ours):
            failed[numbers] = True
        return failed

    def lowest(self, names: Sequence[str], most: int | None = None) -> tuple[Integers, int]:
        """Up to `most` of the rows short of full marks, lowest first, and how many there are."""
        if not names:
            return np.zeros(0, int), 0
        numbers, shortfalls, start, count = [], [], 0, 0
        for slices in zip(*(self.scores[name] for name in names), strict=True):
            shortfall = np.zeros(len(slices[0]))
            for name, values in zip(names, slices, strict=True):
                floor, top = self._rows.scores[name].bounds
                # A missing score is not a low one.
                shortfall += np.nan_to_num(top - values) / (top - floor)
            short = int(np.count_nonzero(shortfall))
            order = (-shortfall).argsort(kind="stable")[:short][:most]
            numbers.append(start + order)
            shortfalls.append(shortfall[order])
            start, count = start + len(shortfall), count + short
        order = (-np.concatenate(shortfalls)).argsort(kind="stable")[:most]
        return np.concatenate(numbers)[order], count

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
