"""Scored rows, in the form that a report reads them and an output file holds them."""

from __future__ import annotations

import zlib
from bisect import bisect
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from itertools import chain, groupby
from math import inf
from pathlib import Path
from typing import Any

import msgspec

from kiln_core.base.errors import KilnError
from kiln_core.rows.argument_columns import ArgumentColumns
from kiln_core.store import SCORE_RANGES, CodeScorer

BLOCK_BYTES = 64_000
#: A number, the text of a `label` score, or None where the score does not apply.
Score = float | str | None


class RowError(msgspec.Struct, omit_defaults=True):
    """Why a row lacks one scorer's scores, or all of them when `source` is empty.

    `kind` is a sandbox failure's kind, "input" for a row that could not be used, or "machinery"
    when kiln-nb or a service failed. `base.faults` decides from it whose fault the error is.
    """

    source: str
    kind: str
    type: str
    message: str
    traceback: str = ""

    def __str__(self) -> str:
        return ": ".join(part for part in (self.source, self.type, self.message) if part)


class ScoreColumn(msgspec.Struct, frozen=True):
    """The description of one score. `source` is the `RowError.source` of whatever gives it."""

    type: str
    source: str
    #: The version of its scorer, such as "v2, 3fa9c1d0".
    version: str = ""

    @property
    def has_range(self) -> bool:
        """Whether it runs from a worst value to a best one, unlike a number or a label."""
        return self.type in SCORE_RANGES

    @property
    def is_label(self) -> bool:
        return self.type == "label"

    @property
    def bounds(self) -> tuple[float, float]:
        return SCORE_RANGES.get(self.type, (-inf, inf))


class RunDescription(msgspec.Struct, frozen=True, omit_defaults=True):
    """What was scored, how and when, so that an output file can be read by itself."""

    scores: dict[str, ScoreColumn] = {}
    #: The name of the file, task or frame that the rows came from.
    data: str = ""
    #: When the run began, in ISO 8601 with the offset.
    date: str = ""
    total: int | None = None
    #: The input column that fed each argument, and those that scorers look up as references.
    columns: dict[str, str] = {}
    references: tuple[str, ...] = ()
    feed: ArgumentColumns | None = None

    def differs_only_in_date(self, other: RunDescription) -> bool:
        return msgspec.structs.replace(self, date=other.date) == other


class RunRecord(msgspec.Struct, omit_defaults=True):
    """What the rows of an output file depend on. The first row that a run writes holds it."""

    stamp: str
    salt: str
    #: A digest, or a version number, for each thing that can decide a result.
    conditions: dict[str, str]
    #: The models, servers and libraries that rows turned out to use.
    used: list[str] = []
    #: The stamps of the earlier runs whose rows this one kept, oldest first.
    follows: list[str] = []
    #: The changes between those runs that `resume_anyway` let pass.
    mixed: list[str] = []
    about: RunDescription | None = None


class MaskedInput(msgspec.Struct):
    """Where the secrets were in the JSON of a row's input, and a digest of that JSON."""

    spans: list[tuple[int, int, str]]
    digest: str


class ScoredRow(msgspec.Struct, omit_defaults=True, gc=False):
    """An input row with its results. `row` counts from 0; a failed score is absent, never 0."""

    row: int
    input: dict[str, Any]
    scores: dict[str, Score]
    errors: tuple[RowError, ...] = ()
    printed: str = ""
    warnings: tuple[str, ...] = ()
    usage: dict[str, float] | None = None
    #: Further columns that the work made, such as a transcript. Read back, `input` has them too.
    outputs: dict[str, Any] | None = None
    #: In an output file, a digest of what produced the row, so that a resume cannot mix runs.
    stamp: str = ""
    made_with: RunRecord | None = None
    masked: MaskedInput | None = None
    #: The models, servers and libraries that the work used. A file has them in `made_with`.
    used: tuple[str, ...] = ()

    @property
    def error(self) -> str | None:
        return "; ".join(map(str, self.errors)) or None


_decoder = msgspec.json.Decoder(ScoredRow)
decode_row = _decoder.decode


def _widened(row: ScoredRow) -> ScoredRow:
    if row.outputs is None:
        return row
    return msgspec.structs.replace(row, input=row.input | row.outputs, outputs=None)


