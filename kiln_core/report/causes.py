"""Group errors by cause, and keep the author's, the data's and the machinery's apart."""

from __future__ import annotations

import re
from array import array
from collections import Counter
from collections.abc import Collection, Iterator
from dataclasses import dataclass, field
from typing import Any

from kiln_core.base.faults import Fault, fault_of
from kiln_core.base.words import counted
from kiln_core.report.analysis import Analysis
from kiln_core.report.rows import RowList, row_block
from kiln_core.rows.results import RowError, ScoredRow, ScoredRows
from kiln_core.views.blocks import Block, Cell, Fold, Heading, Note, Text
from kiln_core.views.markup import clip

MAX_CAUSES = 200
CAUSES_SHOWN = 8
EXAMPLES = 2
ORIGINS = {
    "code": "in your code",
    "input": "in the data",
    "machinery": "in the machinery",
    "stopped": "stopped unfinished",
}
_FRAME = re.compile(r'^\s*File "[^"\n]*", line \d+', re.MULTILINE)
_PARTICULARS = re.compile(r"""'[^']*'|"[^"]*"|-?\d[\d.,]*""")


@dataclass
class Cause:
    """Rows that failed in one way. `error` is the first, and `origin` a key of ORIGINS."""

    error: RowError
    origin: str
    rows: RowList = field(repr=False)

    @property
    def count(self) -> int:
        return len(self.rows)


def _origin(error: RowError) -> str:
    if (fault := fault_of(error)) is Fault.STOPPED:
        return "stopped"
    if fault.is_outside:
        return "machinery"
    return "input" if fault is Fault.DATA else "code"


def _signature(error: RowError) -> tuple[str, ...]:
    """Identify an error's cause. Messages quote the data, so exceptions go by their lines."""
    frames = _FRAME.findall(error.traceback) if error.kind == "exception" else []
    detail = frames[-2:] or [_PARTICULARS.sub("", error.message[:300])]
    return (error.source, error.kind, error.type, *detail)


class Causes(Analysis):
    """The causes of errors, commonest first. Index or iterate it for each `Cause` and its rows."""

    title = "Errors"

    def __init__(self, rows: ScoredRows) -> None:
        self._rows = rows
        self._found: dict[tuple[str, ...], tuple[RowError, array[int]]] = {}
        #: How many rows have an error: in all, and by origin.
        self.failed = 0
        self.by_origin: Counter[str] = Counter()

    def add(self, row: ScoredRow) -> None:
        self.failed += 1
        self.by_origin.update(set(map(_origin, row.errors)))
        for error in row.errors:
            key, first = _signature(error), error
            if key not in self._found and len(self._found) >= MAX_CAUSES:
                key, first = key[:2], RowError(error.source, error.kind, "", "other causes")
            if key not in self._found:
                self._found[key] = (first, array("I"))
            self._found[key][1].append(row.row)

    def rows_failed(self, source: str, origins: Collection[str]) -> list[array[int]]:
        """List the rows that lack this source's scores: through these origins, or through any."""
        return [
            numbers
            for error, numbers in self._found.values()
            if error.source in (source, "") and _origin(error) in (origins or ORIGINS)
        ]

    def all_rows(self) -> list[int]:
        """List the rows that have any error, in order."""
        return sorted({number for _, numbers in self._found.values() for number in numbers})

    def __len__(self) -> int:
        return len(self._found)

    def __iter__(self) -> Iterator[Cause]:
        for error, numbers in sorted(self._found.values(), key=lambda found: -len(found[1])):
            rows = RowList(self._rows, numbers, clip(error, 160))
            yield Cause(error, _origin(error), rows)

    def __getitem__(self, index: int) -> Cause:
        return list(self)[index]

    def facts(self) -> dict[str, Any]:
        causes = [
            {
                "origin": cause.origin,
                "source": cause.error.source,
                "kind": cause.error.kind,
                "type": cause.error.type,
                "message": clip(cause.error.message, 500),
                "count": cause.count,
                "first_rows": cause.rows[:10].numbers,
            }
            for cause in self
        ]
        return {
            "rows": self.failed,
            **{key: self.by_origin[key] for key in ORIGINS},
            "causes": causes,
        }

    def blocks(self) -> Iterator[Block]:
        if not self.failed:
            yield Note("No row has an error.")
            return
        shares = [f"{self.by_origin[o]:,} {ORIGINS[o]}" for o in ORIGINS if self.by_origin[o]]
        yield Heading(
            self.title, f"{', '.join(shares)}; left out of the means, not counted as zero"
        )
        shown = list(self)[:CAUSES_SHOWN]
        numbers = [number for cause in shown for number in cause.rows[:EXAMPLES].numbers]
        examples = dict(zip(numbers, self._rows.take(numbers), strict=True))
        for index, cause in enumerate(shown):
            traceback = cause.error.traceback
            body: list[Block] = [Text("", traceback, "bad")] if traceback else []
            body += [row_block(self._rows, examples[n]) for n in cause.rows[:EXAMPLES].numbers]
            if cause.count > EXAMPLES:
                body.append(Note(f"report.errors[{index}].rows has all {cause.count:,}."))
            tone = "bad" if cause.origin == "code" else "warn"
            badges = [Cell(counted(cause.count, "row"), tone), Cell(ORIGINS[cause.origin], "muted")]
            yield Fold("", badges, cause.rows.title, body, in_text=len(body))
        if len(self) > CAUSES_SHOWN:
            more = counted(len(self) - CAUSES_SHOWN, "more cause")
            yield Note(f"And {more}, from report.errors[{CAUSES_SHOWN}] on.")
