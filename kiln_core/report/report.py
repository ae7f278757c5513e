"""The report on one run, and the questions that can be put to it."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from functools import cached_property
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Any

from kiln_core.base.words import counted
from kiln_core.report.agreement import Agreement, label_column
from kiln_core.report.analysis import Analysis
from kiln_core.report.audit import Audit
from kiln_core.report.causes import Causes
from kiln_core.report.comparison import Comparison, matching_scores
from kiln_core.report.exports import Sheet
from kiln_core.report.groups import Groups
from kiln_core.report.repeats import PASS_MARKS, Repeats
from kiln_core.report.rows import ROWS_SHOWN, Row, RowList
from kiln_core.report.summary import ScoreSummary, summarise, summary_blocks
from kiln_core.report.tally import Tally
from kiln_core.report.values import ReportError, require_columns, task_columns
from kiln_core.rows.columns import listed
from kiln_core.rows.results import ScoredRows
from kiln_core.views.blocks import Block, Heading, Note, Table
from kiln_core.views.markup import duration

if TYPE_CHECKING:
    import pandas as pd


class Report(Analysis):
    """What became of each row. Nothing is read or worked out until it is asked for.

    Rows that agree in the `task` columns are attempts at one task. By default those are
    `task_input` and `reference_data`.
    """

    #: What a row is called.
    unit = "row"
    hint = (
        "More: .by(column), .agreement(labels), .compare(baseline), .audit(), .row(n), .to_pandas()"
    )

    def __init__(self, rows: ScoredRows, *, task: Sequence[str] | None = None) -> None:
        self.rows = rows
        #: Why the run stopped itself, if it did.
        self.gave_up = rows.gave_up
        self.task = task_columns(rows) if task is None else tuple(task)
        self.title = ", ".join(dict.fromkeys(column.source for column in rows.scores.values()))

    def __len__(self) -> int:
        return len(self.rows)

    @cached_property
    def tally(self) -> Tally:
        return Tally(self.rows, self.task)

    @cached_property
    def scores(self) -> dict[str, ScoreSummary]:
        """Each score's `mean`, `low`, `high`, `scored`, `errors` and `machinery_errors`."""
        columns = self.rows.scores.items()
        return {name: summarise(self.tally, name, column) for name, column in columns}

    @property
    def errors(self) -> Causes:
        """The errors, grouped by cause."""
        return self.tally.causes

    @property
    def failed(self) -> int:
        """How many rows have an error."""
        return self.errors.failed

    @property
    def usage(self) -> dict[str, float]:
        """Token counts, summed over all rows."""
        return dict(self.tally.usage)

    def row(self, number: int) -> Row:
        """One row in full, by its place in the input, counting from 0."""
        if not 0 <= number < len(self):
            raise ReportError(f"There is no row {number}: the {len(self):,} rows count from 0.")
        return Row(self.rows, self.rows.take([number])[0])

    def worst(self, score: str | None = None, *, show: int = ROWS_SHOWN) -> RowList:
        """The rows short of full marks, lowest first: on one score, or on all taken together."""
        numbers, _ = self.tally.lowest(self.score_names(score))
        return RowList(self.rows, numbers, "Worst rows", show=show)

    def with_task(self, *columns: str) -> Report:
        """The same rows, with tasks told apart by these columns. With none, each row is its own."""
        return Report(self.rows, task=self.require_columns(columns))

    def by(self, column: str, *more: str) -> Groups:
        """Each score for each value of these columns."""
        return Groups(self.rows, self.tally, self.require_columns([column, *more]))

    def repeats(self, *k: int, pass_mark: float | None = None) -> Repeats:
        """pass@k and pass^k. By default a pass is full marks, or four stars."""
        if not self.tally.repeated:
            raise ReportError(
                "No task is repeated. If one column names the task, say which: "
                'report.with_task("question_id").repeats().'
            )
        if not all(isinstance(each, int) and each > 0 for each in k):
            raise ReportError(f"Each k is a whole number from 1 up, as in repeats(1, 4), not {k}.")
        marks = {
            name: PASS_MARKS[column.type] if pass_mark is None else pass_mark
            for name, column in self.rows.scores.items()
        }
        return Repeats({name: self.tally.sample(name) for name in marks}, marks, k)

    def agreement(
        self,
        labels: str | None = None,
        *,
        score: str | None = None,
        values: Mapping[Any, float | None] | None = None,
    ) -> Agreement:
        """How well a score agrees with a column of labels, by default Kiln's ratings for it.

        `values` gives the worth of labels that are other words, as in {"good": 1, "bad": 0}.
        """
        score, labels = label_column(self.score_names(score), labels, self.tally.columns)
        return Agreement(self.rows, self.tally, score, labels, values or {})

    def compare(
        self,
        baseline: Report,
        *,
        on: str | Sequence[str] = (),
        score: str | None = None,
        baseline_score: str | None = None,
    ) -> Comparison:
        """This report minus `baseline`, over the rows or tasks that both have.

        Rows are paired by what they hold, or by the `on` columns, and never by position.
        """
        if not isinstance(baseline, Report):
            raise ReportError(
                f"compare() takes another report, not a {type(baseline).__name__}. To compare "
                "versions of a scorer, score the same rows with each."
            )
        names = matching_scores(self, baseline, score, baseline_score)
        return Comparison(self, baseline, names, [on] if isinstance(on, str) else on)

    def audit(self, *, sample: int = 50, constant: str | None = None) -> Audit:
        """Run the scorers on five lazy outputs for each of `sample` rows, to see what they earn.

        `constant` is the one answer given to every row; by default, the commonest.
        """
        return Audit(self.rows, self.tally, sample, constant)

    def to_pandas(self) -> pd.DataFrame:
        """The input rows in order, a column for each score, `error`, and `printed` if any did."""
        return self._sheet().to_pandas()

    def to_csv(self, path: str | PathLike[str]) -> Path:
        """Stream that table to a file that is safe to open in a spreadsheet."""
        self._sheet().to_csv(self._spare(path))
        return Path(path)

    def to_jsonl(self, path: str | PathLike[str]) -> Path:
        """Stream that table to a JSON Lines file."""
        self._sheet().to_jsonl(self._spare(path))
        return Path(path)

    def to_html(self, path: str | PathLike[str], *more: Analysis) -> Path:
        return super().to_html(self._spare(path), *more)

    def score_names(self, score: str | None) -> list[str]:
        """The score asked for, or all of them."""
        if score is not None and score not in self.rows.scores:
            found = listed(self.rows.scores)
            raise ReportError(f"There is no score {score!r}. The report has: {found}.")
        return list(self.rows.scores) if score is None else [score]

    def require_columns(self, columns: Sequence[str]) -> list[str]:
        return require_columns(columns, self.tally.columns)

    def _sheet(self) -> Sheet:
        return Sheet(self.rows, self.tally.columns, self.rows.scores, self.tally.printed)

    def _spare(self, path: str | PathLike[str]) -> str | PathLike[str]:
        target, stored = Path(path).expanduser().resolve(), self.rows.stored
        if isinstance(stored, Path) and target == stored.resolve():
            raise ReportError(f"{path} holds this report's own rows. Choose another path.")
        if target == self.rows.input_file:
            raise ReportError(f"{path} is the file that was scored. Choose another path.")
        if self.rows.note_export:
            self.rows.note_export(target)
        return path

    @cached_property
    def _repeats(self) -> Repeats | None:
        repeats = self.repeats() if self.tally.repeated else None
        return repeats if repeats and max(repeats.ks) > 1 else None

    def facts(self) -> dict[str, Any]:
        return {
            "rows": len(self),
            "tasks": self.tally.task_count,
            "interrupted": self.rows.interrupted,
            "gave_up": self.gave_up,
            "resumed": self.rows.resumed,
            "cautions": self.rows.cautions,
            "seconds": self.rows.seconds,
            "scores": {name: vars(summary) for name, summary in self.scores.items()},
            "repeats": self._repeats.facts() if self._repeats else None,
            "errors": self.errors.facts(),
            "warnings": dict(self.tally.warnings),
            "notes": self.rows.notes,
            "usage": self.usage,
        }

    def blocks(self) -> Iterator[Block]:
        tally, rows = self.tally, self.rows
        count, tasks = self._counts()
        size = counted(count, self.unit) + f" of {counted(tasks, 'task')}" * (tasks < count)
        yield Heading(self.title, size + f" in {duration(rows.seconds)}" * bool(rows.seconds))
        if rows.interrupted:
            whole = f" of {rows.total:,}" if rows.total else ""
            first = f"Stopped early: these are the first {len(self):,}{whole} {self.unit}s."
            later = f" A resume will keep {rows.waiting:,} more that had overtaken a slow one."
            yield Note(first + later * bool(rows.waiting), "warning")
        if self.gave_up:
            yield Note(self.gave_up, "warning")
        yield from (Note(note, "warning") for note in rows.notes)
        yield from summary_blocks(self.scores)
        if rows.resumed:
            yield Note(f"Resumed: {counted(rows.resumed, self.unit)} came from an earlier run.")
        yield from (Note(caution, "warning") for caution in rows.cautions)
        yield from self._remarks()
        for warning, count in tally.warnings.most_common(5):
            yield Note(f"{warning} ({counted(count, self.unit)})", "warning")
        if self._repeats:
            yield from self._repeats.blocks()
        yield from self._sections()
        if self.failed:
            yield from self.errors.blocks()
        if tally.usage:
            yield Heading("Model use", f"by {counted(tally.rows_with_usage, self.unit)}")
            lines = [
                [name, _amount(total), _amount(total / tally.rows_with_usage)]
                for name, total in tally.usage.items()
            ]
            yield Table(["", "in all", "each"], lines)
        worst, short = tally.lowest(list(rows.scores), most=ROWS_SHOWN)
        if short:
            yield from RowList(rows, worst, "Worst rows").blocks(among=short)

    def _counts(self) -> tuple[int, int]:
        """The rows and the tasks that the figures are of."""
        return len(self), self.tally.task_count

    def _remarks(self) -> Iterator[Block]:
        """What to know about the means."""
        if self.tally.repeated and self.tally.task_count > 1:
            same = " and ".join(self.task)
            yield Note(f"Rows with the same {same} are one task, which the intervals allow for.")

    def _sections(self) -> Iterator[Block]:
        """For a report on another kind of row to add."""
        yield from ()


def _amount(value: float) -> str:
    return f"{value:,.0f}" if value >= 100 else f"{value:.3g}"
