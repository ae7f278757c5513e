"""Export every row as a table: the input's columns, a column for each score, and `error`."""

from __future__ import annotations

import csv
import re
import shutil
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Any, TextIO
from uuid import uuid4

from kiln_core.report.arrays import batches, cells
from kiln_core.report.cell_values import ReportError, masked_cell, masked_json, spelled
from kiln_core.rows.results import ScoreColumn, ScoredRow
from kiln_sandbox.secrets import any_remembered, mask

if TYPE_CHECKING:
    import pandas as pd

_FORMULA = re.compile(r"[\t\r\n]|\s*[=+\-@＝＋－＠]")
_NUMBER = re.compile(r"[+-]?(\d+\.?\d*|\.\d+)([eE][+-]?\d+)?", re.ASCII)


@contextmanager
def replacing(path: str | PathLike[str], encoding: str) -> Iterator[TextIO]:
    """Write a file whole or not at all, so that a failed export spares the last one."""
    target = Path(path).expanduser().resolve()
    if target.exists() and not target.is_file():
        raise ReportError(f"Cannot write {path}: it is not a plain file. Choose another path.")
    draft = target.with_name(f".{uuid4().hex}.tmp")
    try:
        target.parent.mkdir(parents=True, exist_ok=True)
        try:
            with draft.open("w", encoding=encoding, errors="backslashreplace", newline="") as file:
                if target.exists():
                    shutil.copymode(target, draft)
                yield file
            draft.replace(target)
        finally:
            draft.unlink(missing_ok=True)
    except OSError as error:
        raise ReportError(f"Cannot write {path}: {error.strerror}. Choose another path.") from error


def _defused(column: list[Any]) -> list[Any]:
    """Mask cells, and put an apostrophe before text that a spreadsheet would run as a formula."""
    kinds = set(map(type, column))
    if kinds <= {int, float, bool, type(None)}:
        return column
    if kinds == {str} and not any(map(_FORMULA.match, column)):
        return list(map(mask, column))
    return [cell if cell is None else _defused_cell(cell) for cell in column]


def _defused_cell(value: Any) -> Any:
    if isinstance(value, int | float):
        return value
    text = masked_json(value) if isinstance(value, dict | list) else mask(spelled(value))
    return "'" + text if _FORMULA.match(text) and not _NUMBER.fullmatch(text) else text


def _lines(batches: Iterable[list[list[Any]]]) -> Iterator[tuple[Any, ...]]:
    for columns in batches:
        yield from zip(*columns, strict=True)


class RowTable:
    """Rows as a flat table, which can become a frame, a CSV file or JSON Lines."""

    def __init__(
        self,
        rows: Iterable[ScoredRow],
        columns: Sequence[str],
        scores: Mapping[str, ScoreColumn],
        printed: bool,
    ) -> None:
        self._rows, self._columns, self._scores = rows, columns, scores
        self._printed = printed
        added = list(self._scores)
        for name in ["error", "printed"] if printed else ["error"]:
            added.append(unused_name(name, added, "row_"))
        self.header: list[str] = []
        for name in columns:
            # A label column often has its score's name, and neither may hide the other.
            clash = name in added
            taken = [*added, *columns, *self.header] if clash else []
            self.header.append(unused_name(name, taken, "input_"))
        self.header += added

    def _batches(self) -> Iterator[list[list[Any]]]:
        """Yield a few rows at a time, as a list of cells for each column."""
        for rows in batches(self._rows):
            columns = [cells(rows, name) for name in self._columns]
            columns += [[row.scores.get(name) for row in rows] for name in self._scores]
            columns.append([row.error if row.errors else None for row in rows])
            if self._printed:
                columns.append([row.printed for row in rows])
            yield columns

    def _masked_batches(self) -> Iterator[list[list[Any]]]:
        for columns in self._batches():
            for index in range(len(self._columns) if any_remembered() else 0):
                columns[index] = list(map(masked_cell, columns[index]))
            yield columns

    def to_pandas(self) -> pd.DataFrame:
        import pandas as pd

        # Objects first: inference would round a long id in a column that also has blanks.
        frame = pd.DataFrame(list(_lines(self._batches())), columns=self.header, dtype=object)
        for name in self.header[: len(self._columns)]:
            if not frame[name].hasnans or pd.api.types.infer_dtype(frame[name]) == "floating":
                frame[name] = frame[name].infer_objects()
        return frame.astype({name: float for name, c in self._scores.items() if not c.is_label})

    def to_csv(self, path: str | PathLike[str]) -> None:
        # Excel reads UTF-8 only after a byte order mark.
        with replacing(path, "utf-8-sig") as file:
            writer = csv.writer(file, quoting=csv.QUOTE_NONNUMERIC)
            writer.writerow(_defused(self.header))
            for columns in self._masked_batches():
                writer.writerows(zip(*map(_defused, columns), strict=True))

    def to_jsonl(self, path: str | PathLike[str]) -> None:
        with replacing(path, "utf-8") as file:
            for line in _lines(self._masked_batches()):
                file.write(masked_json(dict(zip(self.header, line, strict=True))) + "\n")


def unused_name(name: str, taken: Sequence[str], prefix: str) -> str:
    while name in taken:
        name = prefix + name
    return name
