"""Rows from files that name each row's values: JSON Lines, a JSON array, and Parquet."""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from typing import Any

from kiln_core.rows.files import DataFile
from kiln_core.rows.frames import as_row, from_polars
from kiln_core.rows.table import BadRow, DataError, Row, Table

JSON_PIECE_CHARS = 65_536
PARQUET_SLICE_BYTES = 8_000_000


def read_json_lines(file: DataFile) -> Table:
    def lines() -> Iterator[tuple[int, str]]:
        with file.text() as text:
            for number, line in enumerate(text, file.skip_rows + 1):
                if line := line.removeprefix("\ufeff").strip():  # Where files were joined.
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
    return Table(str(file.path), rows(), sum(1 for _ in lines()), advice=advice)


def read_json_array(file: DataFile) -> Table:
    import ijson

    with file.text() as text:
        if not text.read(JSON_PIECE_CHARS).lstrip().startswith("["):
            raise DataError(
                f"{file.path} must hold an array with an object for each row (in pandas, "
                'orient="records"). If it has one object on each line, name it .jsonl.'
            )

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


def read_parquet(file: DataFile) -> Table:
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
