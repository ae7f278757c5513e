"""Rows from files. Each is read through once first, to count it and to fail before any scoring."""

from __future__ import annotations

import codecs
import csv
import gzip
import json
import re
import zlib
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from itertools import islice
from pathlib import Path
from typing import Any, TextIO

from kiln_core.scoring.sources.frames import as_row, from_polars
from kiln_core.scoring.sources.table import BadRow, DataError, Row, Table, distinct

MAX_CELL_CHARS = 64_000_000
MAX_WHOLE_JSON_CHARS = 64_000_000
PARQUET_SLICE_BYTES = 8_000_000
SKIP_ADVICE = "If a title stands above the header, pass skip_rows= (--skip-rows)."
SEPARATOR_ADVICE = "If the columns ran together, pass separator= (--separator)."

# Space, and what editors and old programs leave unseen: marks, padding and an end-of-file sign.
_UNSEEN = " \t\r\n\xa0\u200b\ufeff\0\x1a"
_MARKS = (codecs.BOM_UTF8, codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE, codecs.BOM_UTF32_BE)
_RULE = re.compile(r"(:?[-=]{3,}:?)?")

Records = Iterator[tuple[int, list[str]]]  # Each with its line number.


@dataclass(frozen=True)
class DataFile:
    """A file of rows, and what the author has said of how it was saved."""

    path: Path
    separator: str | None = None
    encoding: str | None = None
    skip_rows: int = 0
    sheet: str | None = None

    @property
    def is_packed(self) -> bool:
        return self.path.suffix.lower() == ".gz"

    @property
    def suffix(self) -> str:
        return Path(self.path.stem if self.is_packed else self.path).suffix.lower()

    def read(self) -> Table:
        reader = READERS.get(self.suffix)
        if not self.path.is_file():
            raise DataError(f"There is no file at {self.path.absolute()}.")
        if reader is None:
            raise DataError(
                f"Cannot tell the format of {self.path}. Its name must end in one of "
                f"{', '.join(READERS)}."
            )
        if self.is_packed and reader in (_parquet, _workbook):
            raise DataError(f"Only text is read from a .gz file. Unpack {self.path} first.")
        if self.skip_rows < 0:
            raise DataError(f"skip_rows cannot be negative, and it is {self.skip_rows}.")
        try:
            return reader(self)
        except (EOFError, zlib.error) as error:
            raise DataError(f"{self.path} is cut short or damaged: {error}.") from None
        except OSError as error:
            raise DataError(f"Cannot read {self.path}: {error.strerror or error}.") from None

    @contextmanager
    def text(self) -> Iterator[TextIO]:
        """The file as text, after the rows to skip. A byte order mark names its own encoding."""
        opened: Callable[..., Any] = gzip.open if self.is_packed else open
        with opened(self.path, "rb") as raw:
            start = raw.read(4)
        if start == b"PK\3\4":
            raise DataError(
                f"{self.path} is a workbook or a zip file. Name it .xlsx, or unpack it."
            )
        encoding: str = json.detect_encoding(start)
        if self.encoding and not start.startswith(_MARKS):
            encoding = self.encoding
        try:
            "".encode(encoding)
            if codecs.lookup(encoding).name == "utf-8":
                encoding = "utf-8-sig"
        except LookupError:
            raise DataError(f"No text encoding is called {encoding!r}. Try 'cp1252'.") from None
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


