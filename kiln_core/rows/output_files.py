"""Read the file that a run wrote with `out=`, or write one for rows that are in memory."""

from collections.abc import Iterable, Iterator, Mapping
from os import PathLike
from pathlib import Path

import msgspec
from msgspec.structs import replace

from kiln_core.rows.argument_columns import ArgumentColumns
from kiln_core.rows.arguments import ARGUMENTS
from kiln_core.rows.columns import match_column
from kiln_core.rows.results import (
    RunDescription,
    RunRecord,
    ScoreColumn,
    ScoredRow,
    ScoredRows,
    decode_row,
)
from kiln_core.rows.stamps import OutputError
from kiln_core.store import SCORE_RANGES

UNFINISHED_RUN = "The run that wrote this file did not finish."
NOT_AN_OUTPUT_FILE = (
    "{} is not a saved report. Give a file that out= (--out) or report.save() wrote, as it was "
    "written. The tables that to_jsonl and to_csv export cannot be read back, because they do not "
    "say which columns are scores. To score a file's rows, use score_rows."
)
GUESSED_TYPES = (
    "This file is from kiln-nb 0.1.0, which recorded neither the scores' types nor the data, "
    "the versions and the date. The types are inferred from the values."
)


def read_output(path: str | PathLike[str], types: Mapping[str, str] | None = None) -> ScoredRows:
    """Check every line of an output file, and return its rows, which stay on disk.

    `types` are the likely types of scores, for a file that is too old to record them.
    """
    stored, count, record = Path(path).expanduser().absolute(), 0, None
    for row in _checked_rows(stored):
        count += 1
        if row.made_with and row.made_with.about:
            record = row.made_with
    about = record.about if record and record.about else _inferred(stored, types or {})
    rows = ScoredRows(about.scores, stored, count, about.columns, total=about.total, about=about)
    if about.feed:
        rows.arguments = about.feed.offered
    if count < (about.total or 0):
        rows.interrupted, rows.gave_up = True, UNFINISHED_RUN
    if record is None and about.scores:
        rows.notes.append(GUESSED_TYPES)
    if record and record.mixed:
        rows.cautions.append(mixed_caution(record))
    return rows


def mixed_caution(record: RunRecord) -> str:
    return f"These rows mix runs between which {'; '.join(record.mixed)}."


def as_output(rows: ScoredRows) -> Iterator[ScoredRow]:
    """Yield rows as `read_output` takes them: the first one describes the run."""
    about = replace(rows.about, scores=dict(rows.scores), columns=dict(rows.columns))
    record: RunRecord | None = RunRecord("", "", {}, about=about)
    for row in rows.as_stored():
        yield replace(row, stamp="", made_with=record, masked=None, used=())
        record = None


def _checked_rows(path: Path) -> Iterator[ScoredRow]:
    number = 0
    try:
        with path.open("rb") as file:
            for line in file:
                try:
                    row = decode_row(line)
                except msgspec.DecodeError:
                    if not number:
                        raise OutputError(NOT_AN_OUTPUT_FILE.format(path)) from None
                    if not line.endswith(b"\n"):
                        return  # The run was killed in the middle of this line.
                    if not line.strip() and not any(map(bytes.strip, file)):
                        return  # An editor left blank lines at the end.
                    raise
                if row.row != number:
                    raise msgspec.DecodeError
                yield row
                number += 1
    except OSError as error:
        raise OutputError(f"Cannot read {path}: {error.strerror}.") from None
    except (msgspec.DecodeError, UnicodeError, RecursionError):
        raise OutputError(
            f"Line {number + 1} of {path} is not the row that belongs there. Give a file that "
            "out= (--out) or report.save() wrote, as it was written."
        ) from None


def _inferred(path: Path, types: Mapping[str, str]) -> RunDescription:
    """Work out from its rows what a file that has no description holds."""
    ends: dict[str, tuple[float, float]] = {}
    found: dict[str, object] = {}
    # For each source of errors, the scores that a row has had in spite of one.
    spared: dict[str, set[str]] = {}
    for row in _checked_rows(path):
        found |= row.input | (row.outputs or {})
        for name, score in row.scores.items():
            if isinstance(score, float):
                low, high = ends.get(name, (score, score))
                ends[name] = min(low, score), max(high, score)
        for error in row.errors:
            if error.source:
                spared.setdefault(error.source, set()).update(row.scores)
    scores = {}
    for name, (low, high) in ends.items():
        sources = [source for source, names in spared.items() if name not in names]
        own = name.rpartition(".")[0] or name
        source = sources[0] if sources and own not in sources else own
        scores[name] = ScoreColumn(_type_of(low, high, [types.get(name, "")]), source)
    columns = {name: each for name in ARGUMENTS if (each := match_column(name, list(found)))}
    feed = ArgumentColumns(
        {name: columns.get(name) for name in ARGUMENTS}, {}, frozenset(), False, True
    )
    return RunDescription(scores, columns=columns, feed=feed)


def _type_of(low: float, high: float, likely: Iterable[str]) -> str:
    for type in (*likely, *SCORE_RANGES):
        if (ends := SCORE_RANGES.get(type)) and ends[0] <= low and high <= ends[1]:
            return type
    return "number"
