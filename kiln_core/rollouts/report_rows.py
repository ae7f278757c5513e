"""A rollout's rows as a report reads them, and the reading of an earlier run's file."""

from collections.abc import Callable, Iterable, Iterator
from copy import copy
from os import PathLike
from pathlib import Path
from typing import Self

import msgspec

from kiln_core.report import ReportError
from kiln_core.report.cell_values import shown
from kiln_core.report.report import stored_rows
from kiln_core.rollouts.added_columns import HIDDEN, REWARD, RUN, scorer_arguments
from kiln_core.rollouts.changed_rows import CHANGES
from kiln_core.rows.results import ScoreColumn, ScoredRow, ScoredRows
from kiln_core.views.layout import line
from kiln_core.worlds.changes import Changes

WORLD_COLUMNS = {"world", "task", "attempt"}
CONVERSATION_COLUMNS = {name: name for name in ("task_input", "output", "trace")}


class RolloutRows(ScoredRows):
    """A rollout's rows, without the columns that are kept only for exports."""

    _adapt: Callable[[ScoredRow], ScoredRow]
    _keeps: Callable[[ScoredRow], object] | None = None

    @classmethod
    def of(cls, rows: ScoredRows, in_worlds: bool) -> Self:
        view = cls.__new__(cls)
        vars(view).update(vars(rows))
        view._adapt = _without_hidden
        view.columns = CONVERSATION_COLUMNS
        view.arguments = scorer_arguments
        view.drawn = (
            {CHANGES: lambda rows: Changes.from_excerpt(rows).blocks()} if in_worlds else {}
        )
        view.caption = _episode_caption if in_worlds else _question_caption
        return view

    def scored_by(
        self, columns: dict[str, ScoreColumn], score: Callable[[ScoredRow], dict[str, float]]
    ) -> Self:
        """Return these rows with further scores, which are worked out from each row."""
        view = copy(self)
        view.scores = {**self.scores, **columns}
        view._adapt = lambda row: _without_hidden(
            msgspec.structs.replace(row, scores=row.scores | score(row))
        )
        return view

    def only(self, keeps: Callable[[ScoredRow], object], count: int) -> Self:
        """Return the `count` rows that `keeps` accepts, under the numbers that they have here."""
        view = copy(self)
        view._keeps, view.count = keeps, count
        return view

    def with_hidden(self) -> Iterator[ScoredRow]:
        return super().__iter__()

    def __iter__(self) -> Iterator[ScoredRow]:
        rows = map(self._adapt, super().__iter__())
        return filter(self._keeps, rows) if self._keeps else rows

    def take(self, numbers: Iterable[int]) -> list[ScoredRow]:
        return list(map(self._adapt, super().take(numbers)))


def _without_hidden(row: ScoredRow) -> ScoredRow:
    for name in HIDDEN:
        row.input.pop(name, None)  # A row that has outputs is read as a copy.
    return row


def _episode_caption(row: ScoredRow) -> str:
    return f"{row.input['world']}/{row.input['task']}"


def _question_caption(row: ScoredRow) -> str:
    return line(shown(row.input.get("task_input")), 40)


def read_rows(path: str | PathLike[str]) -> tuple[ScoredRows, bool]:
    """Return the rows of an output file, and whether they were played in worlds."""
    rows = stored_rows(path)
    first = next(rows.as_stored(), None)
    if first is None:
        return rows, True
    if not {"task_input", "attempt"} <= first.input.keys():
        raise ReportError(
            f"Line 1 of {path} is not the episode that belongs there. Give the file that a "
            "rollout's out= (--out) wrote, as it wrote it."
        )
    run = (first.outputs or {}).get(RUN)
    in_worlds = run["kind"] == "worlds" if run else first.input.keys() >= WORLD_COLUMNS
    if in_worlds:
        rows.scores = {**rows.scores, REWARD: ScoreColumn("pass_fail", Path(path).stem)}
        rows.notes.clear()  # They say that an old file's scores are guessed, and this one is known.
    return rows, in_worlds
