"""Read Parquet, a few rows at a time."""

from __future__ import annotations

import os
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import datetime, time
from itertools import chain, repeat
from typing import TYPE_CHECKING, Any

from kiln_core.rows.files import DataFile
from kiln_core.rows.header import SoughtColumns
from kiln_core.rows.table import DataError, InputTable, Row, distinct

if TYPE_CHECKING:
    from arro3.core import DataType

BATCH_BYTES = 8_000_000
FIRST_BATCH_ROWS = 100
MOST_BATCH_ROWS = 4_000
_MARK = b"PAR1"


def read_parquet(file: DataFile, sought: SoughtColumns) -> InputTable:
    from arro3.core import DataType
    from arro3.io import read_parquet as batches_of

    _refuse_unless_marked(file)
    with _reading(file):
        reader = batches_of(file.path, batch_size=FIRST_BATCH_ROWS)
        fields = [reader.schema.field(index) for index in range(len(reader.schema))]
        first = next(reader, None)
        row_bytes = len(repr(first.to_struct_array().to_pylist())) / first.num_rows if first else 1
        size = max(1, min(int(BATCH_BYTES / row_bytes), MOST_BATCH_ROWS))
        total = sum(batch.num_rows for batch in batches_of(file.path, batch_size=size))
    header = distinct((each.name for each in fields), str(file.path))
    tests = DataType.is_numeric, DataType.is_boolean
    numeric = {each.name for each in fields if any(test(each.type) for test in tests)}
    converted = {n: each.type for n, each in enumerate(fields) if _needs_converting(each.type)}

    def parts() -> Iterator[Iterator[Row]]:
        with _reading(file):
            for batch in batches_of(file.path, batch_size=size):
                columns: list[Any] = [column.to_pylist() for column in batch.columns]
                for index, kind in converted.items():
                    columns[index] = [_converted(value, kind) for value in columns[index]]
                yield map(dict, map(zip, repeat(header), zip(*columns, strict=True)))

    return InputTable(str(file.path), chain.from_iterable(parts()), total, header, numeric)


def _refuse_unless_marked(file: DataFile) -> None:
    """Check the mark at each end, without which the reader would print a Rust panic."""
    with file.path.open("rb") as raw:
        start = raw.read(len(_MARK))
        raw.seek(max(0, raw.seek(0, os.SEEK_END) - len(_MARK)))
        if not start == raw.read() == _MARK:
            raise DataError(f"{file.path} is not a Parquet file, or is cut short.")


@contextmanager
def _reading(file: DataFile) -> Iterator[None]:
    try:
        yield
    except BaseException as error:  # The reader raises a bare Exception, or panics.
        if not isinstance(error, Exception) and type(error).__name__ != "PanicException":
            raise
        raise DataError(f"{file.path} cannot be read as Parquet, or is damaged: {error}") from None


def _inner_types(kind: DataType) -> list[DataType]:
    from arro3.core import DataType

    if DataType.is_struct(kind):
        return [each.type for each in kind.fields]
    return [kind.value_type] if DataType.is_nested(kind) and kind.value_type else []


def _needs_converting(kind: DataType) -> bool:
    from arro3.core import DataType

    is_odd = DataType.is_map(kind) or DataType.is_date64(kind)
    return is_odd or any(map(_needs_converting, _inner_types(kind)))


def _converted(value: Any, kind: DataType) -> Any:
    """Return the value as a Polars frame gives it: a map as a dict, and a date64 with a time."""
    from arro3.core import DataType

    inner = _inner_types(kind)
    if value is None:
        return None
    if DataType.is_date64(kind):
        return datetime.combine(value, time())
    if DataType.is_map(kind):
        return _with_dicts(value) or {}
    if DataType.is_struct(kind):
        return dict(zip(value, map(_converted, value.values(), inner), strict=True))
    return [_converted(item, inner[0]) for item in value] if inner else value


def _with_dicts(value: Any) -> Any:
    """Make dicts of lists of pairs. The reader does not tell the types inside a map."""
    if isinstance(value, dict):
        return {key: _with_dicts(item) for key, item in value.items()}
    if isinstance(value, list) and value:
        return (
            _with_dicts(dict(value)) if type(value[0]) is tuple else list(map(_with_dicts, value))
        )
    return value
