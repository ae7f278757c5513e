"""The fields that name a data file and say how to read it, with a preview of its rows."""

from __future__ import annotations

import os
import re
import threading
from concurrent.futures import Future, wait
from contextlib import suppress
from dataclasses import dataclass, field
from itertools import islice
from pathlib import Path
from typing import Any, NamedTuple

from kiln_core.base.errors import KilnError
from kiln_core.rows.columns import match_column
from kiln_core.scoring.needs import ARGUMENTS, needs_of
from kiln_nb.widgets.artifact_page import ArtifactPage
from kiln_nb.widgets.page import FieldError

PATH, COLUMN = "dataset", "column for "
#: Each option of a reader, with the label of its field.
OPTIONS = {
    "sheet": "Sheet",
    "encoding": "Encoding",
    "separator": "Separator",
    "quoting": "Quotes",
    "skip_rows": "Lines above the header",
    "skip_units": "Rows of units",
    "skip_footer": "Rows of totals",
}
PREVIEW_ROWS, PREVIEW_COLUMNS = 5, 12
# A preview that is ready this soon is drawn with the key that asked for it.
QUICK_SECONDS = 0.1
_ADVICE = re.compile(rf"\b({'|'.join(OPTIONS)})=(\w*)(?: \(--[^)]*\))?")


@dataclass
class Preview:
    """The start of a file, or why it cannot be read. `takes` are its format's options."""

    takes: set[str] = field(default_factory=set)
    sheets: list[str] = field(default_factory=list)
    columns: list[str] = field(default_factory=list)
    #: Paths to the fields of nested cells.
    nested: list[str] = field(default_factory=list)
    rows: list[list[str]] = field(default_factory=list)
    total: int | None = None
    notes: list[str] = field(default_factory=list)
    problem: str = ""

    def sheet_options(self) -> list[tuple[str, str]]:
        return [("", "The one that has the columns"), *((name, name) for name in self.sheets)]


class ColumnChoice(NamedTuple):
    """The field that chooses the column for an argument, or for a key of `reference_data`."""

    field: str
    label: str
    options: list[tuple[str, str]]
    is_missing: bool


def in_form_words(message: str) -> str:
    """Name the form's fields where a reader's error names options and flags."""

    def reword(found: re.Match[str]) -> str:
        label = f"“{OPTIONS[found[1]]}”"
        return f"{label} set to {found[2]}" if found[2] else label

    message = re.sub(r"Name it with columns=.*|Write \{.*", "Choose its column below.", message)
    return _ADVICE.sub(reword, message).replace(", pass “", ", fill in “")


def _read_preview(path: Path, names: list[str], options: dict[str, Any]) -> Preview:
    from kiln_core.report.cell_values import shown
    from kiln_core.rows.header import SoughtColumns
    from kiln_core.rows.nested import paths_in
    from kiln_core.rows.reading import options_for, read_table
    from kiln_core.rows.workbooks import sheet_names
    from kiln_core.views.layout import line

    preview = Preview(options_for(path))
    try:
        preview.sheets = sheet_names(path) if "sheet" in preview.takes else []
        table = read_table(path, SoughtColumns(optional=frozenset(names)), **options)
        sample = list(islice(table.rows, PREVIEW_ROWS))
    except (KilnError, OSError) as error:
        preview.problem = in_form_words(str(error))
        return preview
    preview.columns = list(table.header or {name: None for row in sample for name in row})
    preview.nested, preview.total, preview.notes = paths_in(sample), table.total, table.notes
    shown_columns = preview.columns[:PREVIEW_COLUMNS]
    preview.rows = [[line(shown(row.get(n, "")), 44) for n in shown_columns] for row in sample]
    return preview


class DataFileFields:
    """The fields of a data file. A thread reads the preview, as a long file is counted first."""

    def __init__(self, page: ArtifactPage) -> None:
        self._page = page
        self._previewed: object = None
        self.reading: Future[Preview] | None = None
        page.values |= dict.fromkeys((PATH, *OPTIONS), "")

    @property
    def path(self) -> Path:
        return Path(os.path.abspath(os.path.expanduser(self._page.values[PATH].strip())))

    @property
    def preview(self) -> Preview | None:
        return self.reading.result() if self.reading and self.reading.done() else None

    def typed(self) -> dict[str, Any]:
        """Return the fields that are filled in, and when the file last changed."""
        values = self._page.values
        names = [PATH, *OPTIONS, *(name for name in values if name.startswith(COLUMN))]
        typed = {name: values[name] for name in names if values[name]}
        with suppress(OSError, ValueError):
            if self.path.is_file():
                typed["file changed"] = self.path.stat().st_mtime_ns
        return typed

    def fill(self, typed: dict[str, Any]) -> None:
        self._page.values |= dict.fromkeys(self.typed(), "") | typed
        self.refresh()

    def options(self) -> dict[str, Any]:
        """Return the options for the file's reader, or raise a FieldError."""
        from kiln_core.rows.reading import options_for

        given: dict[str, Any] = {}
        for name in options_for(self.path):
            if not (text := self._page.values[name]):
                continue
            if name.startswith("skip_") and not text.strip().isdecimal():
                raise FieldError(name, "Enter a whole number, such as 1.")
            given[name] = int(text) if name.startswith("skip_") else text
        return given | {"quoting": given["quoting"] == "True"} if "quoting" in given else given

    def names(self) -> list[str]:
        """List the arguments and the keys of `reference_data` that may be given a column."""
        needs = needs_of(self._page.code)
        names = [name for name in ARGUMENTS if name in needs.sent or name == "task_input"]
        if keys := sorted(needs.reference_keys):
            names = [name for name in names if name != "reference_data"]
        return list(dict.fromkeys([*names, *keys]))

    def columns(self) -> dict[str, str | None]:
        chosen = {name: self._page.values[COLUMN + name] for name in self.names()}
        return {name: column for name, column in chosen.items() if column}

    def choices(self, preview: Preview) -> list[ColumnChoice]:
        needs, choices = needs_of(self._page.code), []
        for name in self.names():
            chosen, by_name = self._page.values[COLUMN + name], match_column(name, preview.columns)
            offered = dict.fromkeys(filter(None, [*preview.columns, *preview.nested, chosen]))
            unchosen = "The other columns" if name == "reference_data" else "No column"
            options = [("", f"{by_name}, by its name" if by_name else unchosen)]
            options += [(each, each) for each in offered]
            is_needed = name in needs.needed - {"reference_data"} or name not in ARGUMENTS
            label = name if name in ARGUMENTS else f'reference_data["{name}"]'
            is_missing = is_needed and not (chosen or by_name)
            choices.append(ColumnChoice(COLUMN + name, label, options, is_missing))
        return choices

    def edited(self, name: str) -> None:
        if name == PATH and self.preview and "file changed" in self.typed():
            self._page.values["sheet"] = ""  # It was a sheet of the file before.
        if name in (PATH, *OPTIONS):
            self.refresh()

    def refresh(self) -> None:
        """Read the preview again, if the file or the way to read it has changed."""
        if not (changed := self.typed().get("file changed")):
            self.reading = self._previewed = None
            return
        path, options, names = self.path, self.options(), self.names()
        if self._previewed == (wanted := (path, changed, options)):
            return
        self._previewed = wanted
        reading = self.reading = Future[Preview]()

        def read() -> None:
            preview = Preview()
            try:
                preview = _read_preview(path, names, options)
            finally:
                reading.set_result(preview)
                self._page.frame.draw()

        threading.Thread(target=read, name="kiln-preview", daemon=True).start()
        wait([reading], QUICK_SECONDS)
