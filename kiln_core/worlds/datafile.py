"""AgentWorldModel's JSON Lines files, indexed by scenario in one pass."""

import codecs
import json
import os
import re
import threading
from collections import OrderedDict
from collections.abc import Iterator
from difflib import get_close_matches
from pathlib import Path
from typing import Any

from kiln_core.store.reading import stamp
from kiln_core.worlds.errors import UnknownScenario, WorldError

MAX_LINE_BYTES = 64 * 2**20
MOST_INDEXES = 16
Row = dict[str, Any]


def scenario_key(name: str) -> str:
    """Return the form in which scenario names match, such as `doordash_drive`."""
    return re.sub("[^a-z0-9]+", "_", name.lower()).strip("_")


class ScenarioFile:
    """An index of where a file's rows lie. A bad line goes in `problems`, and hides no other."""

    def __init__(self, path: Path, name_field: str, needs: str) -> None:
        self.path = path
        self.problems: list[str] = []
        self.has_warned = False
        self.names: dict[str, str] = {}
        """Each scenario's key, and its name as it is first written."""
        self._places: dict[str, list[tuple[int, int, int]]] = {}
        for number, offset, line in self._lines():
            try:
                row = json.loads(line.decode())
                if not isinstance(row, dict):
                    raise ValueError("it is not a JSON object")
                for field in (name_field, needs):
                    if not row.get(field):
                        raise ValueError(f'it has no "{field}"')
                if not (key := scenario_key(str(row[name_field]))):
                    raise ValueError(f'its "{name_field}" has no letter or digit from a-z and 0-9')
            except (ValueError, RecursionError) as error:
                self.problems.append(f"{path.name}, line {number}: {_cause(error)}.")
            else:
                self.names.setdefault(key, str(row[name_field]))
                self._places.setdefault(key, []).append((number, offset, len(line)))

    def _lines(self) -> Iterator[tuple[int, int, bytes]]:
        with self.path.open("rb") as file:
            start = file.read(3)
            if start.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)) or b"\0" in start:
                raise WorldError(f"{self.path} is not UTF-8 text. Save it again as UTF-8.")
            offset = file.seek(3 if start == codecs.BOM_UTF8 else 0)
            for number, line in enumerate(iter(lambda: file.readline(MAX_LINE_BYTES), b""), 1):
                if len(line) == MAX_LINE_BYTES:
                    limit = f"{MAX_LINE_BYTES:,} bytes"
                    raise WorldError(f"{self.path}, line {number}: it is over {limit} long.")
                for piece in line.splitlines(keepends=True) if b"\r" in line else [line]:
                    if not piece.isspace():
                        yield number, offset, piece
                    offset += len(piece)

    def rows(self, scenario: str) -> list[tuple[int, Row]]:
        """Return a scenario's rows in order, each with its line number."""
        found = []
        with self.path.open("rb") as file:
            for number, offset, size in self._places.get(scenario_key(scenario), ()):
                file.seek(offset)
                try:
                    found.append((number, json.loads(file.read(size))))
                except ValueError:
                    raise WorldError(f"{self.path} changed while it was being read.") from None
        return found

    def require(self, scenario: str) -> str:
        """Return the scenario's key, or raise if the file does not have it."""
        if (key := scenario_key(scenario)) in self.names:
            return key
        near = get_close_matches(key, self.names) or [k for k in self.names if key and key in k]
        message = f"{self.path} has no scenario {scenario!r}."
        if near or self.names:
            shown = ", ".join(list(near or self.names)[:8])
            message += f" Did you mean {shown}?" if near else f" It has, for example, {shown}."
        if self.problems:
            message += f" It may be on a line that cannot be read: {' '.join(self.problems[:3])}"
        raise UnknownScenario(message)


def _cause(error: Exception) -> str:
    if isinstance(error, UnicodeDecodeError):
        return "it is not UTF-8 text. Save the file again as UTF-8"
    if isinstance(error, json.JSONDecodeError):
        return f"it is not one whole JSON object ({error.msg}, at column {error.colno})"
    return "it is nested too deeply" if isinstance(error, RecursionError) else str(error)


_lock = threading.Lock()
_indexes: OrderedDict[tuple[str, str], tuple[object, ScenarioFile]] = OrderedDict()


def data_file(
    path: str | os.PathLike[str], needs: str, name_field: str = "scenario"
) -> ScenarioFile:
    """Return this process's index of a file, which is made again only when the file changes."""
    key = os.path.abspath(os.path.expanduser(path)), needs
    with _lock:
        now = stamp(key[0])
        if key not in _indexes or _indexes[key][0] != now:
            if not os.path.isfile(key[0]):
                raise WorldError(f"There is no file {key[0]}.")
            try:
                _indexes[key] = now, ScenarioFile(Path(key[0]), name_field, needs)
            except OSError as error:
                raise WorldError(f"{key[0]} cannot be read: {error.strerror}.") from None
        _indexes.move_to_end(key)
        if len(_indexes) > MOST_INDEXES:
            _indexes.popitem(last=False)
        return _indexes[key][1]
