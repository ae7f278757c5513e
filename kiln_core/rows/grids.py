"""Rows from a grid of text under a header: a CSV file or a workbook's sheet."""

import csv
import re
from collections import deque
from collections.abc import Callable, Iterator
from itertools import islice, takewhile
from typing import Any

from kiln_core.rows.files import DataFile
from kiln_core.rows.table import BadRow, DataError, Row, Table, distinct

MAX_CELL_CHARS = 64_000_000
MOST_TOTALS = 10
SKIP_ADVICE = "If a title stands above the header, pass skip_rows= (--skip-rows)."
SEPARATOR_ADVICE = "If the columns ran together, pass separator= (--separator)."

_UNDERLINE = re.compile(r":?[-=]{3,}:?")
_TOTALS = re.compile(r"\s*(grand )?(totals?|sum|average|mean)(=[a-z]+\([^)]*\)|[\W\d])*", re.I)

Records = Iterator[tuple[int, list[str]]]  # Each with its line number.


def read_delimited(file: DataFile) -> Table:
    csv.field_size_limit(max(csv.field_size_limit(), MAX_CELL_CHARS))
    with file.text() as text:
        header = next((line for line in text if line.strip()), "")[:10_000]
    if re.fullmatch(r"sep=.\s*", header, re.I):
        skip = file.skip_rows + 1
        raise DataError(
            f"{file.path} starts with Excel's {header.strip()!r} line. Pass over it with "
            f"skip_rows={skip} (--skip-rows {skip})."
        )
    separator, spaced = _separator(file, header)
    is_padded = spaced and f" {separator} " in header

    def records() -> Records:
        with file.text() as text:
            reader = csv.reader(
                (line.removeprefix("\ufeff") for line in text),  # Where files were joined.
                delimiter=separator,
                skipinitialspace=spaced,
                quoting=csv.QUOTE_MINIMAL if file.quoting else csv.QUOTE_NONE,
                strict=True,
            )
            line = file.skip_rows + 1
            try:
                for cells in reader:
                    yield line, [cell.rstrip(" ") for cell in cells] if is_padded else cells
                    line = file.skip_rows + reader.line_num + 1
            except csv.Error as error:
                raise DataError(
                    f"The record that starts on line {line} of {file.path} is broken: {error}. "
                    'A cell that opens with a quote must end with one, and write "" for any '
                    "inside. If quotes are just text here, pass quoting=False (--no-quoting)."
                ) from None

    return _table(file, records, f"{SKIP_ADVICE} {SEPARATOR_ADVICE}")


def _separator(file: DataFile, header: str) -> tuple[str, bool]:
    """It, and whether a space follows it. Only the header is asked: outputs are full of both."""
    named = "\t" if file.separator in ("\\t", "tab") else file.separator
    if named is not None and (len(named) != 1 or named in '"\r\n'):
        raise DataError(f"The separator must be one character such as ';', not {named!r}.")
    if file.suffix == ".tsv" and "\t" in header:
        named = named or "\t"
    try:
        dialect = csv.Sniffer().sniff(header, named or ",;\t|")
    except csv.Error:  # There is one column.
        return named or ("\t" if file.suffix == ".tsv" else ","), False
    return dialect.delimiter, bool(dialect.skipinitialspace)


def read_workbook(file: DataFile) -> Table:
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
    texts = [list(map(_cell_text, cells[left:])) for cells in grid[file.skip_rows :]]
    return _table(file, lambda: enumerate(texts, file.skip_rows + 1), SKIP_ADVICE)


def _cell_text(cell: object) -> str:
    """What Excel would show in its General format, which is also what it saves in a CSV."""
    if isinstance(cell, bool):
        return str(cell).upper()
    if isinstance(cell, float):
        return f"{cell:.15g}"
    return str(getattr(cell, "value", cell))  # An error such as #N/A has a value.


def _table(file: DataFile, records: Callable[[], Records], advice: str) -> Table:
    """The first record that is not blank is the header."""
    first, written = next(((line, cells) for line, cells in records() if _filled(cells)), (0, []))
    titles = [cell.strip() for cell in written]
    while titles and not titles[-1]:
        titles.pop()
    header = distinct((title or f"column_{n}" for n, title in enumerate(titles, 1)), str(file.path))
    width = len(header)

    def body() -> Records:
        # Under a single column, "" is how an empty value is written.
        return (
            (line, cells)
            for line, cells in records()
            if line > first and (_filled(cells) or len(cells) == width == 1)
        )

    def as_row(line: int, cells: list[str]) -> Row:
        row = dict(zip(header, cells, strict=False))
        if cells in (titles, written):
            return BadRow(row, f"Line {line} repeats the header.")
        if line == first + 1 and width > 1 and all(map(_UNDERLINE.fullmatch, filter(None, cells))):
            return BadRow(row, f"Line {line} only underlines the header. Remove it.")
        if len(cells) < width or (len(cells) > width and _filled(cells[width:])):
            problem = f"Line {line} has {len(cells)} cells, and the header has {width}."
            return BadRow(row, f"{problem} Look for a missing cell or an unquoted separator.")
        return row

    count = _count(file, body())
    rows = (as_row(line, cells) for line, cells in islice(body(), count))
    return Table(str(file.path), rows, count, header, advice=advice)


def _count(file: DataFile, body: Records) -> int:
    """How many rows stand above the footer. Totals are neither scored nor dropped unasked."""
    skipped = file.skip_footer or 0
    foot = deque(enumerate(body, 1), maxlen=skipped + MOST_TOTALS)
    count = foot[-1][0] if foot else 0
    above = (record for number, record in reversed(foot) if number <= count - skipped)
    if file.skip_footer != 0 and (totals := list(takewhile(_is_totals, above))):
        (line, cells), wanted = totals[-1], skipped + len(totals)
        raise DataError(
            f"Line {line} of {file.path} looks like totals: {' '.join(cells).strip()[:80]!r}. "
            f"Leave it out with skip_footer={wanted} (--skip-footer {wanted}), or score every row "
            "with skip_footer=0."
        )
    return max(0, count - skipped)


def _is_totals(record: tuple[int, list[str]]) -> bool:
    return len(record[1]) > 1 and bool(_TOTALS.fullmatch(" ".join(record[1])))


def _filled(cells: list[str]) -> bool:
    return any(map(str.strip, cells))
