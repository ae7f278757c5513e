"""Reports on made-up results, for the tests that are about the report and not the scoring."""

import msgspec
from pytest import approx

from kiln_core.report import Report
from kiln_core.rows.results import RowError, ScoreColumn, ScoredRow, ScoredRows

ARGUMENTS = ("output", "trace", "task_input", "reference_data")
CRASH = RowError("judge", "exception", "KeyError", "'answer'")


def assert_extends(figure, student):
    """One end is Student's, and the other is a little further out."""
    reach = sorted([student.low - figure.low, figure.high - student.high])
    assert reach[0] == approx(0, abs=1e-9)
    assert reach[1] < 0.15 * (student.high - student.low)


def report_of(values, inputs=None, *, kind="pass_fail", name="ok", file=None, **columns):
    """A row for each value: a score, a RowError, or the fields of a ScoredRow."""
    rows = []
    for number, value in enumerate(values):
        given = inputs[number] if inputs else {"output": f"answer {number}"}
        given = given | {column: cells[number] for column, cells in columns.items()}
        if isinstance(value, RowError):
            value = {"scores": {}, "errors": (value,)}
        elif not isinstance(value, dict):
            value = {"scores": {name: float(value)}}
        rows.append(ScoredRow(number, given, **value))
    if file:
        file.write_bytes(msgspec.json.Encoder().encode_lines(rows))
    fed = {column: column for column in ARGUMENTS if rows and column in rows[0].input}
    return Report(ScoredRows({name: ScoreColumn(kind, "judge")}, file or rows, len(rows), fed))
