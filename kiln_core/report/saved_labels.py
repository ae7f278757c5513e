"""Keep the labels that are given in a review, in the user's state folder.

A label belongs to its row's content: it holds a digest of the columns that the row then had. So it
finds the row again in any order, under any scorer, and after more columns have been added.
"""

import codecs
import os
from array import array
from collections import defaultdict
from collections.abc import Mapping, Sequence
from hashlib import blake2b
from pathlib import Path

import msgspec
import numpy as np

from kiln_core.base.state import state_folder
from kiln_core.report.arrays import batches, texts
from kiln_core.report.cell_values import ReportError
from kiln_core.rows.results import ScoredRows


class SavedLabel(msgspec.Struct):
    """One line of the file. A later line for the same row and score replaces an earlier one."""

    #: The score's key and type.
    score: str
    type: str
    #: None where a label has been cleared.
    label: str | None
    columns: tuple[str, ...]
    digest: int


def labels_file() -> Path:
    return state_folder("labels") / "labels.jsonl"


class _Digests:
    """A 64-bit digest of some columns of each row, by which rows can be found."""

    def __init__(self, rows: ScoredRows, columns: Sequence[str]) -> None:
        found = array("B")
        for batch in batches(rows):
            joined = (
                "\x1f".join(cells).encode(errors="replace") for cells in texts(batch, columns)
            )
            found.frombytes(b"".join(blake2b(each, digest_size=8).digest() for each in joined))
        self.by_row = np.frombuffer(found, "<i8")
        self._order = self.by_row.argsort()
        self._sorted = self.by_row[self._order]

    def rows_with(self, digest: int) -> list[int]:
        start, end = self._sorted.searchsorted(digest), self._sorted.searchsorted(digest, "right")
        return list(self._order[start:end].tolist())


class RowLabels:
    """The saved labels of one report's rows. `columns` are all that those rows have."""

    def __init__(self, rows: ScoredRows, columns: Sequence[str]) -> None:
        self._rows, self._columns, self._path = rows, tuple(sorted(columns)), labels_file()
        self._digests = {self._columns: _Digests(rows, self._columns)} if columns else {}
        self._labels: defaultdict[tuple[str, str], dict[int, str]] = defaultdict(dict)
        self._read_to = self._damaged = 0
        self._unreadable = ""
        self.catch_up()

    @property
    def problem(self) -> str:
        """What is wrong with the file, or "" if nothing is."""
        if self._damaged and not self._unreadable:
            return (
                f"{self._damaged:,} of the lines in {self._path} cannot be read, so those labels "
                "are missing. The others are used, and the file is left as it is."
            )
        return self._unreadable

    def of(self, score: str) -> dict[int, str]:
        """Return a score's labels by row number."""
        return self._labels[self._name(score)]

    def others(self, score: str) -> dict[str, dict[int, str]]:
        """Return the labels that these rows have for scores of that type in other reports."""
        ours = {self._name(name) for name in self._rows.scores}
        return {
            key: labels
            for (key, type), labels in self._labels.items()
            if labels and type == self._rows.scores[score].type and (key, type) not in ours
        }

    def save(self, score: str, labels: Mapping[int, str | None]) -> None:
        """Write labels to the disk at once. None clears a row's label."""
        if not self._columns:
            raise ReportError("These rows are empty, so they cannot be labelled.")
        digests = self._digests[self._columns].by_row
        lines = msgspec.json.Encoder().encode_lines(
            SavedLabel(*self._name(score), label, self._columns, int(digests[number]))
            for number, label in labels.items()
        )
        try:
            with self._path.open("a+b") as file:
                file.seek(max(file.tell() - 1, 0))
                is_torn = file.read(1) not in (b"", b"\n")
                file.write(b"\n" + lines if is_torn else lines)
        except OSError as error:
            raise ReportError(
                f"The label was not saved in {self._path}: {error.strerror}."
            ) from None
        self.catch_up()

    def catch_up(self) -> bool:
        """Take in the lines that any kernel has added, and return whether there were some."""
        try:
            with self._path.open("rb") as file:
                if file.seek(0, os.SEEK_END) < self._read_to:  # Someone has cut lines out.
                    self._labels.clear()
                    self._read_to = self._damaged = 0
                file.seek(self._read_to)
                added = file.read()
        except FileNotFoundError:
            return False
        except OSError as error:
            self._unreadable = f"The labels in {self._path} cannot be read: {error.strerror}."
            return False
        self._read_to, self._unreadable = self._read_to + len(added), ""
        decode = msgspec.json.Decoder(SavedLabel).decode
        for line in filter(bytes.strip, added.removeprefix(codecs.BOM_UTF8).splitlines()):
            try:
                self._apply(decode(line))
            except (msgspec.DecodeError, UnicodeError):
                self._damaged += 1
        return bool(added)

    def _name(self, score: str) -> tuple[str, str]:
        """Name a score by its key, without the scorer that a column may have before it."""
        return score.rpartition(".")[2], self._rows.scores[score].type

    def _apply(self, saved: SavedLabel) -> None:
        if saved.columns not in self._digests:
            if not saved.columns or not set(saved.columns) <= set(self._columns):
                return
            self._digests[saved.columns] = _Digests(self._rows, saved.columns)
        labels = self._labels[saved.score, saved.type]
        for number in self._digests[saved.columns].rows_with(saved.digest):
            if saved.label is None:
                labels.pop(number, None)
            else:
                labels[number] = saved.label
