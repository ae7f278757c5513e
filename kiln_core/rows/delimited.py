"""Read CSV, TSV and other text in which a separator divides the cells."""

import csv
import re
from collections.abc import Iterable, Iterator
from itertools import islice
from typing import Literal

from kiln_core.rows.columns import listed
from kiln_core.rows.files import DataFile
from kiln_core.rows.grids import SKIP_ADVICE, Grid, Records, is_filled, to_table
from kiln_core.rows.header import (
    HEADER_SEARCH_LINES,
    Candidate,
    SoughtColumns,
    likeliest_header,
    skipped_note,
)
from kiln_core.rows.table import DataError, InputTable

MAX_CELL_CHARS = 64_000_000
MAX_HEADER_CHARS = 1_000_000
SEPARATORS = ",;\t|"
SEPARATOR_ADVICE = "If the columns ran together, pass separator= (--separator)."

_EXCEL_SEPARATOR = re.compile(r'"?sep=([^"\r\n])"?[,;\s]*', re.I)
_FENCE = re.compile(r"\s*(```|~~~)")
# No program that quotes only where it must would have quoted this cell.
_NEEDLESS_QUOTES = re.compile(r'(?:^|\t)"[^"\t,;]+"(?=[\t\r\n]|$)')


def read_delimited(file: DataFile, sought: SoughtColumns) -> InputTable:
    csv.field_size_limit(max(csv.field_size_limit(), MAX_CELL_CHARS))
    with file.text() as text:
        start = _first_lines(text)
    header, separator = _header(file, start, sought)
    if header is None:
        return to_table(file, Grid(None, lambda: iter(()), "", []))
    above = start[: header.line - file.skip_rows - 1]
    reader = _DelimitedReader(file, header, separator, start[len(above)], above)
    notes = skipped_note("above the header", above)
    grid = Grid(reader.header, reader.records, f"{SKIP_ADVICE} {SEPARATOR_ADVICE}", notes)
    table = to_table(file, grid)
    if file.quoting is None:
        reader.refuse_if_joined()
    table.notes += skipped_note("after the code fence", reader.after_fence)
    return table


def _first_lines(text: Iterable[str]) -> list[str]:
    """Return the lines in which to look for the header. Empty rows do not count."""
    start, filled = [], 0
    for line in text:
        start.append(line[:MAX_HEADER_CHARS])
        filled += bool(line.strip(f' "\r\n{SEPARATORS}'))
        if filled == HEADER_SEARCH_LINES:
            break
    return start


def _separators(file: DataFile, start: list[str]) -> str:
    """Return the separators that the file may use, the likeliest first."""
    named = "\t" if file.separator in ("\\t", "tab") else file.separator
    if named is not None and (len(named) != 1 or named in '"\r\n'):
        raise DataError(f"The separator must be one character such as ';', not {named!r}.")
    declared = _EXCEL_SEPARATOR.fullmatch(start[0]) if start else None
    if chosen := named or (declared and declared[1]):
        return chosen
    return "\t,;|" if file.suffix == ".tsv" else SEPARATORS


def _header(
    file: DataFile, start: list[str], sought: SoughtColumns
) -> tuple[Candidate | None, str]:
    """Return the header and its separator."""
    separators = _separators(file, start)
    found: dict[int, tuple[Candidate, str]] = {}
    quotes = 0
    for index, line in enumerate(start):
        if line.strip() and not _EXCEL_SEPARATOR.fullmatch(line):
            readings = [
                (_candidate(file, start, index, separator, sought), separator)
                for separator in separators
            ]
            # Only this line is asked for the separator, since outputs are full of all of them.
            best = max(readings, key=lambda each: (each[0].fit[:2], len(each[0].cells)))
            if readings[0][1] == "\t" and len(readings[0][0].cells) > 1:
                best = max(readings[0], best, key=lambda each: each[0].fit[:2])
            is_in_a_cell = quotes % 2 and file.quoting is not False and best[0].fit.found < 2
            if is_filled(best[0].cells) and not is_in_a_cell:
                found[best[0].line] = best
        quotes += line.count('"')
    if not found:
        return None, separators[0]
    return found[likeliest_header([candidate for candidate, _ in found.values()]).line]


