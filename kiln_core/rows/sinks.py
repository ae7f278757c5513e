"""Where finished rows go: a list, or a JSON Lines file that a later run can resume."""

from __future__ import annotations

import json
from collections.abc import Collection, Iterable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from itertools import chain
from pathlib import Path
from typing import Any, Protocol, Self

import msgspec
from filelock import FileLock, Timeout

from kiln_core.base.masking import masked
from kiln_core.rows.masked_inputs import is_same_input, without_secrets
from kiln_core.rows.results import (
    MaskedInput,
    RowError,
    RunDescription,
    RunRecord,
    ScoredRow,
    decode_row,
)
from kiln_core.rows.set_aside import SetAsideRows
from kiln_core.rows.stamps import (
    START_AFRESH,
    OtherInput,
    OutputError,
    Stamp,
    met_outside_fault,
    refusal,
)
from kiln_sandbox.secrets import may_be_in

Numbered = tuple[int, dict[str, Any]]

ROW_OVERHEAD_BYTES = 400
READ_BYTES = 1 << 20
UNFINISHED = RowError(
    "", "cancelled", "Interrupted", "The run was stopped before this row finished."
)


class RedoneInput(dict[str, Any]):
    """An input whose work can build on an earlier run's row, which a resume puts in `earlier`."""

    earlier: ScoredRow | None = None


class Sink(Protocol):
    @property
    def count(self) -> int:
        """The number of rows that the sink has, which is also the next row's number."""

    def resume(self, inputs: Iterator[Numbered]) -> Iterator[Numbered]:
        """Return the inputs that come after those which an earlier run left here."""

    def recall(self, number: int, row: dict[str, Any]) -> ScoredRow | None:
        """Return the result for this input, if an earlier run parked one."""

    def weigh(self, row: dict[str, Any]) -> int:
        """Estimate how many bytes this input takes while its row is in progress."""

    def extend(self, rows: list[ScoredRow]) -> None:
        """Take the next rows."""

    def park(self, rows: Collection[ScoredRow]) -> None:
        """Keep safe the rows that are finished but wait for a slower one before them."""

    def finish(self, rows: Collection[ScoredRow]) -> None:
        """End the run. `rows` are finished ones that `extend` may not have been given."""


class MemorySink:
    """A sink that keeps rows in a list. An interrupt marks an overtaken row as unfinished."""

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
        # Rows that only just overtook another are not worth a gap, unless a model was paid.
        later = (row for row in rows if row.row >= self.count)
        if self._last_stuck >= self.count or any(row.usage or row.outputs for row in later):
            for number in range(self.count, max(early, default=-1) + 1):
                unfinished = ScoredRow(number, dict(self._inputs[number]), {}, (UNFINISHED,))
                self.rows.append(early.get(number, unfinished))


class _StoredLine(msgspec.Struct, gc=False):
    """The parts of a line that a resume checks."""

    row: int
    input: msgspec.Raw
    stamp: str
    errors: tuple[RowError, ...] = ()
    warnings: tuple[str, ...] = ()
    made_with: RunRecord | None = None
    masked: MaskedInput | None = None


