"""Browse, filter and label a report's rows. This is all of a review except its widget."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from functools import lru_cache
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np
from msgspec.structs import replace

from kiln_core.report.agreement import Agreement, NothingToCompare
from kiln_core.report.arrays import Integers, batches, texts
from kiln_core.report.cell_values import ReportError, spelled
from kiln_core.report.exports import RowTable, unused_name
from kiln_core.report.groups import gather
from kiln_core.report.label_values import as_numbers
from kiln_core.report.report import Report
from kiln_core.report.saved_labels import RowLabels
from kiln_core.report.summary import level_name
from kiln_core.report.tally import Flags
from kiln_core.rows.columns import listed
from kiln_core.rows.results import Score, ScoredRow

PAGE_ROWS = 12
MOST_CHOICES = 9
MOST_GROUPS = 200
ORDERS = ("input", "lowest", "highest")


@dataclass(frozen=True)
class Selection:
    """Which rows a review lists, and in what order."""

    #: A key of `Review.filters()`.
    show: str = "all"
    #: A column, and the one value of it to keep.
    group: tuple[str, str] | None = None
    #: Words that must all be in a row's cells, labels, errors or printed text, in any case.
    search: str = ""
    #: One of `ORDERS`.
    order: str = "input"


class Review:
    """The state of a review: the listed rows, the open one, and the labels for the chosen score.

    A row stays listed when a label takes it out of the selection, until `select` is next called.
    """

    def __init__(self, report: Report, score: str | None = None) -> None:
        if not report.rows.scores:
            raise ReportError("A review needs a score. Score these rows first.")
        self.report, self.score = report, report.score_names(score)[0]
        self.saved = RowLabels(report.rows, report.tally.columns)
        self.selection = Selection()
        #: The listed rows, and the place among them of the row that is open.
        self.numbers: Integers = np.arange(len(report))
        self.place = 0
        self._groups = lru_cache(4)(lambda column: gather(report.rows, [column]))
        self._found = lru_cache(4)(self._search)

    # Choosing rows

    def filters(self) -> dict[str, str]:
        """Return the values that `Selection.show` may have, with their words."""
        column, summary = self.report.rows.scores[self.score], self.report.scores[self.score]
        filters = {"all": "All rows"}
        if column.has_range:
            filters["short"] = "Short of full marks"
            levels = range(int(column.bounds[0]), int(column.bounds[1]) + 1)
            filters |= {f"={n}": f"Scored {level_name(n, column.bounds)}" for n in levels}
        elif column.is_label:
            labels = list(summary.distribution)[:MOST_GROUPS]
            filters |= {f"={label}": f"Scored {label}" for label in labels}
        if summary.skipped:
            filters["skipped"] = "Skipped"
        return filters | {
            "errors": "With an error",
            "unlabelled": "Not labelled",
            "labelled": "Labelled",
            "disagree": "Score and label disagree",
        }

    def groups(self, column: str) -> dict[str, int]:
        """Count the rows that have each of a column's commonest values."""
        sizes = [(value, len(rows)) for (value,), rows in self._groups(column).items()]
        return dict(sorted(sizes, key=lambda each: -each[1])[:MOST_GROUPS])

    def select(self, selection: Selection, score: str | None = None) -> None:
        """List other rows, perhaps for another score, and go to the first."""
        self.score = self.report.score_names(score or self.score)[0]
        if selection.show not in self.filters():
            raise ReportError(f"show is one of {listed(self.filters())}, not {selection.show!r}.")
        if selection.order not in ORDERS:
            raise ReportError(f"order is one of {listed(ORDERS)}, not {selection.order!r}.")
        kept = self._kept(selection.show)
        if selection.group:
            [column], value = self.report.group_columns(selection.group[:1]), selection.group[1]
            kept &= self._flags(self._groups(column).get((value,), []))
        if words := tuple(selection.search.casefold().split()):
            kept &= self._found(words)
        numbers = np.flatnonzero(kept)
        if selection.order != "input":
            values = self.report.tally.scores[self.score].whole()[numbers]
            numbers = numbers[
                (values if selection.order == "lowest" else -values).argsort(kind="stable")
            ]
        self.selection, self.numbers, self.place = selection, numbers, 0

    def _kept(self, show: str) -> Flags:
        tally, column = self.report.tally, self.report.rows.scores[self.score]
        values = tally.scores[self.score].whole()
        match show:
            case "all":
                return ~self._flags([])
            case "short":
                return values < column.bounds[1]
            case "skipped":
                return tally.skipped(self.score)
            case "errors":
                return self._flags(self.report.errors.all_rows())
            case "labelled":
                return self._flags(list(self.labels))
            case "unlabelled":
                return ~self._flags(list(self.labels))
            case "disagree":
                agreement = self.agreement()
                return self._flags(agreement.disagreements.numbers if agreement else [])
        level = tally.labels[self.score][show[1:]] if column.is_label else float(show[1:])
        return np.equal(np.floor(values + 0.5), level)

    def _flags(self, numbers: Any) -> Flags:
        flags = np.zeros(len(self.report), bool)
        flags[numbers] = True
        return flags

    def _search(self, words: tuple[str, ...]) -> Flags:
        found, columns = self._flags([]), self.report.tally.columns
        for batch in batches(self.report.rows):
            for row, cells in zip(batch, texts(batch, columns), strict=False):
                labels = [score for score in row.scores.values() if type(score) is str]
                parts = (*cells, *labels, row.printed, (row.errors and row.error) or "")
                found[row.row] = all(map("\n".join(parts).casefold().__contains__, words))
        return found

    # Moving

    @property
    def number(self) -> int | None:
        """The number of the row that is open, or None if no row is listed."""
        return int(self.numbers[self.place]) if len(self.numbers) else None

    @property
    def page_start(self) -> int:
        return self.place - self.place % PAGE_ROWS

    def page(self) -> list[ScoredRow]:
        """Return the page of listed rows that holds the open one."""
        start = self.page_start
        return self.report.rows.take(self.numbers[start : start + PAGE_ROWS].tolist())

    def move(self, rows: int) -> None:
        self.place = max(0, min(self.place + rows, len(self.numbers) - 1))

    def go_to(self, number: int) -> None:
        """Open a row by its number. If it is not listed, list all rows."""
        self.report.require_row(number)
        if number not in self.numbers:
            self.select(Selection())
        self.place = int(np.flatnonzero(self.numbers == number)[0])

    # Labelling

    @property
    def labels(self) -> dict[int, str]:
        """The labels for the chosen score, by row number."""
        return self.saved.of(self.score)

    def choices(self) -> list[str]:
        """List the labels that get a key each. Any other text or number can be typed."""
        column = self.report.rows.scores[self.score]
        if column.is_label:
            known = [*self.report.scores[self.score].distribution, *self.labels.values()]
            return list(dict.fromkeys(known))[:MOST_CHOICES]
        return {
            "pass_fail": ["pass", "fail"],
            "pass_fail_critical": ["pass", "fail", "critical"],
            "five_star": ["1", "2", "3", "4", "5"],
        }.get(column.type, [])

    def label(self, number: int, label: Any) -> None:
        """Save a row's label, or clear it with None. Rows with the same content share one."""
        self.report.require_row(number)
        text = spelled(label).strip().encode(errors="replace").decode() or None
        if text:
            self.value_of(text)
        self.saved.save(self.score, {number: text})

    def adopt(self, score: str) -> None:
        """Take the labels that were given for another score, for the rows that have none."""
        theirs = self.saved.others(self.score).get(score, {})
        self.saved.save(self.score, {n: text for n, text in theirs.items() if n not in self.labels})

    def value_of(self, label: str) -> Score:
        """Return the score that a label stands for, or refuse one that this score cannot have."""
        column = self.report.rows.scores[self.score]
        if column.is_label:
            return label
        try:
            [value], worded = as_numbers([(0, label)], 1, {}, "")
        except ReportError:
            value, worded = np.nan, False
        floor, top = column.bounds
        if not floor <= value <= top or (worded and top > 1):
            wanted = f"one of {listed(self.choices())}" if column.has_range else "a number"
            raise ReportError(f"A label for {self.score} is {wanted}, not {label!r}.")
        return float(value)

    def agreement(self) -> Agreement | None:
        """Compare the score with the labels so far. Return None while no scored row has one."""
        try:
            return Agreement(self.report.rows, self.report.tally, self.score, self.labels, {})
        except NothingToCompare:
            return None

    def export(self, path: str | PathLike[str]) -> Path:
        """Write the labelled rows, with a column of labels for each score, as CSV or JSON Lines."""
        rows, tally = self.report.rows, self.report.tally
        given = {name: labels for name in rows.scores if (labels := self.saved.of(name))}
        if not given:
            raise ReportError("No row has a label yet.")
        titles = {name: unused_name(f"{name}_label", tally.columns, "new_") for name in given}

        def labelled() -> Iterator[ScoredRow]:
            for row in rows.take(sorted({number for each in given.values() for number in each})):
                cells = {titles[name]: labels.get(row.row) for name, labels in given.items()}
                yield replace(row, input=row.input | cells)

        table = RowTable(labelled(), [*tally.columns, *titles.values()], rows.scores, tally.printed)
        write = {".csv": table.to_csv, ".jsonl": table.to_jsonl}.get(Path(path).suffix.lower())
        if write is None:
            raise ReportError(f"Name the file .csv or .jsonl, not {Path(path).name!r}.")
        write(self.report.export_path(path))
        return Path(path)
