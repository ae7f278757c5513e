"""Decide which columns tell a report's tasks apart, and notice when the choice looks wrong."""

from collections.abc import Sequence
from itertools import islice

from kiln_core.report.cell_values import spelled
from kiln_core.rows.columns import loosely
from kiln_core.rows.results import ScoredRows

SAMPLE_ROWS = 300
# Names as `loosely` spells them.
_TASK_IDS = ("taskid", "questionid", "problemid", "instanceid", "promptid")
_IDS = ("id", "sampleid", "exampleid", "task", "question", "problem", "prompt")
_ATTEMPTS = {"trial", "attempt", "epoch", "repeat", "repetition", "seed", "run"}
_PASSAGES = {"passage", "context", "document", "article", "question", "text", "source"}


class TaskClues:
    """What the first rows show of how their tasks differ. It keeps a hash of each cell."""

    def __init__(self, rows: ScoredRows) -> None:
        self._fed = rows.columns
        answers = {self._fed.get("output"), self._fed.get("trace")}
        self._cells = [
            {name: hash(spelled(cell)) for name, cell in row.input.items() if name not in answers}
            for row in islice(rows, SAMPLE_ROWS)
        ]
        columns = list({name: None for cells in self._cells for name in cells})
        by_name = {loosely(name): name for name in columns}
        self._attempts = [name for name in columns if loosely(name) in _ATTEMPTS]
        names = (*_TASK_IDS, *_IDS) if self._attempts else _TASK_IDS
        self._ids = [by_name[name] for name in names if name in by_name]
        #: The columns that are part of a task, and so should not vary between its attempts.
        self._parts = [
            name
            for name in columns
            if name in rows.about.references or loosely(name).removesuffix("s") in _PASSAGES
        ]

    def columns(self) -> tuple[str, ...]:
        """Choose the question with its reference, or else a column that is named as a task's id."""
        if "task_input" not in self._fed:
            return tuple(self._ids[:1])
        asked = [self._fed[name] for name in ("task_input", "reference_data") if name in self._fed]
        if self._count(asked) == 1:  # It is one instruction, and the tasks are in other columns.
            asked += self._varying(asked, self._ids[:1]) or self._varying(asked, self._parts)
        return tuple(asked)

    def doubt(self, task: Sequence[str]) -> str | None:
        """Say why these columns may not tell the tasks apart, if there is a sign of that."""
        if varying := self._varying(task, self._parts):
            both = ", ".join(map(repr, [*task, varying[0]]))
            return (
                f"Some rows that count as one task differ in {varying[0]!r}. If they are different "
                f"tasks, the intervals are too wide: use report.with_task({both})."
            )
        for name in self._ids[:1]:
            if 1 < self._count([name]) < self._count(task):
                return (
                    f"Some rows that count as different tasks share their {name!r}. If they are "
                    f"one task, the intervals are too narrow: use report.with_task({name!r})."
                )
        for name in () if task else self._attempts:
            if 1 < self._count([name]) < len(self._cells):
                return (
                    f"The column {name!r} suggests that tasks are repeated, and no column "
                    "names them. The intervals may be too narrow: use report.with_task(COLUMN)."
                )
        return None

    def _count(self, columns: Sequence[str]) -> int:
        """Count the distinct values of these columns. With none, each row is distinct."""
        if not columns:
            return len(self._cells)
        return len({tuple(map(cells.get, columns)) for cells in self._cells})

    def _varying(self, task: Sequence[str], columns: Sequence[str]) -> list[str]:
        """Return those of the columns that differ between some rows of one task."""
        tasks = self._count(task)
        return [name for name in columns if task and self._count([*task, name]) > tasks]