class FileSink:
    """Writes one line for each row, in order. As a context manager, it holds the file for a run.

    Each line carries its input and its run's stamp, so the file alone tells whether it may be
    resumed. Rows that wait for a slower one are kept in NAME.ahead until their turn, and
    those after a row that is being done again in NAME.rest.
    """

    def __init__(
        self,
        path: Path,
        stamp: Stamp,
        *,
        overwrite: bool = False,
        anyway: bool = False,
        about: RunDescription | None = None,
    ) -> None:
        self.path, self.stamp, self._overwrite, self._anyway = path, stamp, overwrite, anyway
        #: What the file says of its run. A resume that has nothing new to say keeps the old date.
        self.about = about
        self.count = 0
        #: How many finished rows wait in NAME.ahead.
        self.waiting = 0
        #: The rows in hand that an earlier run failed to finish.
        self.redone: set[int] = set()
        #: The JSON of each input that is masked in the file.
        self.real_inputs: dict[int, bytes] = {}
        #: Whether no earlier run has left rows here.
        self.is_new = True
        self._ahead_path = path.with_name(f"{path.name}.ahead")
        self._rest_path = path.with_name(f"{path.name}.rest")
        self._rest = SetAsideRows(self._rest_path)
        self._ahead: dict[int, ScoredRow] = {}
        self._parked: set[int] = set()
        self._resumed = False
        # How many used names the record had when the file last got it. None if it has not yet.
        self._recorded: int | None = None

    def __enter__(self) -> Self:
        with ExitStack() as stack:
            try:
                self.path.parent.mkdir(parents=True, exist_ok=True)
                stack.enter_context(FileLock(self.path.with_name(f".{self.path.name}.lock"), 0))
                if self._overwrite:
                    self._ahead_path.unlink(missing_ok=True)
                    self._rest_path.unlink(missing_ok=True)
                self._file = stack.enter_context(
                    self.path.open("w+b" if self._overwrite else "a+b")
                )
            except Timeout:
                raise OutputError(f"Another run is writing {self.path}. Wait for it.") from None
            except OSError as error:
                raise OutputError(f"Cannot write {self.path}: {error.strerror}.") from None
            self._follow_earlier_runs()
            self._stack = stack.pop_all()
        return self

    def __exit__(self, *_: object) -> None:
        with self._writing():
            self._stack.close()

    def resume(self, inputs: Iterator[Numbered]) -> Iterator[Numbered]:
        decode = msgspec.json.Decoder(_StoredLine).decode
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
            if (stored.errors or stored.warnings) and not self.stamp.keeps(decode_row(line)):
                with self._writing():
                    self._rest.put_first(chain([line], self._file), self.count)
                    self._file.truncate(end)
                inputs = chain([numbered], inputs)
                break
            if (record := stored.made_with) and record.stamp == self.stamp.record.stamp:
                self._recorded = len(record.used) if record.about == self.about else None
            end += len(line)
            self.count += 1
        self._file.seek(end)
        self._read_ahead()
        self._resumed = True
        return inputs

    def _follow_earlier_runs(self) -> None:
        lines = (line for line in self._stored_lines() if b'"made_with":' in line)
        records = [row.made_with for row in _readable(lines) if row.made_with]
        latest = max(records, key=lambda r: (len(r.follows), len(r.used)), default=None)
        self.is_new = next(self._stored_lines(), None) is None
        changes = self.stamp.follow(latest, lambda: _readable(self._stored_lines()), self._anyway)
        if changes:
            raise refusal(self.path, changes)
        earlier = next((record.about for record in reversed(records) if record.about), None)
        if earlier and self.about and earlier.differs_only_in_date(self.about):
            self.about = earlier
        self.stamp.record.about = self.about

    def _stored_lines(self) -> Iterator[bytes]:
        for path in (self.path, self._rest_path, self._ahead_path):
            with suppress(FileNotFoundError), path.open("rb", READ_BYTES) as file:
                yield from file

    def _checked(self, stored: _StoredLine, numbered: Numbered | None) -> Numbered:
        if stored.row != self.count:
            problem = f"has lost or moved rows: line {self.count + 1} holds row {stored.row}"
        elif not self.stamp.accepts(stored.stamp):
            problem = f"holds a row of another run on line {self.count + 1}"
        elif numbered is None:
            problem = f"has more rows than the input, which has {self.count:,}"
        elif not self._is_same(bytes(stored.input), stored.masked, numbered):
            problem = f"was made from other input: row {self.count} has changed"
            problem += _changed_columns(stored, numbered[1])
        else:
            return numbered
        raise OtherInput(f"Cannot resume: {self.path} {problem}. {START_AFRESH}")

    def _is_same(self, stored: bytes, hidden: MaskedInput | None, numbered: Numbered) -> bool:
        present = encode(numbered[1])
        if hidden is None:
            return stored == present
        if is_same := is_same_input(hidden, present, self.stamp.record.salt):
            self.real_inputs[numbered[0]] = present
        return is_same

    def _read_ahead(self) -> None:
        with suppress(FileNotFoundError):
            *lines, _unfinished = self._ahead_path.read_bytes().split(b"\n")
            rows = _readable(lines)
            self._ahead = {row.row: row for row in rows if self.stamp.accepts(row.stamp)}

    def recall(self, number: int, row: dict[str, Any]) -> ScoredRow | None:
        for kept in (self._rest.find(number), self._ahead.get(number)):
            is_ours = kept and self.stamp.accepts(kept.stamp)
            if kept and is_ours and self._is_same(encode(kept.input), kept.masked, (number, row)):
                if self.stamp.keeps(kept):
                    return msgspec.structs.replace(kept, input=row, masked=None)
                self.redone.add(number)
                if isinstance(row, RedoneInput):
                    row.earlier = kept
        return None

    def weigh(self, row: dict[str, Any]) -> int:
        return len(encode(row)) + ROW_OVERHEAD_BYTES

    def extend(self, rows: list[ScoredRow]) -> None:
        with self._writing():
            self._file.write(self._lines(rows))
            self._file.flush()
        if rows:
            self._recorded = len(self.stamp.record.used)
        self.redone.difference_update(range(self.count, self.count + len(rows)))
        self.count += len(rows)

    def park(self, rows: Collection[ScoredRow]) -> None:
        known = self._ahead | {row.row: row for row in rows}
        waiting = [row for number, row in known.items() if number >= self.count]
        self.waiting = sum(not met_outside_fault(row) for row in waiting)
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
        """Encode rows, masked. The first carries the run's record, unless the file has it."""
        record = self.stamp.record
        for row in rows:
            # A service that failed the row decided nothing, and may be set up anew.
            if row.used and not met_outside_fault(row):
                self.stamp.learn(row.used)
            row.stamp, row.used, row.made_with = row.stamp or record.stamp, (), None
        if rows and self._recorded != len(record.used):
            rows = [msgspec.structs.replace(rows[0], made_with=record), *rows[1:]]
        lines = [encode(row) + b"\n" for row in rows]
        if not may_be_in(data := b"".join(lines)):
            return data
        return b"".join(map(self._masked_line, rows, lines))

    def _masked_line(self, row: ScoredRow, line: bytes) -> bytes:
        if not may_be_in(line):
            return line
        real = encode(row.input)
        safe = without_secrets(row, real, self.stamp.record.salt)
        if safe.masked:
            self.real_inputs[row.row] = real
        return encode(safe) + b"\n"


