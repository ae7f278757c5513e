"""Reading JSON Lines and JSON arrays, whichever of the two a file's name suggests."""

import json
import re
from collections.abc import Iterator
from functools import partial
from itertools import chain, islice
from typing import Any

from kiln_core.rows.files import DataFile
from kiln_core.rows.frames import as_row
from kiln_core.rows.header import Sought, skipped_note
from kiln_core.rows.table import BadRow, DataError, Row, Table
from kiln_sandbox.secrets import mask

JSON_PIECE_CHARS = 65_536
_FENCE = re.compile(r"(```|~~~)\w*")


def read_json(file: DataFile, sought: Sought) -> Table:
    """Read an array of objects or one object on each line, as the content shows."""
    with file.text() as text:
        # In pieces, since a whole array may be on one line.
        pieces = iter(partial(text.readline, JSON_PIECE_CHARS), "")
        first = next(filter(None, map(str.strip, pieces)), "")
    is_named_lines = file.suffix != ".json"
    if first.startswith("["):
        is_array = not is_named_lines or first == "[" or _is_one_line(file)
        return _read_array(file) if is_array else _read_lines(file)
    table = _read_lines(file)
    if not is_named_lines:
        rows = iter(table.rows)
        row = next(rows, {})
        table.rows = chain([row], rows)
        # One object of lists or objects is a whole table in another layout, and not a row.
        is_layout = table.total == 1 and all(isinstance(v, dict | list) for v in row.values())
        if not table.total or isinstance(row, BadRow) or is_layout:
            raise DataError(
                f"{file.path} must hold an array with an object for each row (in pandas, "
                f'orient="records"), or one whole object on each line. It starts with '
                f"{mask(first)[:40]!r}."
            )
    return table


def _is_one_line(file: DataFile) -> bool:
    with file.text() as text:
        return len(list(islice(filter(str.strip, text), 2))) == 1


def _read_lines(file: DataFile) -> Table:
    skipped: dict[int, str] = {}

    def lines() -> Iterator[tuple[int, str]]:
        with file.text() as text:
            for number, line in enumerate(text, file.skip_rows + 1):
                if line := line.removeprefix("\ufeff").strip():  # Where files were joined.
                    if line[0] != "{" and (line.startswith(("#", "//")) or _FENCE.fullmatch(line)):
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
    return Table(str(file.path), rows(), count, advice=advice, notes=notes)


def _read_array(file: DataFile) -> Table:
    import ijson

    def items() -> Iterator[Any]:
        with file.text() as text:
            pieces = map(str.encode, iter(partial(text.read, JSON_PIECE_CHARS), ""))
            yield from ijson.items(ijson.from_iter(pieces), "item", use_float=True)

    count = 0
    try:
        for _ in items():
            count += 1
    except ijson.JSONError as error:
        cause = str(error).partition("\n")[0].rstrip(".")
        raise DataError(
            f"{file.path} is not valid JSON at row {count:,}, counting from 0: {cause}. "
            "If it holds NaN or integers past 64 bits, save it as JSON Lines, which may."
        ) from None
    return Table(str(file.path), map(as_row, items()), count)