def _delimited(file: DataFile) -> Table:
    csv.field_size_limit(max(csv.field_size_limit(), MAX_CELL_CHARS))
    separator = "\t" if file.separator in ("\\t", "tab") else file.separator
    if separator is not None and (len(separator) != 1 or separator in '"\r\n'):
        raise DataError(f"The separator must be one character such as ';', not {separator!r}.")
    with file.text() as text:
        first = text.readline(100)
    if stated := re.fullmatch(r'"?sep=([^"\r\n])"?\s*', first):  # As written for Excel.
        file, separator = replace(file, skip_rows=file.skip_rows + 1), separator or stated[1]
    with file.text() as text:
        header = next((line for line in text if line.strip()), "")[:10_000]
    separator, spaced = _sniff(header, "\t" if file.suffix == ".tsv" else ",", separator)
    is_padded = (
        header.strip(f"{separator} \r\n").count(separator) == header.count(f" {separator} ")
        and f" {separator} " in header
    )

    def records() -> Records:
        with file.text() as text:
            # Files joined end to end carry a byte order mark in the middle.
            lines = (line.removeprefix("\ufeff") for line in text)
            reader = csv.reader(lines, delimiter=separator, skipinitialspace=spaced, strict=True)
            line = file.skip_rows + 1
            try:
                for cells in reader:
                    yield line, [cell.strip(" ") for cell in cells] if is_padded else cells
                    line = file.skip_rows + reader.line_num + 1
            except csv.Error as error:
                raise DataError(
                    f"The record that starts on line {line} of {file.path} is broken: {error}. "
                    'A cell that opens with a quote must end with one, and write "" for any inside.'
                ) from None

    def unquoted() -> Records:
        with file.text() as text:
            for number, line in enumerate(text, file.skip_rows + 1):
                yield number, line.rstrip("\r\n").split("\t")

    name, advice = str(file.path), f"{SKIP_ADVICE} {SEPARATOR_ADVICE}"
    try:
        return _grid(name, records, advice)
    except DataError as error:
        # In TSV as `"\t".join` writes it, a quote is text. One that never closes may be damage.
        has_bare_quote = separator == "\t" and "expected after" in str(error)
        if has_bare_quote and len({len(row) for _, row in unquoted() if _filled(row)}) == 1:
            return _grid(name, unquoted, advice)
        raise


def _sniff(header: str, usual: str, separator: str | None) -> tuple[str, bool]:
    """The separator and whether a space follows it, by the header: outputs are full of both."""
    if usual == "\t" and usual in header:
        separator = separator or usual
    try:
        dialect = csv.Sniffer().sniff(header, separator or ",;\t|")
    except csv.Error:
        return separator or usual, False
    return dialect.delimiter, bool(dialect.skipinitialspace)


def _grid(name: str, records: Callable[[], Records], advice: str) -> Table:
    """A table from lists of text cells, of which the first that is not blank is the header."""
    first, written = next(((line, cells) for line, cells in records() if _filled(cells)), (0, []))
    titles = _titles(written)
    header = distinct((title or f"column_{n}" for n, title in enumerate(titles, 1)), name)
    width = len(header)

    def body() -> Records:
        # Under a single column, "" is how an empty value is written.
        return (
            (line, cells)
            for line, cells in records()
            if line > first and (_filled(cells) or len(cells) == width == 1)
        )

    def rows() -> Iterator[Row]:
        for line, cells in body():
            row = dict(zip(header, cells, strict=False))
            if cells in (titles, written):
                yield BadRow(row, f"Line {line} repeats the header.")
            elif line == first + 1 and width > 1 and all(map(_RULE.fullmatch, cells)):
                yield BadRow(row, f"Line {line} only underlines the header. Remove it.")
            elif len(cells) == width or (len(cells) > width and not _filled(cells[width:])):
                yield row
            else:
                problem = f"Line {line} has {len(cells)} cells, and the header has {width}."
                yield BadRow(row, f"{problem} Look for a missing cell or an unquoted separator.")

    return Table(name, rows(), _count(body()), header, advice=advice)


def _titles(cells: list[str]) -> list[str]:
    titles = [cell.strip().strip(_UNSEEN) for cell in cells]
    while titles and not titles[-1]:
        titles.pop()
    return titles


def _filled(cells: list[str]) -> bool:
    return any(cell.strip().strip(_UNSEEN) for cell in cells)


def _count(items: Iterable[object]) -> int:
    return sum(1 for _ in items)


def _json_lines(file: DataFile) -> Table:
    def lines() -> Iterator[tuple[int, str]]:
        with file.text() as text:
            for number, line in enumerate(text, file.skip_rows + 1):
                if line.strip().strip(_UNSEEN):
                    yield number, line

    def rows() -> Iterator[Row]:
        for number, line in lines():
            try:
                # Files joined end to end carry a byte order mark in the middle.
                item = json.loads(line.removeprefix("\ufeff"))
            except (ValueError, RecursionError) as error:
                cause = (
                    getattr(error, "msg", str(error)).removesuffix(" at").removesuffix(" starting")
                )
                yield BadRow({"unread": line.strip()}, f"Line {number} is not JSON: {cause}.")
            else:
                yield item if isinstance(item, dict) else as_row(item)

    advice = "In JSON Lines, each line holds one whole object."
    return Table(str(file.path), rows(), _count(lines()), advice=advice)


