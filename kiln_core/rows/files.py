"""A file of rows, and what the author has said of how it was saved."""

import gzip
import json
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import Any, TextIO

from kiln_core.rows.table import DataError


@dataclass(frozen=True)
class DataFile:
    path: Path
    encoding: str = "utf-8"
    separator: str | None = None
    #: None until the author has said whether quotes enclose cells.
    quoting: bool | None = None
    skip_rows: int = 0
    #: None until the author has said, which even 0 does.
    skip_footer: int | None = None
    skip_units: int | None = None
    sheet: str | None = None

    def __post_init__(self) -> None:
        if min(self.skip_rows, self.skip_footer or 0, self.skip_units or 0) < 0:
            raise DataError("skip_rows, skip_footer and skip_units cannot be negative.")
        try:
            "".encode(self.encoding)
        except LookupError:
            raise DataError(
                f"No text encoding is called {self.encoding!r}. Try 'cp1252'."
            ) from None

    @property
    def is_packed(self) -> bool:
        return self.path.suffix.lower() == ".gz"

    @property
    def suffix(self) -> str:
        return Path(self.path.stem if self.is_packed else self.path).suffix.lower()

    @contextmanager
    def text(self) -> Iterator[TextIO]:
        """Open the file as text, after the rows to skip. A byte order mark overrides `encoding`."""
        opened: Callable[..., Any] = gzip.open if self.is_packed else open
        with opened(self.path, "rb") as raw:
            start = raw.read(4)
        if start == b"PK\3\4":
            raise DataError(
                f"{self.path} is a workbook or a zip file. Name it .xlsx, or unpack it."
            )
        marked = json.detect_encoding(start)
        encoding = self.encoding if marked == "utf-8" else marked
        try:
            with opened(self.path, "rt", encoding=encoding, newline="") as file:
                for _ in islice(file, self.skip_rows):
                    pass
                yield file
        except UnicodeError as error:
            cause = str(error)
            if isinstance(error, UnicodeDecodeError):  # Its position is not from the file's start.
                cause = f"at {error.object[max(error.start - 20, 0) : error.end + 10]!r}"
            raise DataError(
                f"{self.path} is not {encoding.removesuffix('-sig')} text ({cause}). Name its "
                "encoding with encoding= (--encoding); Excel on Western Windows uses 'cp1252'."
            ) from None
