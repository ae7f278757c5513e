"""Read a sheet of an Excel or OpenDocument workbook, with every cell as text."""

from contextlib import suppress
from decimal import Decimal
from itertools import islice
from pathlib import Path
from typing import Any

from kiln_core.rows.columns import listed
from kiln_core.rows.files import DataFile
from kiln_core.rows.grids import SKIP_ADVICE, Grid, is_filled, to_table
from kiln_core.rows.header import (
    HEADER_SEARCH_LINES,
    Candidate,
    SoughtColumns,
    find_header,
    likeliest_header,
    skipped_note,
)
from kiln_core.rows.sheet_xml import SheetDetails, sheet_details
from kiln_core.rows.table import DataError, InputTable


def read_workbook(file: DataFile, sought: SoughtColumns) -> InputTable:
    sheets = _sheets(file)
    filled = [name for name, sheet in sheets.items() if sheet.height] or list(sheets)[:1]
    if file.sheet is not None and file.sheet not in sheets:
        raise _choose_a_sheet(file, filled)
    candidates = {
        name: _candidates(file, sheets[name], sought)
        for name in (filled if file.sheet is None else [file.sheet])
    }
    name = _only_sheet_that_fits(file, candidates)
    sheet, details = sheets[name], sheet_details(file, name)
    header = likeliest_header(candidates[name]) if candidates[name] else None
    first, left = header.line if header else 0, _left(sheet)
    body = [list(map(_cell_text, cells[left:])) for cells in _cells(sheet, details, first)]
    above = (" ".join(filter(None, row.cells)) for row in candidates[name] if row.line < first)
    notes = skipped_note("above the header", above)
    if others := [other for other in candidates if other != name]:
        notes.insert(0, f"Read the sheet {name!r}, and skipped {listed(others)}.")
    titles = header.cells if header else []
    used = {left + index for index, title in enumerate(titles) if sought.includes(title)}
    problems = {
        row + 1: f"The cell {address} is a formula that was saved without its value. Open the "
        "workbook in a spreadsheet program, and save it again."
        for (row, column), address in details.uncalculated.items()
        if column in used
    }
    grid = Grid(header, lambda: enumerate(body, first + 1), SKIP_ADVICE, notes, problems)
    return to_table(file, grid)


def sheet_names(path: Path) -> list[str]:
    """List a workbook's sheets without reading them. A file that is no workbook has none."""
    from python_calamine import CalamineError, CalamineWorkbook

    with suppress(CalamineError), CalamineWorkbook.from_path(path) as book:
        return list(book.sheet_names)
    return []


def _sheets(file: DataFile) -> dict[str, Any]:
    from python_calamine import CalamineError, CalamineWorkbook

    try:
        with CalamineWorkbook.from_path(file.path) as book:
            return {
                name: book.get_sheet_by_name(name, load_merged_cells=file.suffix != ".ods")
                for name in book.sheet_names
            }
    except CalamineError as error:
        raise DataError(
            f"Cannot read {file.path} as a workbook: {error}. Some programs give this name to a "
            "text file or a web page. Open it in a spreadsheet program, and save it as .xlsx."
        ) from None


def _left(sheet: Any) -> int:
    return int(sheet.start[1]) if sheet.start else 0


def _candidates(file: DataFile, sheet: Any, sought: SoughtColumns) -> list[Candidate]:
    top, left = max(file.skip_rows, sheet.start[0] if sheet.start else 0), _left(sheet)
    start = sheet.to_python(
        skip_empty_area=False, preserve_errors=True, nrows=top + HEADER_SEARCH_LINES
    )
    rows = (list(map(_cell_text, cells[left:])) for cells in islice(start, top, None))
    return [
        Candidate(line, line, cells, sought.fit(cells))
        for line, cells in enumerate(rows, top + 1)
        if is_filled(cells)
    ]


def _only_sheet_that_fits(file: DataFile, candidates: dict[str, list[Candidate]]) -> str:
    headers = {name: find_header(rows) for name, rows in candidates.items()}
    found = {name: header.fit.found for name, header in headers.items() if header}
    # A sheet that lacks only optional columns may be the one that is meant, but one word is not.
    fitting = [name for name in found if found[name] >= min(2, max(found.values()))]
    if len(names := fitting or list(candidates)) != 1:
        raise _choose_a_sheet(file, names)
    return names[0]


def _choose_a_sheet(file: DataFile, names: list[str]) -> DataError:
    return DataError(
        f"{file.path} has the sheets {listed(names)}. Choose one with sheet= (--sheet)."
    )


def _cells(sheet: Any, details: SheetDetails, first: int) -> list[list[Any]]:
    """Return the values from the row with index `first` on, as a person would see them."""
    grid: list[list[Any]] = sheet.to_python(skip_empty_area=False, preserve_errors=True)
    for (row, column), digits in details.padded.items():
        value = grid[row][column] if row < len(grid) and column < len(grid[row]) else None
        if isinstance(value, float) and value.is_integer() and value >= 0:
            grid[row][column] = f"{value:0{digits}.0f}"
    merged = sheet.merged_cell_ranges if details.merged is None else details.merged
    # A cell that is merged down several rows belongs to each of them, unless it is a title.
    for (top, column), (bottom, _) in merged:
        for cells in grid[top + 1 : bottom + 1] if top >= first else ():
            cells[column : column + 1] = grid[top][column : column + 1]
    return grid[first:]


def _cell_text(cell: object) -> str:
    """Return a value as it would be typed, to the 15 digits that a spreadsheet keeps."""
    if isinstance(cell, str):
        return cell
    if isinstance(cell, bool):
        return str(cell).upper()
    if isinstance(cell, float):
        text = f"{cell:.15g}"
        if "e" not in text or not 1e-21 < abs(cell) < 1e21:
            return text
        return format(Decimal(repr(cell).removesuffix(".0") if abs(cell) > 1 else text), "f")
    return str(getattr(cell, "value", cell))  # An error such as #N/A has a value.
