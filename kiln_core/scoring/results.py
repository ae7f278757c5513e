"""Scored rows, in the form that a report reads them and an output file holds them."""

from __future__ import annotations

import zlib
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from functools import reduce
from itertools import islice
from pathlib import Path
from typing import Any

import msgspec

from kiln_core.errors import KilnError
from kiln_core.store import SCORE_RANGES

RANGES = SCORE_RANGES


class RowError(msgspec.Struct, omit_defaults=True):
    """Why a row lacks one scorer's scores, or all of them when `source` is empty.

    `kind` is a sandbox failure's kind, or "input" for a row that could not be read. Only
    "machinery" is our own failure.
    """

    source: str
    kind: str
    type: str
    message: str
    traceback: str = ""

    def __str__(self) -> str:
        return ": ".join(part for part in (self.source, self.type, self.message) if part)


class ScoredRow(msgspec.Struct, omit_defaults=True, gc=False):
    """One row and what became of it. `row` counts from 0; a failed score is absent, never 0."""

    row: int
    input: dict[str, Any]
    scores: dict[str, float]
    errors: tuple[RowError, ...] = ()
    printed: str = ""
    warnings: tuple[str, ...] = ()
    usage: dict[str, float] | None = None
    #: Further columns that the work made, such as a transcript. Read back, `input` has them too.
    outputs: dict[str, Any] | None = None
    #: In an output file, a digest of what produced the row, so that a resume cannot mix runs.
    stamp: str = ""

    @property
    def error(self) -> str | None:
        return "; ".join(map(str, self.errors)) or None


class ScoreColumn(msgspec.Struct, frozen=True):
    """A score's type (a key of RANGES), and the `RowError.source` of whatever gives it."""

    type: str
    source: str


decode_row = msgspec.json.Decoder(ScoredRow).decode


def _widened(row: ScoredRow) -> ScoredRow:
    if row.outputs is None:
        return row
    return msgspec.structs.replace(row, input=row.input | row.outputs, outputs=None)


@dataclass
class ScoredRows:
    """The finished rows of one run, in input order: a list, or the first `count` lines of a file.

    Every method makes one pass and keeps only what it returns, so a file may be of any length.
    """

    scores: Mapping[str, ScoreColumn]
    stored: list[ScoredRow] | Path
    count: int
    #: The input column that fed each argument, such as {"output": "completion"}.
    columns: Mapping[str, str] = field(default_factory=dict)
    #: True when the run was stopped early. `total` is then the input's length, if known.
    interrupted: bool = False
    total: int | None = None
    seconds: float = 0.0
    #: How many rows an earlier run had finished, and how many Kiln eval runs this one saved.
    resumed: int = 0
    saved_runs: int = 0
    #: The file that the rows were read from, resolved, so that no export replaces it.
    input_file: Path | None = None
    #: Scores other rows of the same shape in the same way, which is what an audit needs.
    rescore: Callable[[Iterable[Mapping[str, Any]]], ScoredRows] | None = None
    #: Turns an input row into the arguments that a scorer is offered. Empty for a bad row.
    arguments: Callable[[dict[str, Any]], dict[str, Any]] = dict

    def __post_init__(self) -> None:
        if isinstance(self.stored, Path):
            self._seen, self._checksum = _stat(self.stored), self._sum(self.stored)

    def __len__(self) -> int:
        return self.count

    def __iter__(self) -> Iterator[ScoredRow]:
        if isinstance(self.stored, Path):
            return map(_widened, map(decode_row, self._lines(self.stored)))
        return map(_widened, self.stored)

    def take(self, numbers: Iterable[int]) -> list[ScoredRow]:
        """The rows with these numbers, in the order asked."""
        wanted = list(numbers)
        if not isinstance(self.stored, Path):
            return [_widened(self.stored[number]) for number in wanted]
        chosen = set(wanted)
        lines = enumerate(islice(self._lines(self.stored), max(wanted, default=-1) + 1))
        found = {number: decode_row(line) for number, line in lines if number in chosen}
        return [_widened(found[number]) for number in wanted]

    def _lines(self, path: Path) -> Iterator[bytes]:
        # A later run may add to the file, which is harmless, or replace it, which is not.
        try:
            if (seen := _stat(path)) != self._seen and self._sum(path) != self._checksum:
                raise KilnError(f"{path} no longer holds this report's rows. Run them again.")
        except FileNotFoundError:
            raise KilnError(f"{path} held this report's rows and is gone.") from None
        self._seen = seen
        with path.open("rb") as file:
            yield from islice(file, self.count)

    def _sum(self, path: Path) -> int:
        with path.open("rb") as file:
            return reduce(lambda total, line: zlib.crc32(line, total), islice(file, self.count), 0)


def _stat(path: Path) -> tuple[int, int, int]:
    status = path.stat()
    return status.st_ino, status.st_size, status.st_mtime_ns