class _RowFile:
    """A reader of the first `count` rows of an output file, a block of lines at a time.

    A later run may add to the file, which is harmless, or replace it, which the checksums tell.
    """

    def __init__(self, path: Path, count: int, real_inputs: Mapping[int, bytes]) -> None:
        self._path, self._real_inputs = path, real_inputs
        self._first_rows: list[int] = []
        self._blocks: list[tuple[int, int, int]] = []  # Each one's offset, length and checksum.
        row = offset = 0
        with path.open("rb") as file:
            while lines := file.readlines(BLOCK_BYTES)[: count - row]:
                block = b"".join(lines)
                self._first_rows.append(row)
                self._blocks.append((offset, len(block), zlib.crc32(block)))
                row, offset = row + len(lines), offset + len(block)

    def __iter__(self) -> Iterator[ScoredRow]:
        blocks = map(self._read, range(len(self._blocks)))
        rows = chain.from_iterable(map(_decoder.decode_lines, blocks))
        return map(self._unmasked, rows) if self._real_inputs else rows

    def _unmasked(self, row: ScoredRow) -> ScoredRow:
        if real := self._real_inputs.get(row.row):
            row.input = msgspec.json.decode(real)
        return row

    def pick(self, numbers: Iterable[int]) -> dict[int, ScoredRow]:
        found = {}
        for index, inside in groupby(sorted(numbers), lambda n: bisect(self._first_rows, n) - 1):
            lines, first = self._read(index).split(b"\n"), self._first_rows[index]
            found.update({n: self._unmasked(decode_row(lines[n - first])) for n in inside})
        return found

    def _read(self, index: int) -> bytes:
        offset, length, checksum = self._blocks[index]
        try:
            with self._path.open("rb") as file:
                file.seek(offset)
                block = file.read(length)
        except FileNotFoundError:
            raise KilnError(f"{self._path} held this report's rows and is gone.") from None
        if zlib.crc32(block) != checksum:
            raise KilnError(f"{self._path} no longer holds this report's rows. Run them again.")
        return block


@dataclass
class ScoredRows:
    """One run's finished rows, in input order: a list, or the first `count` lines of a file."""

    scores: Mapping[str, ScoreColumn]
    stored: list[ScoredRow] | Path
    count: int
    #: The input column that fed each argument, such as {"output": "completion"}.
    columns: Mapping[str, str] = field(default_factory=dict)
    #: True when the run was stopped early. `total` is then the input's length, if known.
    interrupted: bool = False
    total: int | None = None
    #: How many later rows are finished too, and saved for a resume.
    waiting: int = 0
    #: Why the run stopped itself, if it did.
    gave_up: str | None = None
    seconds: float = 0.0
    #: How many rows an earlier run had finished, and how many Kiln eval runs this one saved.
    resumed: int = 0
    saved_runs: int = 0
    #: The file that the rows were read from, resolved, so that no export replaces it.
    input_file: Path | None = None
    #: What to know of how the input was read, such as lines that were skipped.
    notes: list[str] = field(default_factory=list)
    #: Scores other rows of the same shape in the same way, which is what an audit needs.
    rescore: Callable[[Iterable[Mapping[str, Any]]], ScoredRows] | None = None
    #: Turns an input row into the arguments that a scorer is offered. Empty for a bad row.
    arguments: Callable[[dict[str, Any]], dict[str, Any]] = dict
    #: Draws the value of a column as blocks, where its JSON would be hard to read.
    drawn: Mapping[str, Callable[[Any], Iterable[Any]]] = field(default_factory=dict, repr=False)
    #: The JSON of the inputs that the file holds masked, so that an audit scores the real ones.
    real_inputs: Mapping[int, bytes] = field(default_factory=dict, repr=False)
    #: Told of each file that is exported from these rows, which a resume must not take for input.
    note_export: Callable[[Path], None] | None = None
    #: What a resume could not rule out, or was told to let pass.
    cautions: list[str] = field(default_factory=list)
    about: RunDescription = field(default_factory=RunDescription)
    #: The scorers that ran, by their `ScoreColumn.source`. Rows read from a file have none.
    scorers: Mapping[str, CodeScorer] = field(default_factory=dict, repr=False)
    #: Names a row in a list of them, beside its number.
    caption: Callable[[ScoredRow], str] | None = None

    def __post_init__(self) -> None:
        stored = self.stored
        self._source = (
            _RowFile(stored, self.count, self.real_inputs) if isinstance(stored, Path) else stored
        )

    def __len__(self) -> int:
        return self.count

    def __iter__(self) -> Iterator[ScoredRow]:
        return map(_widened, self._source)

    @property
    def ranged_scores(self) -> list[str]:
        """The names of the scores that have a best value, unlike numbers and labels."""
        return [name for name, column in self.scores.items() if column.has_range]

    def as_stored(self) -> Iterator[ScoredRow]:
        """Yield the rows with their input and their outputs apart."""
        return iter(self._source)

    def take(self, numbers: Iterable[int]) -> list[ScoredRow]:
        """Return the rows with these numbers, in the order asked."""
        wanted, source = list(numbers), self._source
        found = source.pick(wanted) if isinstance(source, _RowFile) else source
        return [_widened(found[number]) for number in wanted]
