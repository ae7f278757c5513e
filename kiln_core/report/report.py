"""The report on one run, from which every other view of its rows is made."""

from __future__ import annotations

import warnings
from collections.abc import Iterator, Mapping, Sequence
from functools import cached_property
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Any

from kiln_core.base.words import counted
from kiln_core.report.agreement import Agreement
from kiln_core.report.all_rows import ROWS_BY_DEFAULT, AllRows
from kiln_core.report.analysis import Analysis
from kiln_core.report.audit import Audit
from kiln_core.report.causes import Causes
from kiln_core.report.cell_values import ReportError, masked_cell, masked_json, require_columns
from kiln_core.report.comparison import Comparison, matching_scores
from kiln_core.report.exports import RowTable, replacing
from kiln_core.report.groups import Groups
from kiln_core.report.label_values import GivenLabels, label_column, only_score
from kiln_core.report.made_from import provenance, versions_of
from kiln_core.report.repeats import PASS_MARKS, Repeats
from kiln_core.report.rows import ROWS_SHOWN, Row, RowList
from kiln_core.report.saved_labels import RowLabels
from kiln_core.report.summary import ScoreSummary, summarise, summary_blocks
from kiln_core.report.tally import Tally
from kiln_core.report.task_columns import TaskClues
from kiln_core.rows.columns import listed
from kiln_core.rows.output_files import as_output, read_output
from kiln_core.rows.results import ScoredRows
from kiln_core.rows.stamps import OutputError
from kiln_core.views.blocks import Block, Heading, Note, Table
from kiln_core.views.markup import duration
from kiln_core.views.view import View, widget_maker

if TYPE_CHECKING:
    import pandas as pd


