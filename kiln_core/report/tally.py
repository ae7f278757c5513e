"""Read a report's rows once, and keep their scores, tasks and errors, but not their input."""

from array import array
from collections import Counter
from collections.abc import Sequence
from math import nan

import numpy as np
from numpy.typing import NDArray

from kiln_core.calls.reply_cache import REUSED
from kiln_core.report.arrays import Integers, ScoreValues, batches, distinct, keys, places
from kiln_core.report.causes import Causes
from kiln_core.report.sample import Sample
from kiln_core.rows.results import Score, ScoredRow, ScoredRows

Flags = NDArray[np.bool_]

MAX_WARNINGS = 20


class Tally:
    """Each score of every row, as a number. A label's number is its place in `labels`."""

    def __init__(self, rows: ScoredRows, task: Sequence[str]) -> None:
        self._rows = rows
        self.scores = {name: ScoreValues() for name in rows.scores}
        #: For each score of the type `label`, the number of each label that it gave.
        self.labels: dict[str, dict[str, int]] = {
            name: {} for name, column in rows.scores.items() if column.is_label
        }
        self._skipped = {name: array("I") for name in rows.scores}
        self.causes = Causes(rows)
        self.warnings: Counter[str] = Counter()
        self.usage: Counter[str] = Counter()
        self.rows_with_usage = self.reused = 0
        self.printed = False
        columns: dict[str, object] = {}
        task_keys = array("q")
        for batch in batches(rows):
            for name, scores in self.scores.items():
                scores.extend(self._numbers(name, batch))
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

    def failed(self, score: str, *origins: str) -> Flags:
        """Flag the rows that lack this score through an error: of these origins, or of any."""
        source, failed = self._rows.scores[score].source, np.zeros(len(self._rows), bool)
        for numbers in self.causes.rows_failed(source, origins):
            failed[numbers] = True
        return failed

    def skipped(self, score: str) -> Flags:
        """Flag the rows for which the scorer gave this score the value None."""
        skipped = np.zeros(len(self._rows), bool)
        skipped[self._skipped[score]] = True
        return skipped

    def lowest(self, names: Sequence[str], most: int | None = None) -> tuple[Integers, int]:
        """Return up to `most` of the rows short of full marks, lowest first, and their count.

        The scores must have a range.
        """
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

    def ascending(self, score: str) -> Integers:
        """Return the rows that have this score, from the smallest value to the largest."""
        values = self.scores[score].whole()
        return values.argsort(kind="stable")[: np.count_nonzero(~np.isnan(values))]

    def _numbers(self, name: str, batch: list[ScoredRow]) -> list[float]:
        given: list[Score] = [row.scores.get(name, nan) for row in batch]
        if None in given:
            self._skipped[name].extend(r.row for r in batch if r.scores.get(name, nan) is None)
        if (known := self.labels.get(name)) is not None:
            return [known.setdefault(v, len(known)) if isinstance(v, str) else nan for v in given]
        return [nan if v is None or isinstance(v, str) else v for v in given]

    def _note(self, row: ScoredRow) -> None:
        self.printed |= bool(row.printed)
        if row.errors:
            self.causes.add(row)
        for warning in row.warnings:
            if warning in self.warnings or len(self.warnings) < MAX_WARNINGS:
                self.warnings[warning] += 1
        if row.usage:
            # A rollout puts a prefix before what its scorers used.
            tokens = {name: n for name, n in row.usage.items() if not name.endswith(REUSED)}
            self.reused += sum(int(n) for name, n in row.usage.items() if name not in tokens)
            self.usage.update(tokens)
            self.rows_with_usage += bool(tokens)
