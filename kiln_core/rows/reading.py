"""Read anything that can be scored into one form, a table of dicts."""

from __future__ import annotations

import os
import sys
import zlib
from dataclasses import replace
from pathlib import Path
from typing import Any

from kiln_core.rows.delimited import read_delimited
from kiln_core.rows.files import DataFile
from kiln_core.rows.frames import from_iterable, from_pandas, from_polars
from kiln_core.rows.header import SoughtColumns
from kiln_core.rows.inspect_logs import read_eval_log
from kiln_core.rows.nested import with_nested_columns
from kiln_core.rows.objects import read_json
from kiln_core.rows.parquet import read_parquet
from kiln_core.rows.runs import from_runs, from_task
from kiln_core.rows.table import DataError, InputTable
from kiln_core.rows.workbooks import read_workbook
from kiln_core.store import KilnTask, TaskRun

_TITLES = {"The data": "rows from Python", "The frame": "a data frame"}
_TEXT, _GRID = {"encoding", "skip_rows"}, {"skip_rows", "skip_footer", "skip_units"}
#: Each format's reader, and the options that it takes.
FORMATS = {
    **dict.fromkeys(
        (".csv", ".tsv", ".txt"), (read_delimited, {*_TEXT, *_GRID, "separator", "quoting"})
    ),
    **dict.fromkeys((".jsonl", ".ndjson", ".json"), (read_json, _TEXT)),
    ".parquet": (read_parquet, set()),
    ".eval": (read_eval_log, set()),
    **dict.fromkeys((".xlsx", ".xlsm", ".xls", ".ods"), (read_workbook, {*_GRID, "sheet"})),
}


def read_table(source: Any, sought: SoughtColumns | None = None, **file_options: Any) -> InputTable:
    """Read a file, a frame, a Kiln task or an iterable of dicts.

    The `sought` columns find a file's header and sheet. `file_options` are those of `DataFile`,
    and None leaves one at its default.
    """
    sought = sought or SoughtColumns()
    given = {name: value for name, value in file_options.items() if value is not None}
    table = with_nested_columns(_read(source, sought, given), sought.required)
    table.title = table.title or _TITLES.get(table.name, table.name[0].lower() + table.name[1:])
    return table


def options_for(path: Path) -> set[str]:
    """Return the options that the reader of a file with this name takes."""
    suffix = DataFile(path).suffix
    return set(FORMATS[suffix][1]) if suffix in FORMATS else set()


def _read(source: Any, sought: SoughtColumns, given: dict[str, Any]) -> InputTable:
    if isinstance(source, str | os.PathLike):
        return _read_file(Path(source).expanduser(), sought, given)
    if given:
        raise DataError(f"{min(given)} says how to read a file, and these rows are not in one.")
    if isinstance(source, KilnTask):
        return from_task(source)
    if isinstance(source, list | tuple) and source and isinstance(source[0], TaskRun):
        return from_runs(source)
    # Whoever holds a frame has imported its library already.
    if (pandas := sys.modules.get("pandas")) and isinstance(source, pandas.DataFrame):
        return from_pandas(source)
    if (pl := sys.modules.get("polars")) and isinstance(source, pl.DataFrame | pl.LazyFrame):
        return from_polars(source)
    return from_iterable(source)


def _read_file(path: Path, sought: SoughtColumns, options: dict[str, Any]) -> InputTable:
    """Read a file. Its reader first goes through it, to count it and to fail before scoring."""
    file = DataFile(path, **options)
    if not path.is_file():
        raise DataError(f"There is no file at {path.absolute()}.")
    if file.suffix not in FORMATS:
        endings = ", ".join(FORMATS)
        raise DataError(f"Cannot tell the format of {path}. Its name must end in one of {endings}.")
    reader, takes = FORMATS[file.suffix]
    if unused := options.keys() - takes:
        raise DataError(f"{min(unused)} does not apply to a {file.suffix} file. Leave it out.")
    if file.is_packed and "encoding" not in takes:
        raise DataError(f"Only text is read from a .gz file. Unpack {path} first.")
    try:
        title = f"{path.name}, sheet {file.sheet}" if file.sheet else path.name
        return replace(reader(file, sought), title=title)
    except (EOFError, zlib.error) as error:
        raise DataError(f"{path} is cut short or damaged: {error}.") from None
    except OSError as error:
        raise DataError(f"Cannot read {path}: {error.strerror or error}.") from None
