"""Show single rows, and lists that read from the output file only the rows looked at."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from typing import TYPE_CHECKING, Any, overload

from kiln_core.base.words import counted
from kiln_core.report.analysis import Analysis
from kiln_core.report.arrays import Integers
from kiln_core.report.cell_values import masked_cell, plain, short, shown
from kiln_core.report.exports import RowTable
from kiln_core.report.transcripts import message_blocks, messages_in
from kiln_core.rows.results import Score, ScoreColumn, ScoredRow, ScoredRows
from kiln_core.views.blocks import Block, Cell, Fold, Heading, Note, Text

if TYPE_CHECKING:
    import pandas as pd

ROWS_SHOWN = 10
MAX_ROWS_SHOWN = 100
_READ_AT_ONCE = 10_000
#: Fields or messages shown, and characters of each: in a list, and for a row on its own.
BRIEF, FULL = (12, 1000), (10_000, 1_000_000)
#: Gives badges for a row, by its number, in place of its scores, and further fields.
Remarks = Callable[[int], tuple[Sequence[Cell], Sequence[Block]]]


def spell_score(value: Score) -> str:
    if value is None:
        return "skipped"
    return value if isinstance(value, str) else short(value)


def score_badge(name: str, value: Score, column: ScoreColumn) -> Cell:
    tone = "muted" if value is None else "accent"
    if column.has_range and isinstance(value, float | int):
        floor, top = column.bounds
        share = (value - floor) / (top - floor)
        tone = "good" if share >= 0.75 else "warn" if share > 0 else "bad"
    return Cell(f"{name} {spell_score(value)}", tone)


def row_badges(rows: ScoredRows, row: ScoredRow, most: int = BRIEF[0] // 2) -> list[Cell]:
    badges = [score_badge(name, value, rows.scores[name]) for name, value in row.scores.items()]
    return [*badges[:most], Cell("error", "bad")] if row.errors else badges[:most]


def row_preview(rows: ScoredRows, row: ScoredRow) -> str:
    """Return the text that stands for a row in a list: what was printed, or else its output."""
    # What an agent's tools printed is no reason for a score, and would hide the agent's answer.
    if row.printed.strip() and not ("ended" in row.input and row.input.get("tool_calls")):
        preview = f"printed: {row.printed}"
    else:
        output = row.input.get(rows.columns.get("output", ""), next(iter(row.input.values()), ""))
        preview = shown(output).strip() or "(empty)"
    return f"{rows.caption(row)} → {preview}" if rows.caption else preview


def row_fields(rows: ScoredRows, row: ScoredRow, *, full: bool) -> list[Block]:
    """Make the blocks of a row's printed text, input and errors."""
    fields, limit = FULL if full else BRIEF
    body: list[Block] = [Text("printed", row.printed, "accent", limit)] if row.printed else []
    first = [rows.columns[name] for name in ("task_input", "output") if name in rows.columns]
    values = {name: row.input[name] for name in first if name in row.input} | row.input
    for name, value in list(values.items())[:fields]:
        if name in rows.drawn and value:
            blocks = list(rows.drawn[name](value))
            body.append(Fold("", (), name, blocks, in_text=len(blocks), open=full))
        elif messages := messages_in(value):
            turns = message_blocks(messages, fields, limit if full else limit // 2)
            size = [Cell(counted(len(messages), "message"))]
            body.append(Fold("", size, name, turns, in_text=len(turns), open=full))
        elif value is not None:
            body.append(Text(name, shown(value), limit=limit))
    if len(values) > fields:
        body.append(Note(f"And {counted(len(values) - fields, 'more column')}."))
    errors = (error.traceback or str(error) for error in row.errors[:fields])
    return body + [Text("error", error, "bad", 2 * limit) for error in errors]


def row_block(
    rows: ScoredRows, row: ScoredRow, remarks: Remarks | None = None, *, full: bool = False
) -> Fold:
    """Make the one line that stands for a row in a list, and opens on its fields."""
    badges, body = row_badges(rows, row), row_fields(rows, row, full=full)
    if remarks:
        replaced, more = remarks(row.row)
        badges, body = list(replaced), [*body, *more]
    return Fold(f"row {row.row}", badges, row_preview(rows, row), body)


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
        return dict(plain(self._row), input=masked_cell(plain(self.input)))

    def blocks(self) -> Iterator[Block]:
        body = row_fields(self._rows, self._row, full=True)
        badges = row_badges(self._rows, self._row, len(self.scores))
        yield Fold(f"row {self.number}", badges, "", body, in_text=len(body), open=True)


class RowList(Analysis):
    """A list of rows that shows its first few. Index, slice or iterate it for the rest."""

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
        """Return a frame of these rows, indexed by their numbers."""
        taken = self._rows.take(self.numbers)
        columns = list({name: None for row in taken for name in row.input})
        table = RowTable(taken, columns, self._rows.scores, any(row.printed for row in taken))
        return table.to_pandas().set_axis(self.numbers)

    def facts(self) -> dict[str, Any]:
        return {"count": len(self), "first_rows": self[:MAX_ROWS_SHOWN].numbers}

    def folds(self) -> list[Fold]:
        first = self._rows.take(self[: self._show].numbers)
        return [row_block(self._rows, row, self._remarks) for row in first]

    def blocks(self, among: int | None = None) -> Iterator[Block]:
        """Yield the list's blocks. `among` is the length of a longer list that this one starts."""
        count = among or len(self)
        part = f"the first {self._show} of " if count > self._show else ""
        yield Heading(self.title, part + counted(count, "row"))
        yield from self.folds()
