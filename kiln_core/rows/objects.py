"""Read JSON Lines and JSON arrays, whichever of the two a file's name suggests."""

import json
from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from itertools import chain, islice, takewhile
from typing import Any

from kiln_core.rows.files import DataFile
from kiln_core.rows.frames import as_row
from kiln_core.rows.header import SoughtColumns, skipped_note
from kiln_core.rows.inspect_logs import is_json_log, read_json_log
from kiln_core.rows.table import BadRow, DataError, InputTable, Row
from kiln_sandbox.secrets import mask

JSON_PIECE_CHARS = 65_536
_FENCES = ("```", "~~~")
_NOT_JSON = ("#", "//", *_FENCES)


def read_json(file: DataFile, sought: SoughtColumns) -> InputTable:
    """Read an array of objects or one object on each line, as the content shows."""
    if is_json_log(file):
        return read_json_log(file)
    above, first = _opening(file)
    is_named_lines = file.suffix != ".json"
    if first.startswith("[") and (not is_named_lines or first == "[" or _is_one_line(file)):
        return _read_array(replace(file, skip_rows=file.skip_rows + len(above)), above)
    table = _read_lines(file)
    if is_named_lines or not table.total:
        return table
    rows = iter(table.rows)
    row = next(rows)
    # One object of lists or objects is a whole table in another layout, and not a row.
    is_layout = table.total == 1 and all(isinstance(cell, dict | list) for cell in row.values())
    if isinstance(row, BadRow) or is_layout:
        raise DataError(
            f"{file.path} must hold an array with an object for each row (in pandas, "
            f'orient="records"), or one whole object on each line. It starts with '
            f"{mask(first)[:40]!r}."
        )
    return replace(table, rows=chain([row], rows))


def _opening(file: DataFile) -> tuple[list[str], str]:
    """Return the blank and comment lines at the top, and the start of the line after them."""
    above: list[str] = []
    with file.text() as text:
        # In pieces, since a whole array may be on one line.
        for line in map(str.strip, iter(partial(text.readline, JSON_PIECE_CHARS), "")):
            if line and not line.startswith(_NOT_JSON):
                return above, line
            above.append(line)
    return above, ""


def _is_one_line(file: DataFile) -> bool:
    with file.text() as text:
        return len(list(islice(filter(str.strip, text), 2))) == 1


def _read_lines(file: DataFile) -> InputTable:
    skipped: dict[int, str] = {}

    def lines() -> Iterator[tuple[int, str]]:
        with file.text() as text:
            for number, line in enumerate(text, file.skip_rows + 1):
                if line := line.removeprefix("\ufeff").strip():  # Where files were joined.
                    if line[0] != "{" and line.startswith(_NOT_JSON):
                        skipped[number] = line
                    else:
                        yield number, line

    def rows() -> Iterator[Row]:
        for number, line in lines():
            try:
                item = json.loads(line)
            except (ValueError, RecursionError) as error:
                cause = str(error).replace("line 1 column", "column")
                yield BadRow({"unread": line}, f"Line {number} is not JSON: {cause}.")
            else:
                yield item if isinstance(item, dict) else as_row(item)

    advice = "In JSON Lines, each line holds one whole object."
    count = sum(1 for _ in lines())
    notes = skipped_note("as comments", skipped.values())
    return InputTable(str(file.path), rows(), count, advice=advice, notes=notes)


def _read_array(file: DataFile, above: list[str]) -> InputTable:
    import ijson

    def items() -> Iterator[Any]:
        with file.text() as text:
            pieces: Iterator[str] = iter(partial(text.read, JSON_PIECE_CHARS), "")
            if any(line.startswith(_FENCES) for line in above):
                pieces = takewhile(lambda line: not line.startswith(_FENCES), text)
            yield from ijson.items(ijson.from_iter(map(str.encode, pieces)), "item", use_float=True)

    count = 0
    try:
        for _ in items():
            count += 1
    except ijson.JSONError as error:
        cause = str(error).partition("\n")[0].rstrip(".")
        raise DataError(
            f"{file.path} is not valid JSON at row {count:,}, counting from 0: {cause}. "
            "Look for a missing or extra comma. If it holds NaN, Infinity or integers past 64 "
            "bits, save it as JSON Lines, which may."
        ) from None
    notes = skipped_note("as comments", above)
    return InputTable(str(file.path), map(as_row, items()), count, notes=notes)