def _changed_columns(stored: _StoredLine, present: dict[str, Any]) -> str:
    before = msgspec.json.decode(stored.input)
    now = masked(msgspec.json.decode(encode(present)), numbers=True)
    if not isinstance(before, dict):
        return ""
    names = [name for name in before | now if before.get(name, ...) != now.get(name, ...)]
    return f" (in {', '.join(map(repr, names[:5]))})" if names else ""


def _readable(lines: Iterable[bytes]) -> Iterator[ScoredRow]:
    """Decode the lines that are rows. The row of any other is refused later, or done again."""
    for line in lines:
        with suppress(msgspec.DecodeError, UnicodeError):
            yield decode_row(line)


def _fallback(value: Any) -> Any:
    if hasattr(value, "tolist"):
        return value.tolist()
    return value.model_dump() if hasattr(value, "model_dump") else str(value)


_encode = msgspec.json.Encoder(enc_hook=_fallback).encode


def encode(value: object) -> bytes:
    """Encode any row as JSON. The file is a record, so an odd cell becomes text."""
    try:
        return _encode(value)
    except UnicodeEncodeError:  # Half of a surrogate pair, as in an output that was cut short.
        text = json.dumps(msgspec.to_builtins(value, enc_hook=_fallback), ensure_ascii=False)
        return _encode(json.loads(text.encode(errors="replace")))