class Report(Analysis):
    """A report on scored rows. Nothing is read or worked out until it is asked for.

    Rows that agree in the `task` columns are attempts at one task. By default those are
    `task_input` and `reference_data`, or else a column such as `task_id`.
    """

    #: What a row is called.
    unit = "row"
    hint = (
        "More: .review(), .by(column), .agreement(labels), .compare(baseline), .audit(), "
        ".row(n), .to_pandas()"
    )

    def __init__(self, rows: ScoredRows, *, task: Sequence[str] | None = None) -> None:
        self.rows = rows
        #: Why the run stopped itself, if it did.
        self.gave_up = rows.gave_up
        self._given_task = task
        self.title = ", ".join(dict.fromkeys(column.source for column in rows.scores.values()))

    @classmethod
    def read(cls, path: str | PathLike[str]) -> Report:
        """Return the report on a file that `out=` or `save` wrote. No scorer is run."""
        return Report(stored_rows(path))

    def __len__(self) -> int:
        return len(self.rows)

    @cached_property
    def task(self) -> tuple[str, ...]:
        """The columns that tell tasks apart. With none, each row is a task of its own."""
        return self._clues.columns() if self._given_task is None else tuple(self._given_task)

    @cached_property
    def _clues(self) -> TaskClues:
        return TaskClues(self.rows)

    @cached_property
    def tally(self) -> Tally:
        return Tally(self.rows, self.task)

    @cached_property
    def scores(self) -> dict[str, ScoreSummary]:
        """Each score's `mean`, `low`, `high`, `bounds`, `scored`, `skipped` and `errors`."""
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
        """Token counts, summed over all rows. A reply from the cache has none."""
        return dict(self.tally.usage)

    @property
    def reused(self) -> int:
        """How many model replies came from the cache."""
        return self.tally.reused

    def row(self, number: int) -> Row:
        """Return one row in full, by its place in the input, counting from 0."""
        return Row(self.rows, self.rows.take([self.require_row(number)])[0])

    def worst(self, score: str | None = None, *, show: int = ROWS_SHOWN) -> RowList:
        """List the rows short of full marks, lowest first: on one score, or on all together.

        A number has no full marks, so for one this lists every row, smallest first.
        """
        names = self.score_names(score)
        if score and self.rows.scores[score].is_label:
            raise ReportError(
                f"A label has no worst. Use report.by({score!r}) for each one's rows."
            )
        if score and not self.rows.scores[score].has_range:
            return RowList(self.rows, self.tally.ascending(score), "Smallest first", show=show)
        numbers, _ = self.tally.lowest(names if score else self.rows.ranged_scores)
        return RowList(self.rows, numbers, "Worst rows", show=show)

    def review(self, score: str | None = None) -> Any:
        """Return a widget in which to browse, filter and label the rows."""
        return widget_maker("review")(self, score)

    def labels(self, score: str | None = None) -> dict[int, str]:
        """Return the labels that these rows have been given in a review, by row number."""
        score = only_score(self.score_names(score))
        saved = RowLabels(self.rows, self.tally.columns)
        if saved.problem:
            warnings.warn(saved.problem, stacklevel=2)
        return dict(sorted(saved.of(score).items()))

    def with_task(self, *columns: str) -> Report:
        """Return a report whose tasks are told apart by these columns, or by none."""
        return Report(self.rows, task=self.require_columns(columns))

    def by(self, column: str, *more: str) -> Groups:
        """Give each score for each value of these columns, or of these scores."""
        return Groups(self.rows, self.tally, self.group_columns([column, *more]))

    def repeats(self, *k: int, pass_mark: float | None = None) -> Repeats:
        """Estimate pass@k and pass^k. By default a pass is full marks, or four stars."""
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
            if column.has_range or not (column.is_label or pass_mark is None)
        }
        return Repeats({name: self.tally.sample(name) for name in marks}, marks, k)

    def agreement(
        self,
        labels: GivenLabels | None = None,
        *,
        score: str | None = None,
        values: Mapping[Any, Any] | None = None,
    ) -> Agreement:
        """Check a score against labels: a column, a list, or a dict by row number.

        By default the labels are Kiln's ratings for the score, or else those of `review`.
        `values` gives the worth of labels that are other words, as in {"good": 1, "bad": 0}.
        """
        names = self.score_names(score)
        if labels is None or isinstance(labels, str):
            try:
                score, labels = label_column(names, labels, self.tally.columns)
            except ReportError:
                if labels is not None or len(names) != 1 or not (labels := self.labels(score)):
                    raise
        return Agreement(self.rows, self.tally, score or only_score(names), labels, values or {})

    def compare(
        self,
        baseline: Report | str | PathLike[str],
        *,
        on: str | Sequence[str] = (),
        score: str | None = None,
        baseline_score: str | None = None,
    ) -> Comparison:
        """Give this report minus `baseline`, a report or its file, over the rows that both have.

        Rows are paired by what they hold, or by the `on` columns, and never by position.
        """
        if isinstance(baseline, str | PathLike):
            types = {name: column.type for name, column in self.rows.scores.items()}
            baseline = Report(stored_rows(baseline, types))
        if not isinstance(baseline, Report):
            raise ReportError(
                f"compare() takes another report or its file, not a {type(baseline).__name__}. "
                "To compare versions of a scorer, score the same rows with each."
            )
        names = matching_scores(self, baseline, score, baseline_score)
        return Comparison(self, baseline, names, [on] if isinstance(on, str) else on)

    def audit(self, *, sample: int = 50, constant: str | None = None) -> Audit:
        """Run the scorers on five lazy outputs for each of `sample` rows, to see what they earn.

        `constant` is the one answer given to every row; by default, the commonest.
        """
        return Audit(self.rows, self.tally, sample, constant)

    def to_pandas(self) -> pd.DataFrame:
        """Return the input rows with a column for each score, `error`, and `printed` if any did."""
        return self._table().to_pandas()

    def to_csv(self, path: str | PathLike[str]) -> Path:
        """Stream the table of `to_pandas` to a CSV file that is safe to open in a spreadsheet."""
        self._table().to_csv(self.export_path(path))
        return Path(path)

    def to_jsonl(self, path: str | PathLike[str]) -> Path:
        """Stream the table of `to_pandas` to a JSON Lines file."""
        self._table().to_jsonl(self.export_path(path))
        return Path(path)

    def to_html(self, path: str | PathLike[str], *more: View, rows: int = ROWS_BY_DEFAULT) -> Path:
        """Write one file with the summary, the `more` views, and up to `rows` rows in full."""
        return super().to_html(self.export_path(path), *more, AllRows(self.rows, self.tally, rows))

    def save(self, path: str | PathLike[str]) -> Path:
        """Write the rows to a JSON Lines file that `Report.read` and `compare` take."""
        with replacing(self.export_path(path), "utf-8") as file:
            for row in as_output(self.rows):
                row.input = masked_cell(row.input)
                file.write(masked_json(row) + "\n")
        return Path(path)

    def score_names(self, score: str | None) -> list[str]:
        """Return the score that was asked for, or else all of them."""
        if score is not None and score not in self.rows.scores:
            found = listed(self.rows.scores)
            raise ReportError(f"There is no score {score!r}. The report has: {found}.")
        return list(self.rows.scores) if score is None else [score]

    def require_columns(self, columns: Sequence[str]) -> list[str]:
        return require_columns(columns, self.tally.columns)

    def group_columns(self, columns: Sequence[str]) -> list[str]:
        """Find columns to group by. A score will do, where no column has its name."""
        scores = [name for name in self.rows.scores if name not in self.tally.columns]
        return [each if each in scores else self.require_columns([each])[0] for each in columns]

    def require_row(self, number: int) -> int:
        if not 0 <= number < len(self):
            raise ReportError(f"There is no row {number}: the {len(self):,} rows count from 0.")
        return number

    def _table(self) -> RowTable:
        return RowTable(self.rows, self.tally.columns, self.rows.scores, self.tally.printed)

    def export_path(self, path: str | PathLike[str]) -> str | PathLike[str]:
        """Return the path of an export, unless that would replace the rows or their input."""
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
        repeats = self.repeats() if self.tally.repeated and self.rows.ranged_scores else None
        return repeats if repeats and max(repeats.ks) > 1 else None

    def facts(self) -> dict[str, Any]:
        return {
            "rows": len(self),
            "tasks": self.tally.task_count,
            "task_columns": self.task,
            "data": self.rows.about.data,
            "versions": versions_of(self.rows),
            "date": self.rows.about.date,
            "interrupted": self.rows.interrupted,
            "gave_up": self.gave_up,
            "resumed": self.rows.resumed,
            "cautions": self.rows.cautions,
            "seconds": self.rows.seconds,
            "scores": {name: summary.facts() for name, summary in self.scores.items()},
            "repeats": self._repeats.facts() if self._repeats else None,
            "errors": self.errors.facts(),
            "warnings": dict(self.tally.warnings),
            "notes": self.rows.notes,
            "usage": self.usage,
            "reused": self.reused,
        }

    def blocks(self) -> Iterator[Block]:
        tally, rows = self.tally, self.rows
        count, tasks = self._counts()
        size = counted(count, self.unit)
        if tasks < count:
            size += f" of {counted(tasks, 'task')}"
        yield Heading(self.title, f"{size} in {duration(rows.seconds)}" if rows.seconds else size)
        if made_from := provenance(rows):
            yield Note(made_from)
        if rows.interrupted:
            yield Note(self._how_it_stopped(), "warning")
        if self.gave_up:
            yield Note(self.gave_up, "warning")
        yield from (Note(note, "warning") for note in rows.notes)
        yield from summary_blocks(self.scores)
        if rows.resumed:
            yield Note(f"Resumed: {counted(rows.resumed, self.unit)} came from an earlier run.")
        if self.reused:
            replies = (
                "1 model reply was" if self.reused == 1 else f"{self.reused:,} model replies were"
            )
            yield Note(f"{replies} reused from the cache.")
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
        worst, short = tally.lowest(rows.ranged_scores, most=ROWS_SHOWN)
        if short:
            yield from RowList(rows, worst, "Worst rows").blocks(among=short)

    def _counts(self) -> tuple[int, int]:
        """Count the rows and the tasks that the figures are of."""
        return len(self), self.tally.task_count

    def _remarks(self) -> Iterator[Block]:
        """Say how the tasks were told apart, and warn if that looks wrong."""
        if len(self) < 2:
            return
        same = " and ".join(self.task)
        if not self.task:
            yield Note("Each row counts as a task of its own.")
        elif not self.tally.repeated:
            yield Note(f"Tasks are told apart by {same}, and none is repeated.")
        elif self.tally.task_count > 1:
            yield Note(f"Rows with the same {same} are one task, which the intervals allow for.")
        else:
            yield Note(
                f"Every row has the same {same}, so they count as attempts at one task. If another "
                "column tells tasks apart, use report.with_task(COLUMN).",
                "warning",
            )
        if self._given_task is None and (doubt := self._clues.doubt(self.task)):
            yield Note(doubt, "warning")

    def _how_it_stopped(self) -> str:
        rows, unfinished = self.rows, self.errors.by_origin["stopped"]
        text = "Stopped early" if self.gave_up else "You stopped this run"
        whole = f" of {rows.total:,}" if rows.total else ""
        if unfinished:
            text += f": {len(self) - unfinished:,}{whole} {self.unit}s are finished."
        else:
            text += f": these are the first {len(self):,}{whole} {self.unit}s."
        if rows.waiting:
            text += f" A resume will keep {rows.waiting:,} more that had overtaken a slow one."
        return text

    def _sections(self) -> Iterator[Block]:
        """Yield nothing. A report on another kind of row adds its own sections here."""
        yield from ()


def _amount(value: float) -> str:
    return f"{value:,.0f}" if value >= 100 else f"{value:.3g}"


def stored_rows(path: str | PathLike[str], types: Mapping[str, str] | None = None) -> ScoredRows:
    """Read an output file for a report. `types` are as for `read_output`."""
    try:
        return read_output(path, types)
    except OutputError as error:
        raise ReportError(str(error)) from None
