"""Where finished rows go: a list, or a JSON Lines file that a later run can resume."""

from __future__ import annotations

import json
from collections.abc import Collection, Iterator
from contextlib import ExitStack, contextmanager
from itertools import chain
from pathlib import Path
from typing import Any, Protocol, Self

import msgspec
from filelock import FileLock, Timeout

from kiln_core.base.errors import KilnError
from kiln_core.base.faults import fault_of
from kiln_core.batch.rest import Rest
from kiln_core.scoring.results import RowError, ScoredRow, decode_row

Numbered = tuple[int, dict[str, Any]]

ROW_OVERHEAD_BYTES = 400
UNFINISHED = RowError(
    "", "cancelled", "Interrupted", "The run was stopped before this row finished."
)
START_AFRESH = "Name another output file, or start afresh with overwrite=True (--overwrite)."


class OutputError(KilnError):
    """The output file cannot be written, or belongs to another run."""


class AnotherRun(OutputError):
    """The output file's rows were made from other input or settings."""


class Sink(Protocol):
    @property
    def count(self) -> int:
        """How many rows it has, which is the number of the next."""

    def resume(self, inputs: Iterator[Numbered]) -> Iterator[Numbered]:
        """The inputs after those that an earlier run left here."""

    def recall(self, number: int, row: dict[str, Any]) -> ScoredRow | None:
        """The result for this input, if an earlier run parked one."""

    def weigh(self, row: dict[str, Any]) -> int:
        """About how many bytes are spared by not reading this input yet."""

    def extend(self, rows: list[ScoredRow]) -> None:
        """Take the next rows."""

    def park(self, rows: Collection[ScoredRow]) -> None:
        """Keep safe the rows that are finished but wait for a slower one before them."""

    def finish(self, rows: Collection[ScoredRow]) -> None:
        """End the run. `rows` are finished ones that `extend` may not have been given."""


class MemorySink:
    """Rows in a list. After an interrupt, a slow row that others have passed is marked as such."""

    # Nothing passes from one run to the next.
    waiting = 0
    redone: frozenset[int] = frozenset()

    def __init__(self) -> None:
        self.rows: list[ScoredRow] = []
        self._inputs: dict[int, dict[str, Any]] = {}
        self._last_parked = self._last_stuck = -1

    @property
    def count(self) -> int:
        return len(self.rows)

    def resume(self, inputs: Iterator[Numbered]) -> Iterator[Numbered]:
        for numbered in inputs:
            self._inputs[numbered[0]] = numbered[1]
            yield numbered

    def recall(self, number: int, row: dict[str, Any]) -> ScoredRow | None:
        return None

    def weigh(self, row: dict[str, Any]) -> int:
        return 0

    def extend(self, rows: list[ScoredRow]) -> None:
        self.rows.extend(rows)
        for row in rows:
            del self._inputs[row.row]

    def park(self, rows: Collection[ScoredRow]) -> None:
        self._last_stuck = self._last_parked
        self._last_parked = max((row.row for row in rows), default=-1)

    def finish(self, rows: Collection[ScoredRow]) -> None:
        early = {row.row: row for row in rows}
        while self.count in early:
            self.rows.append(early[self.count])
        # Rows that only just overtook another are not worth a gap; those that waited long are.
        if self._last_stuck >= self.count:
            for number in range(self.count, max(early, default=-1) + 1):
                unfinished = ScoredRow(number, dict(self._inputs[number]), {}, (UNFINISHED,))
                self.rows.append(early.get(number, unfinished))


class _Stored(msgspec.Struct):
    row: int
    input: msgspec.Raw
    stamp: str
    errors: tuple[RowError, ...] = ()


def _is_final(row: _Stored | ScoredRow) -> bool:
    """Whether a resume keeps the row. It redoes one whose failure came from outside."""
    return not any(fault_of(error).is_outside for error in row.errors)


