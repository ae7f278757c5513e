"""Everything that can be scored, read into one form: a `Table` of dicts."""

from __future__ import annotations

import os
import sys
from pathlib import Path
from typing import Any

from kiln_core.scoring.sources.files import DataFile
from kiln_core.scoring.sources.frames import from_iterable, from_pandas, from_polars
from kiln_core.scoring.sources.runs import from_runs, from_task
from kiln_core.scoring.sources.table import BadRow, DataError, Row, Table
from kiln_core.store import Task, TaskRun

__all__ = ["BadRow", "DataError", "Row", "Table", "read_table"]


def read_table(source: Any, **file_options: Any) -> Table:
    """`file_options` are those of `DataFile`; None leaves one at its default."""
    given = {name: value for name, value in file_options.items() if value is not None}
    if isinstance(source, str | os.PathLike):
        return DataFile(Path(source).expanduser(), **given).read()
    if given:
        raise DataError(f"{min(given)} says how to read a file, and these rows are not in one.")
    if isinstance(source, Task):
        return from_task(source)
    if isinstance(source, list | tuple) and source and isinstance(source[0], TaskRun):
        return from_runs(source)
    # Whoever holds a frame has imported its library already.
    if (pandas := sys.modules.get("pandas")) and isinstance(source, pandas.DataFrame):
        return from_pandas(source)
    if (pl := sys.modules.get("polars")) and isinstance(source, pl.DataFrame | pl.LazyFrame):
        return from_polars(source)
    return from_iterable(source)
