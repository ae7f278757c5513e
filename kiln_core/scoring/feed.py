"""Decide which of a table's columns feed which of a scorer's arguments."""

import re
import reprlib
from collections.abc import Collection, Mapping, Sequence

from kiln_core.rows.argument_columns import ArgumentColumns
from kiln_core.rows.columns import listed, match_column
from kiln_core.rows.header import SoughtColumns
from kiln_core.rows.table import BadRow, DataError, InputTable, Row
from kiln_core.scoring.needs import ARGUMENTS, Needs
from kiln_sandbox.secrets import mask

AS_TEXT = (
    "Read it as text, so that 007 and 1.10 stay as written: pass the file's path, or use "
    "pd.read_csv(path, dtype=str, keep_default_na=False) or pl.read_csv(path, infer_schema=False). "
    "If the numbers are as you want them, cast the column to text."
)
# A list, a tuple or a dict, as Python, NumPy or JSON write it.
_LIST_AS_TEXT = re.compile(
    r"""\s*(\[(['"\d\[{-].*)?\]|\(['"].*,.*\)|\{['"].*\}|array\(\[.*)\s*""", re.S
)


class _Columns:
    """A finder of columns among those of a table's header, or else of its first rows."""

    def __init__(self, table: InputTable, sample: Sequence[Row]) -> None:
        self._table, self._sample = table, sample
        readable = [row for row in sample if not isinstance(row, BadRow)]
        self.found = list(table.header or dict.fromkeys(name for row in readable for name in row))

    def match(self, names: Sequence[str], renames: Mapping[str, str | None]) -> dict[str, str]:
        """Return the column for each rename, and then for each name that has one left."""
        matched: dict[str, str] = {}
        for name, column in renames.items():
            if column is not None:
                if (match := match_column(column, self.found)) is None:
                    example = 'Write {"output": "completion"} to feed output from completion.'
                    raise self._missing(column, example)
                matched[name] = match
        for name in names:
            free = [column for column in self.found if column not in matched.values()]
            if name not in renames and (match := match_column(name, free)):
                matched[name] = match
        return matched

    def unfed(self, argument: str, matched: Mapping[str, str], may_default: bool) -> DataError:
        way_out = f'Name it with columns={{"{argument}": "NAME"}} (--column {argument}=NAME)'
        if taker := next((name for name in matched if matched[name] == argument), None):
            cause = f"The column {argument!r} was given to {taker!r}, so {argument} has none."
            return DataError(f"{cause} {way_out}.")
        optional = f", or give {argument} a default in score()" if may_default else ""
        return self._missing(argument, f"{way_out}{optional}.")

    def _missing(self, column: str, way_out: str) -> DataError:
        if not self.found and self._sample and isinstance(self._sample[0], BadRow):
            cause = f"starts with no row that can be read. {self._sample[0].problem}"
        else:
            cause = f"has no column {column!r}. Its columns are {listed(self.found)}. {way_out}"
        return DataError(f"{self._table.name} {cause} {self._table.advice}".strip())


def columns_sought(
    all_needs: Collection[Needs], renames: Mapping[str, str | None]
) -> SoughtColumns:
    """Return the columns by which to recognise a file's header and sheet."""
    needed = {name for needs in all_needs for name in needs.needed} - {"reference_data"}
    used = {name for needs in all_needs for name in (*needs.sent, *needs.reference_keys)}
    return SoughtColumns(
        required=frozenset(needed - renames.keys() | set(filter(None, renames.values()))),
        optional=frozenset(used - renames.keys()),
    )


def lists_as_text(
    feed: ArgumentColumns, sample: Sequence[Row], all_needs: Collection[Needs]
) -> list[str]:
    """Return a warning for each column of text that a scorer seems to take for a list."""
    examples: dict[str, str] = {}
    for needs in all_needs:
        if "reference_data" not in needs.sent or needs.parses_text:
            continue
        for row in sample:
            reference = feed.offered(row).get("reference_data")
            for key, cell in reference.items() if isinstance(reference, dict) else ():
                is_used = key in needs.reference_keys or not needs.reference_keys
                if is_used and isinstance(cell, str) and _LIST_AS_TEXT.fullmatch(cell):
                    examples.setdefault(key, cell)
    return [
        f"The column {key!r} is text that looks like lists or dicts, such as "
        f"{reprlib.repr(mask(cell))}. The scorer gets that text, so `in` finds any part of it. "
        "Parse it in the scorer, or save the rows as JSON Lines or Parquet, which keep lists."
        for key, cell in examples.items()
    ]


def plan_feed(
    table: InputTable,
    sample: Sequence[Row],
    all_needs: Collection[Needs],
    renames: Mapping[str, str | None],
) -> tuple[ArgumentColumns, dict[str, str]]:
    """Match the table's columns to what the scorers ask for, and also return the matches found."""
    columns = _Columns(table, sample)
    keys = {key for needs in all_needs for key in needs.reference_keys}
    matched = columns.match([*ARGUMENTS, *sorted(keys)], renames)
    fed = {name: matched[name] for name in ARGUMENTS if name in matched}

    needed = frozenset(name for needs in all_needs for name in needs.needed)
    if not fed.keys() & {"output", "trace"} and "trace" not in needed:
        needed |= {"output"}
    if table.runs is not None:
        needed = frozenset()
    supplied = {*fed, *renames}
    if not set(columns.found) <= set(fed.values()):
        supplied.add("reference_data")  # The other columns become it.
    for name in ARGUMENTS:
        if name in needed - supplied and (sample or columns.found):
            is_scored = any(needs.entry for needs in all_needs)  # Questions are read for no code.
            raise columns.unfed(name, matched, may_default=is_scored and name != "output")
    sent = {name for needs in all_needs for name in needs.sent}
    for name in ("output", "task_input"):
        if name in sent and fed.get(name) in table.numeric:
            raise DataError(f"{table.name} holds {fed[name]!r} as numbers. {AS_TEXT}")

    # A later row may have a column that the sample lacks.
    unclaimed = {name: name for name in ARGUMENTS if name not in (*renames, *matched.values())}
    renamed = {column: key for key, column in matched.items() if key not in ARGUMENTS}
    for column in columns.found:  # A column whose name was given to another must not overwrite it.
        if column in renamed.values() and column not in renamed:
            renamed[column] = f"{column}_original"
    asks_for_keys = bool(renames.keys() - set(ARGUMENTS))
    feed = ArgumentColumns(
        {name: (unclaimed | fed).get(name) for name in ARGUMENTS},
        renamed,
        # Kiln passes None for a run that has no trace, and so does a dataset for such a row.
        needed - {"trace"} if "output" in needed else needed,
        has_header=table.header is not None,
        gathers_reference="reference_data" not in renames and (table.runs is None or asks_for_keys),
    )
    return feed, fed