class FileSink:
    """One line for each row, in order. A context manager, which holds the file for this run.

    Each line carries its input and the run's `stamp`, so the file alone tells whether it may be
    resumed. Rows that wait for a slower one are kept in NAME.ahead until their turn, and
    those after a row that is being done again in NAME.rest.
    """

    def __init__(self, path: Path, stamp: str, *, made_by: str, overwrite: bool = False) -> None:
        self.path, self.stamp, self.made_by, self.overwrite = path, stamp, made_by, overwrite
        self.count = 0
        #: How many finished rows wait in NAME.ahead.
        self.waiting = 0
        #: The rows in hand that the machinery failed in an earlier run.
        self.redone: set[int] = set()
        self._ahead_path = path.with_name(f"{path.name}.ahead")
        self._rest_path = path.with_name(f"{path.name}.rest")
        self._rest = Rest(self._rest_path)
        self._ahead: dict[int, ScoredRow] = {}
        self._parked: set[int] = set()
        self._resumed = False

    def __enter__(self) -> Self:
        with ExitStack() as stack:
            try:
                self.path.parent.mkdir(parents=True, exist_ok=True)
                stack.enter_context(FileLock(self.path.with_name(f".{self.path.name}.lock"), 0))
                if self.overwrite:
                    self._ahead_path.unlink(missing_ok=True)
                    self._rest_path.unlink(missing_ok=True)
                self._file = stack.enter_context(self.path.open("w+b" if self.overwrite else "a+b"))
            except Timeout:
                raise OutputError(f"Another run is writing {self.path}. Wait for it.") from None
            except OSError as error:
                raise OutputError(f"Cannot write {self.path}: {error.strerror}.") from None
            self._stack = stack.pop_all()
        return self

    def __exit__(self, *_: object) -> None:
        with self._writing():
            self._stack.close()

    def resume(self, inputs: Iterator[Numbered]) -> Iterator[Numbered]:
        decode = msgspec.json.Decoder(_Stored).decode
        self._file.seek(0)
        end = 0
        for line in self._file:
            opening = b'{"row":%d,"input":' % self.count
            if not line.endswith(b"\n") and opening.startswith(line[: len(opening)]):
                self._file.truncate(end)  # The run was killed in the middle of this line.
                break
            try:
                stored = decode(line)
            except msgspec.DecodeError:
                raise OutputError(
                    f"Line {self.count + 1} of {self.path} is not a row that kiln-nb wrote. "
                    + START_AFRESH
                ) from None
            numbered = self._checked(stored, next(inputs, None))
            if not _is_final(stored):
                with self._writing():
                    self._rest.put_first(chain([line], self._file), self.count)
                    self._file.truncate(end)
                inputs = chain([numbered], inputs)
                break
            end += len(line)
            self.count += 1
        self._file.seek(end)
        self._read_ahead()
        self._resumed = True
        return inputs

    def _checked(self, stored: _Stored, numbered: Numbered | None) -> Numbered:
        if stored.stamp != self.stamp:
            problem = f"was not made by this version of {self.made_by} with these options"
        elif numbered is None:
            problem = f"has more rows than the input, which has {self.count:,}"
        elif stored.row != self.count:
            problem = f"has lost or moved rows: line {self.count + 1} holds row {stored.row}"
        elif bytes(stored.input) != encode(numbered[1]):
            problem = f"was made from other input: row {self.count} has changed"
        else:
            return numbered
        raise AnotherRun(f"Cannot resume: {self.path} {problem}. {START_AFRESH}")

    def _read_ahead(self) -> None:
        try:
            *lines, _unfinished = self._ahead_path.read_bytes().split(b"\n")
            rows = list(map(decode_row, lines))
        except (FileNotFoundError, msgspec.DecodeError):
            return  # Its rows are simply done again.
        self._ahead = {row.row: row for row in rows if row.stamp == self.stamp}

    def recall(self, number: int, row: dict[str, Any]) -> ScoredRow | None:
        for kept in (self._rest.find(number), self._ahead.get(number)):
            if kept and kept.stamp == self.stamp and encode(kept.input) == encode(row):
                if _is_final(kept):
                    return kept
                self.redone.add(number)
        return None

    def weigh(self, row: dict[str, Any]) -> int:
        return len(encode(row)) + ROW_OVERHEAD_BYTES

    def extend(self, rows: list[ScoredRow]) -> None:
        with self._writing():
            self._file.write(self._lines(rows))
            self._file.flush()
        self.redone.difference_update(range(self.count, self.count + len(rows)))
        self.count += len(rows)

    def park(self, rows: Collection[ScoredRow]) -> None:
        known = self._ahead | {row.row: row for row in rows}
        waiting = [row for number, row in known.items() if number >= self.count]
        self.waiting = sum(map(_is_final, waiting))
        parked, self._parked = self._parked, set()  # A write that is cut short is not added to.
        if not waiting:
            self._ahead_path.unlink(missing_ok=True)
        elif 0 < len(parked) <= 2 * len(waiting):
            with self._writing(), self._ahead_path.open("ab") as file:
                file.write(self._lines([row for row in rows if row.row not in parked]))
            self._parked = parked | {row.row for row in rows}
        elif rows:
            draft = self._ahead_path.with_suffix(".ahead-new")
            with self._writing():
                draft.write_bytes(self._lines(waiting))
                draft.replace(self._ahead_path)
            self._parked = {row.row for row in rows}

    def finish(self, rows: Collection[ScoredRow]) -> None:
        if self._resumed:
            self.park(rows)
            self._rest.close(self.count)

    @contextmanager
    def _writing(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            raise OutputError(
                f"Cannot write {self.path}: {error.strerror}. Mend that and run again to resume."
            ) from None

    def _lines(self, rows: list[ScoredRow]) -> bytes:
        for row in rows:
            row.stamp = self.stamp
        return b"".join([encode(row) + b"\n" for row in rows])


def _fallback(value: Any) -> Any:
    if hasattr(value, "tolist"):
        return value.tolist()
    return value.model_dump() if hasattr(value, "model_dump") else str(value)


_encode = msgspec.json.Encoder(enc_hook=_fallback).encode


def encode(value: object) -> bytes:
    """JSON for any row: the file is a record, so an odd cell is written as text and not refused."""
    try:
        return _encode(value)
    except UnicodeEncodeError:  # Half of a surrogate pair, as in an output that was cut short.
        text = json.dumps(msgspec.to_builtins(value, enc_hook=_fallback), ensure_ascii=False)
        return _encode(json.loads(text.encode(errors="replace")))