class _Utf8:
    """A text file as the bytes that ijson reads."""

    def __init__(self, text: TextIO) -> None:
        self.text = text

    def read(self, size: int) -> bytes:
        return self.text.read(size).encode()


def _json_array(file: DataFile) -> Table:
    import ijson

    with file.text() as text:
        if not text.read(4096).lstrip().startswith("["):
            raise DataError(
                f"{file.path} must hold an array with an object for each row (in pandas, "
                'orient="records"). If it has one object on each line, name it .jsonl.'
            )

    def items() -> Iterator[Any]:
        with file.text() as text:
            yield from ijson.items(_Utf8(text), "item", use_float=True)

    try:
        return Table(str(file.path), map(as_row, items()), _count(items()))
    except ijson.JSONError as error:
        cause = str(error).partition("\n")[0]
    # json.dump writes NaN and very long integers, which only json.load reads back.
    with file.text() as text:
        whole = text.read(MAX_WHOLE_JSON_CHARS + 1)
    try:
        if len(whole) <= MAX_WHOLE_JSON_CHARS:
            listed = json.loads(whole)
            return Table(str(file.path), map(as_row, listed), len(listed))
    except (ValueError, RecursionError) as error:
        cause = str(error)
    raise DataError(f"{file.path} is not valid JSON: {cause}")


def _parquet(file: DataFile) -> Table:
    import polars as pl

    @contextmanager
    def reading() -> Iterator[None]:
        try:
            yield
        except pl.exceptions.PolarsError as error:
            raise DataError(f"{file.path} is not a Parquet file, or is damaged: {error}") from None

    def rows() -> Iterator[Row]:
        # Slice by slice, because a streaming scan reads many row groups ahead.
        start, count = 0, 100
        with reading():
            while (part := scan.slice(start, count).collect()).height:
                yield from part.iter_rows(named=True)
                start += part.height
                fitting = PARQUET_SLICE_BYTES * part.height // max(1, part.estimated_size())
                count = max(1, min(int(fitting), 100_000))

    with reading():
        scan = pl.scan_parquet(file.path, glob=False)
        return replace(from_polars(scan), name=str(file.path), rows=rows())


def _workbook(file: DataFile) -> Table:
    from python_calamine import CalamineError, CalamineWorkbook

    merges = file.suffix != ".ods"  # Its reader cannot tell them.
    try:
        with CalamineWorkbook.from_path(file.path) as book:
            sheets = {
                name: book.get_sheet_by_name(name, load_merged_cells=merges)
                for name in book.sheet_names
            }
    except CalamineError as error:
        raise DataError(f"Cannot read {file.path} as a workbook: {error}.") from None
    filled = [name for name, sheet in sheets.items() if sheet.height] or list(sheets)[:1]
    chosen = file.sheet or (filled[0] if len(filled) == 1 else None)
    if chosen not in sheets:
        raise DataError(
            f"{file.path} has the sheets {', '.join(map(repr, filled))}. "
            "Choose one with sheet= (--sheet)."
        )
    sheet = sheets[chosen]
    left = sheet.start[1] if sheet.start else 0
    grid: list[list[Any]] = sheet.to_python(skip_empty_area=False, preserve_errors=True)
    # A cell that is merged down several rows belongs to each of them.
    for (top, column), (bottom, _) in sheet.merged_cell_ranges if merges else []:
        for cells in grid[top + 1 : bottom + 1]:
            cells[column : column + 1] = grid[top][column : column + 1]

    def records() -> Records:
        for line, cells in islice(enumerate(grid, 1), file.skip_rows, None):
            yield line, [_cell_text(cell) for cell in cells[left:]]

    return _grid(str(file.path), records, SKIP_ADVICE)


def _cell_text(cell: object) -> str:
    """What Excel would show in its General format, which is also what it saves in a CSV."""
    if isinstance(cell, bool):
        return str(cell).upper()
    if isinstance(cell, float):
        return f"{cell:.15g}"
    return str(getattr(cell, "value", cell))  # An error such as #N/A has a value.


READERS: dict[str, Callable[[DataFile], Table]] = {
    **dict.fromkeys((".csv", ".tsv", ".txt"), _delimited),
    **dict.fromkeys((".jsonl", ".ndjson"), _json_lines),
    ".json": _json_array,
    ".parquet": _parquet,
    **dict.fromkeys((".xlsx", ".xlsm", ".xls", ".ods"), _workbook),
}
