"""Single rows, and lists of them that read from the output file only what is looked at."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from typing import TYPE_CHECKING, Any, overload

from kiln_core.base.words import counted
from kiln_core.report.analysis import Analysis
from kiln_core.report.columns import Integers
from kiln_core.report.exports import Sheet
from kiln_core.report.transcripts import message_blocks, messages_in
from kiln_core.report.values import plain, shown
from kiln_core.rows.results import ScoreColumn, ScoredRow, ScoredRows
from kiln_core.views.blocks import Block, Cell, Fold, Heading, Note, Text

if TYPE_CHECKING:
    import pandas as pd

ROWS_SHOWN = 10
MAX_ROWS_SHOWN = 100
_READ_AT_ONCE = 10_000
#: Fields shown, and characters of each: in a list, and for a row on its own.
BRIEF, FULL = (12, 1000), (200, 20_000)
#: Badges and further fields for a row, by its number, in place of its scores.
Remarks = Callable[[int], tuple[Sequence[Cell], Sequence[Block]]]


def score_badge(name: str, value: float, column: ScoreColumn) -> Cell:
    floor, top = column.bounds
    share = (value - floor) / (top - floor)
    return Cell(f"{name} {value:.3g}", "good" if share >= 0.75 else "warn" if share > 0 else "bad")


def row_block(
    rows: ScoredRows, row: ScoredRow, remarks: Remarks | None = None, *, full: bool = False
) -> Fold:
    """A row as one line that opens on its printed text, errors and input."""
    fields, limit = FULL if full else BRIEF
    badges = [score_badge(name, value, rows.scores[name]) for name, value in row.scores.items()]
    badges = badges[: fields // 2] + [Cell("error", "bad")] * bool(row.errors)
    body: list[Block] = [Text("printed", row.printed, "accent", limit)] * bool(row.printed)
    first = [rows.columns[name] for name in ("task_input", "output") if name in rows.columns]
    values = {name: row.input[name] for name in first if name in row.input} | row.input
    for name, value in list(values.items())[:fields]:
        if messages := messages_in(value):
            turns = message_blocks(messages, fields, limit // 2)
            size = [Cell(counted(len(messages), "message"))]
            body.append(Fold("", size, name, turns, in_text=len(turns), open=full))
        elif value is not None:
            body.append(Text(name, shown(value), limit=limit))
    if len(values) > fields:
        body.append(Note(f"And {counted(len(values) - fields, 'more column')}."))
    body += [Text("error", e.traceback or str(e), "bad", 2 * limit) for e in row.errors[:fields]]
    if remarks:
        replaced, more = remarks(row.row)
        badges, body = list(replaced), [*body, *more]
    output = values.get(rows.columns.get("output", ""), next(iter(values.values()), ""))
    preview = "" if full else shown(output).strip() or "(empty)"
    if row.printed.strip() and not full:
        preview = f"printed: {row.printed}"
    if rows.caption and not full:
        preview = f"{rows.caption(row)} → {preview}"
    return Fold(f"row {row.row}", badges, preview, body, in_text=len(body) * full, open=full)


class Row(Analysis):
    """One row in full. `number` counts from 0, as in `to_pandas()`."""

    def __init__(self, rows: ScoredRows, row: ScoredRow) -> None:
        self._rows, self._row = rows, row
        self.title = f"Row {row.row}"
        self.number, self.input, self.scores = row.row, row.input, row.scores
        self.errors, self.error, self.printed = row.errors, row.error, row.printed

    @property
    def arguments(self) -> dict[str, Any]:
        """What the scorers were given, so that `scorer(**row.arguments)` repeats the call."""
        return self._rows.arguments(self.input)

    def facts(self) -> dict[str, Any]:
        return dict(plain(self._row))

    def blocks(self) -> Iterator[Block]:
        yield row_block(self._rows, self._row, full=True)


class RowList(Analysis):
    """Chosen rows. It shows the first few; index, slice or iterate it for the rest."""

    def __init__(
        self,
        rows: ScoredRows,
        numbers: Sequence[int] | Integers,
        title: str,
        remarks: Remarks | None = None,
        show: int = ROWS_SHOWN,
    ) -> None:
        self._rows, self._numbers, self._remarks = rows, numbers, remarks
        self.title, self._show = title, min(show, MAX_ROWS_SHOWN)

    @property
    def numbers(self) -> list[int]:
        return [int(number) for number in self._numbers]

    def __len__(self) -> int:
        return len(self._numbers)

    def __iter__(self) -> Iterator[Row]:
        for start in range(0, len(self), _READ_AT_ONCE):
            for row in self._rows.take(self[start : start + _READ_AT_ONCE].numbers):
                yield Row(self._rows, row)

    @overload
    def __getitem__(self, index: int) -> Row: ...
    @overload
    def __getitem__(self, index: slice) -> RowList: ...
    def __getitem__(self, index: int | slice) -> Row | RowList:
        if isinstance(index, slice):
            numbers = self._numbers[index]
            return RowList(self._rows, numbers, self.title, self._remarks, show=len(numbers))
        return Row(self._rows, self._rows.take([int(self._numbers[index])])[0])

    def to_pandas(self) -> pd.DataFrame:
        """These rows, indexed by their numbers."""
        taken = self._rows.take(self.numbers)
        columns = list({name: None for row in taken for name in row.input})
        sheet = Sheet(taken, columns, self._rows.scores, any(row.printed for row in taken))
        return sheet.to_pandas().set_axis(self.numbers)

    def facts(self) -> dict[str, Any]:
        return {"count": len(self), "first_rows": self[:MAX_ROWS_SHOWN].numbers}

    def folds(self) -> list[Fold]:
        first = self._rows.take(self[: self._show].numbers)
        return [row_block(self._rows, row, self._remarks) for row in first]

    def blocks(self, among: int | None = None) -> Iterator[Block]:
        """`among` is the length of a longer list that this one starts."""
        count = among or len(self)
        part = f"the first {self._show} of " * (count > self._show)
        yield Heading(self.title, part + counted(count, "row"))
        yield from self.folds()