def _candidate(
    file: DataFile, start: list[str], index: int, separator: str, sought: SoughtColumns
) -> Candidate:
    reader = csv.reader(
        start[index : index + 10],  # A title may have line breaks in it.
        delimiter=separator,
        skipinitialspace=True,
        quoting=_quoting(file),
    )
    cells = next(reader)
    line = file.skip_rows + index + 1
    return Candidate(line, line + reader.line_num - 1, cells, sought.fit(cells))


def _quoting(file: DataFile) -> Literal[0, 3]:
    return csv.QUOTE_NONE if file.quoting is False else csv.QUOTE_MINIMAL


class _DelimitedReader:
    """A reader of the records under a header, in the style that the header is written in."""

    def __init__(
        self, file: DataFile, header: Candidate, separator: str, written: str, above: list[str]
    ) -> None:
        self._file, self._separator, self._written = file, separator, written
        self._lines_above = len(above)
        self._titles = header.cells
        self._is_recognised = header.fit.is_complete or header.fit.is_wide
        self._is_fenced = sum(1 for line in above if _FENCE.match(line)) % 2 == 1
        unquoted = re.sub(r'"[^"]*"', '""', written).strip().removesuffix(separator)
        self._is_spaced = 0 < unquoted.count(separator) == unquoted.count(f"{separator} ")
        self._is_padded = self._is_spaced and f" {separator} " in unquoted
        self._longest_record = (0, 0)  # How many lines it has, and the number of its first.
        self.after_fence: list[str] = []
        _, cells = next(self._from_header())
        self.header = Candidate(header.line, header.last_line, cells, header.fit)

    def records(self) -> Records:
        return islice(self._from_header(), 1, None)

    def _lines(self, text: Iterable[str]) -> Iterator[str]:
        # Each of several files that were joined may have brought a byte order mark.
        return (line.removeprefix("\ufeff") for line in islice(text, self._lines_above, None))

    def _from_header(self) -> Records:
        file, is_padded, is_fenced = self._file, self._is_padded, self._is_fenced
        line = first = file.skip_rows + self._lines_above + 1
        with file.text() as text:
            reader = csv.reader(
                self._lines(text),
                delimiter=self._separator,
                skipinitialspace=self._is_spaced,
                quoting=_quoting(file),
                strict=True,
            )
            try:
                for cells in reader:
                    if is_fenced and cells and _FENCE.fullmatch(cells[0].rstrip()):
                        self.after_fence = list(text)
                        return
                    yield line, [cell.rstrip(" ") for cell in cells] if is_padded else cells
                    following = first + reader.line_num
                    if following - line > self._longest_record[0]:
                        self._longest_record = following - line, line
                    line = following
            except csv.Error as error:
                if not self._is_recognised:  # A wrong separator would explain it better.
                    titles = listed(self._titles)
                    raise DataError(
                        f"{file.path} cannot be read from line {line} ({error}), and its columns "
                        f"are {titles}. {SKIP_ADVICE} {SEPARATOR_ADVICE} If quotes are just text "
                        "here, pass quoting=False (--no-quoting)."
                    ) from None
                raise DataError(
                    f"The record that starts on line {line} of {file.path} is broken: {error}. "
                    'A cell that opens with a quote must end with one, and write "" for any '
                    "inside. If quotes are just text here, pass quoting=False (--no-quoting)."
                ) from None

    def refuse_if_joined(self) -> None:
        """Stop if the file also reads as a whole, but different, table when quotes are just text.

        `"\\t".join` writes such files. That is rare with commas, so a comma-separated file is
        doubted only if one of its records has swallowed a whole line.
        """
        separator, (span, line) = self._separator, self._longest_record
        is_tabs = separator == "\t"
        doubt = (
            f"The record on line {line} has {span} lines" if span > (1 if is_tabs else 2) else ""
        )
        wanted = self._written.count(separator)
        if not wanted or '"' in self._written or not (doubt or is_tabs):
            return
        with self._file.text() as text:
            for number, raw in enumerate(self._lines(text), self.header.line):
                if raw.count(separator) != wanted and raw.strip():
                    if _FENCE.match(raw):
                        break
                    return
                if '"' in raw and not doubt and _NEEDLESS_QUOTES.search(raw):
                    doubt = f"A cell on line {number} is in quotes that it does not need"
        if doubt:
            raise DataError(
                f"{doubt}, and {self._file.path} is also a whole table if its quotes are just "
                "text. If they are, as when cells were joined by a script, pass quoting=False "
                "(--no-quoting). If they enclose cells, pass quoting=True (--quoting)."
            )
