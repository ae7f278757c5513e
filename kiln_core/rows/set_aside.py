"""Rows that are set aside while a resumed run does an earlier one again."""

from collections.abc import Generator, Iterable
from contextlib import suppress
from pathlib import Path

import msgspec

from kiln_core.rows.results import ScoredRow, decode_row


class SetAsideRows:
    """A file of rows in order, read once from start to end, so that it may be of any length."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self._rows = self._read()
        self._next: ScoredRow | None = ScoredRow(-1, {}, {})  # None once all are read.

    def put_first(self, lines: Iterable[bytes], number: int) -> None:
        """Keep these lines, which start at row `number`, and then any later rows that it has."""
        draft = self._path.with_suffix(".rest-new")
        with draft.open("wb") as file:
            for line in lines:
                if line.endswith(b"\n"):
                    file.write(line)
                    number += 1
            file.writelines(line for row, line in self._read() if row.row >= number)
        draft.replace(self._path)

    def find(self, number: int) -> ScoredRow | None:
        """Return the row with this number, if it is here. Ask in rising order."""
        while self._next and self._next.row < number:
            self._next, _ = next(self._rows, (None, b""))
        return self._next if self._next and self._next.row == number else None

    def close(self, written: int) -> None:
        """Close the file, and delete it if the output has all of its rows again."""
        self.find(written)
        self._rows.close()
        if self._next is None:
            self._path.unlink(missing_ok=True)

    def _read(self) -> Generator[tuple[ScoredRow, bytes], None, None]:
        with suppress(FileNotFoundError), self._path.open("rb") as file:
            for line in file:
                with suppress(msgspec.DecodeError):  # Its row is simply done again.
                    yield decode_row(line), line
