"""Make rows from the cells under a header, for CSV files and workbooks alike."""

import re
from collections import deque
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import islice, takewhile

from kiln_core.rows.files import DataFile
from kiln_core.rows.header import Candidate
from kiln_core.rows.table import BadRow, DataError, InputTable, Row, distinct

MOST_TOTALS = 10
ROWS_COMPARED_WITH_UNITS = 10
SKIP_ADVICE = "If a title stands above the header, pass skip_rows= (--skip-rows)."

_UNDERLINE = re.compile(r"\s*:?[-=]{3,}:?\s*")
_TOTALS = re.compile(r"\s*(grand )?(totals?|sum|average|mean)(=[a-z]+\([^)]*\)|[\W\d])*", re.I)
_UNIT = re.compile(
    r"""\([^\d,'"()][^,'"()]{0,19}\) | \[[^\d,'"\[\]][^,'"\[\]]{0,19}\] | [%#$€£¥] | units?
      | [mµun]?s|secs?|seconds|min|minutes|h|hours|days|years|[kcm]?m|[km]?g|m?l|[kmg]i?b|°[cf]
      | usd|eur|gbp|chars|words|tokens|count|points|percent
      | text|str|string|int|integer|float|number|bool|boolean|date|json""",
    re.I | re.VERBOSE,
)
_NO_UNIT = re.compile(r"[-–—]*|n/?a", re.I)
_NUMBER = re.compile(r"[-+]?\d[\d.,]*")

Record = tuple[int, list[str]]  # The cells, after the number of the line that they start on.
Records = Iterator[Record]


@dataclass
class Grid:
    """A header, and a way to read the records under it any number of times."""

    header: Candidate | None
    records: Callable[[], Records]
    advice: str
    notes: list[str]
    #: Lines that the reader knows to be unusable, each with the reason.
    problems: Mapping[int, str] = field(default_factory=dict)


def to_table(file: DataFile, grid: Grid) -> InputTable:
    written = grid.header.cells if grid.header else []
    under_header = grid.header.last_line + 1 if grid.header else 0
    titles = [cell.strip() for cell in written]
    while titles and not titles[-1]:
        titles.pop()
    header = distinct((title or f"column_{n}" for n, title in enumerate(titles, 1)), str(file.path))
    width, problems = len(header), grid.problems

    def body() -> Records:
        # Under a single column, "" is how an empty value is written.
        kept = (
            (line, cells)
            for line, cells in grid.records()
            if cells and (cells[0].strip() or is_filled(cells) or len(cells) == width == 1)
        )
        return islice(kept, file.skip_units, None)

    def as_row(line: int, cells: list[str]) -> Row:
        row = dict(zip(header, cells, strict=False))
        if line in problems:
            return BadRow(row, problems[line])
        if cells in (titles, written):
            return BadRow(row, f"Line {line} repeats the header.")
        if line == under_header and width > 1 and _is_underline(cells):
            return BadRow(row, f"Line {line} only underlines the header. Remove it.")
        if len(cells) < width or (len(cells) > width and is_filled(cells[width:])):
            problem = f"Line {line} has {len(cells)} cells, and the header has {width}."
            return BadRow(row, f"{problem} Look for a missing cell or an unquoted separator.")
        return row

    count = _count(file, body())
    if file.skip_units is None:
        _refuse_units(file, list(islice(body(), min(count, ROWS_COMPARED_WITH_UNITS + 1))))
    rows = (as_row(line, cells) for line, cells in islice(body(), count))
    return InputTable(str(file.path), rows, count, header, advice=grid.advice, notes=grid.notes)


def is_filled(cells: Sequence[str]) -> bool:
    return any(map(str.strip, cells))


def _is_underline(cells: list[str]) -> bool:
    return all(map(_UNDERLINE.fullmatch, filter(None, cells)))


def _count(file: DataFile, body: Records) -> int:
    """Count the rows above the footer. Totals are neither scored nor dropped unasked."""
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


def _is_totals(record: Record) -> bool:
    return len(record[1]) > 1 and bool(_TOTALS.fullmatch(" ".join(record[1])))


def _refuse_units(file: DataFile, first_records: list[Record]) -> None:
    """Stop at a first row that holds only units or types, unless the next rows look the same."""
    if len(first_records) < 2:
        return
    (line, cells), *others = first_records
    below = [row for _, row in others]
    given = {
        n: text for n, cell in enumerate(cells) if not _NO_UNIT.fullmatch(text := cell.strip())
    }
    columns = {n: [row[n].strip() for row in below if n < len(row) and row[n]] for n in given}
    named = [n for n, text in given.items() if _UNIT.fullmatch(text)]
    is_dashes = not given and any(cell.strip() in ("-", "–", "—") for cell in cells)
    if len(cells) < 2 or not (named or is_dashes):
        return
    # Any other short word counts as a unit too, if it stands above numbers.
    if all(
        not any(map(_UNIT.fullmatch, columns[n]))
        if n in named
        else _is_word_above_numbers(text, columns[n])
        for n, text in given.items()
    ):
        raise DataError(
            f"Line {line} of {file.path} looks like units: {' '.join(cells).strip()[:80]!r}. "
            "Leave it out with skip_units=1 (--skip-units 1), or score it with skip_units=0."
        )


def _is_word_above_numbers(text: str, column: list[str]) -> bool:
    is_word = len(text) <= 12 and not _NUMBER.fullmatch(text)
    return is_word and bool(column) and all(map(_NUMBER.fullmatch, column))
