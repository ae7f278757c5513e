"""A Kiln task's stored runs as rows, with a column for each rating."""

from __future__ import annotations

from collections.abc import Sequence

from kiln_core.rows.table import BadRow, InputTable, Row
from kiln_core.store import KilnTask, LoadError, TaskRun

COLUMNS = ("id", "task_input", "output", "trace", "tags", "rating")


def from_task(task: KilnTask) -> InputTable:
    problems: list[LoadError] = []
    return from_runs(task.runs(problems), problems, f"The task {task.name!r}")


def from_runs(
    runs: Sequence[TaskRun], problems: Sequence[LoadError] = (), name: str = "The list of runs"
) -> InputTable:
    rated = sorted({rating for run in runs for rating in run.ratings})
    taken = (*COLUMNS, "reference_data")
    header = [*COLUMNS, *(f"{rating} rating" if rating in taken else rating for rating in rated)]
    rows: list[Row] = []
    for run in runs:
        cells = run.id, run.input, run.output, run.trace, run.tags, run.rating
        rows.append(dict(zip(header, (*cells, *map(run.ratings.get, rated)), strict=True)))
    rows += [BadRow(dict.fromkeys(header), str(problem)) for problem in problems]
    return InputTable(name, rows, len(rows), header, runs=runs)
