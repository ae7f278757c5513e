"""Find and show the rows that an episode changed."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from functools import cache, partial
from typing import TYPE_CHECKING, Any

from kiln_core.guest.worlds.tables import MOST_ROWS
from kiln_core.store import World
from kiln_core.views.blocks import Block, Cell, Note, Table
from kiln_core.views.view import View
from kiln_core.worlds.errors import WorldError
from kiln_core.worlds.programs import read_tables
from kiln_sandbox.secrets import mask

if TYPE_CHECKING:
    from kiln_core.calls.engine import Engine

PAGE = 4096
KINDS = ("added", "changed", "removed")
SHOWN_ROWS = 20
KEPT_CHARS = 1000
_TONES = {"added": "good", "changed": "warn", "removed": "bad"}


@dataclass
class TableChanges:
    """One table's changes: up to 1,000 rows of each kind, and `counts` of all.

    A changed row is a dict with the keys "before" and "after".
    """

    added: list[dict[str, Any]] = field(default_factory=list)
    changed: list[dict[str, dict[str, Any]]] = field(default_factory=list)
    removed: list[dict[str, Any]] = field(default_factory=list)
    counts: dict[str, int] = field(default_factory=dict)
    key: list[str] = field(default_factory=list)

    @property
    def summary(self) -> str:
        return ", ".join(f"{count:,} {kind}" for kind, count in self.counts.items())

    def rows(self, most: int) -> list[tuple[str, dict[str, Any], dict[str, Any]]]:
        """List each row's kind of change, its values, and the earlier values that differ."""
        rows: list[tuple[str, dict[str, Any], dict[str, Any]]]
        rows = [("added", row, {}) for row in self.added[:most]]
        for pair in self.changed[:most]:
            before, after = pair["before"], pair["after"]
            was = {name: old for name, old in before.items() if after.get(name) != old}
            rows.append(("changed", after, was))
        return rows + [("removed", row, {}) for row in self.removed[:most]]

    def beyond(self, other: "TableChanges") -> dict[str, int]:
        """Count the rows of each kind beyond `other`'s, and those with more columns changed."""
        counts = {kind: count - other.counts.get(kind, 0) for kind, count in self.counts.items()}
        if max(other.counts.values(), default=0) <= MOST_ROWS:
            theirs = {self._key_of(row): was.keys() for _, row, was in other.rows(MOST_ROWS) if was}
            changed = [(row, was) for _, row, was in self.rows(MOST_ROWS) if was]
            further = {
                "changed": sum(
                    bool(w.keys() - theirs.get(self._key_of(r), ())) for r, w in changed
                ),
                "removed": sum(row not in other.removed for row in self.removed),
            }
            counts |= {kind: max(count, counts.get(kind, 0)) for kind, count in further.items()}
        return {kind: count for kind, count in counts.items() if count > 0}

    def _key_of(self, row: dict[str, Any]) -> tuple[Any, ...]:
        return tuple(map(row.get, self.key))

    def blocks(self, name: str) -> Iterator[Block]:
        """Show the first rows, with the key and the changed columns leftmost."""
        rows = self.rows(SHOWN_ROWS)
        is_cut = len(rows) < sum(self.counts.values())
        cut = f" (the first {len(rows)} are shown)" if is_cut else ""
        yield Note(f"{name}: {self.summary}{cut}", "strong")
        present = dict.fromkeys(column for _, row, _ in rows for column in row)
        first = [*self.key, *(column for _, _, was in rows for column in was)]
        columns = list(dict.fromkeys([*filter(present.__contains__, first), *present]))
        lines = [
            [Cell(kind, _TONES[kind]), *(_cell(column, row, was) for column in columns)]
            for kind, row, was in rows
        ]
        yield Table(["", *columns], lines, words=range(len(columns) + 1))


def _cell(column: str, row: dict[str, Any], was: dict[str, Any]) -> Cell:
    def spelled(value: object) -> str:
        return "NULL" if value is None else str(value)

    value = row.get(column)
    earlier = spelled(was[column]) if column in was else None
    return Cell(spelled(value), "muted" if value is None else "", was=earlier)


Tables = dict[str, TableChanges]


class Changes(View):
    """An episode's changes by table. It is false if nothing changed; an untouched table is empty.

    Given a function, it calls that when first looked at, as most rollouts' changes never are.
    """

    def __init__(
        self, tables: Tables | Callable[[], Tables], names: Callable[[], list[str]] | None = None
    ) -> None:
        self._tables = tables
        self._names = names

    @classmethod
    def unreadable(cls, problem: str) -> "Changes":
        return cls(partial(_refuse, problem))

    @classmethod
    def from_excerpt(cls, excerpt: dict[str, Any]) -> "Changes":
        return cls({name: TableChanges(**table) for name, table in excerpt.items()})

    def excerpt(self) -> dict[str, Any]:
        """Return, as JSON, each table's counts and its first rows, with long texts cut."""
        return {
            name: {kind: _cut(getattr(table, kind)[:SHOWN_ROWS]) for kind in table.counts}
            | {"counts": table.counts, "key": table.key}
            for name, table in self.tables.items()
        }

    def beyond(self, other: "Changes") -> dict[str, dict[str, int]]:
        """Count, by table and kind, the rows that these changes touch and the other's do not."""
        found = {
            name: table.beyond(other.tables.get(name) or TableChanges())
            for name, table in self.tables.items()
        }
        return {name: counts for name, counts in found.items() if counts}

    @property
    def tables(self) -> Tables:
        if callable(self._tables):
            self._tables = self._tables()
        return self._tables

    @property
    def problem(self) -> str | None:
        """Why the database cannot be read, as when a world has damaged it."""
        try:
            len(self)
        except WorldError as error:
            return str(error)
        return None

    def __reduce__(self) -> tuple[Any, ...]:
        return (Changes.unreadable, (self.problem,)) if self.problem else (Changes, (self.tables,))

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Changes) and self.tables == other.tables

    def __getitem__(self, table: str) -> TableChanges:
        # A misspelt name must not pass for a table that nothing touched.
        if table not in self.tables and self._names and table not in (names := self._names()):
            raise WorldError(f"There is no table {table!r}. The tables are: {', '.join(names)}.")
        return self.tables.get(table) or TableChanges()

    def __iter__(self) -> Any:
        return iter(self.tables)

    def __len__(self) -> int:
        return len(self.tables)

    @property
    def counts(self) -> dict[str, dict[str, int]]:
        return {name: table.counts for name, table in self.tables.items()}

    def to_dict(self) -> dict[str, dict[str, list[Any]]]:
        return {
            name: {kind: getattr(table, kind) for kind in KINDS}
            for name, table in self.tables.items()
        }

    def blocks(self) -> Iterator[Block]:
        if problem := self.problem:
            yield Note(problem, "warning")
        elif not self.tables:
            yield Note("No rows changed.")
        else:
            for name, table in self.tables.items():
                yield from table.blocks(name)


def _cut(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _cut(item) for key, item in value.items()}
    if isinstance(value, list):
        return list(map(_cut, value))
    is_long = isinstance(value, str) and len(value) > KEPT_CHARS
    return (
        f"{mask(value)[:KEPT_CHARS]}…" if is_long else value
    )  # Half a secret would not be masked.


def _refuse(problem: str) -> Tables:
    raise WorldError(problem)


def _differing_pages(before: bytes, after: bytes) -> dict[int, bytes]:
    """Return the pages of `after` that differ from those of `before`, by offset."""
    starts = range(0, len(after), PAGE)
    return {at: page for at in starts if (page := after[at : at + PAGE]) != before[at : at + PAGE]}


def changes_between(runner: "Engine", world: World, before: bytes, after: bytes) -> Changes:
    """Return the changes between two databases. Of `after`, only the pages that differ are kept."""
    starts = range(0, len(after), PAGE)
    pages = {} if (is_same := after == before) else _differing_pages(before, after)

    def whole() -> bytes:
        return b"".join(pages.get(at) or before[at : at + PAGE] for at in starts)

    def compare() -> Tables:
        found = read_tables(runner, world, "changes", before=before, after=whole())
        return {name: TableChanges(**table) for name, table in found.items()}

    @cache
    def names() -> list[str]:
        sql = "SELECT name FROM sqlite_master WHERE type = 'table'"
        rows = read_tables(runner, world, "query", None, database=whole(), sql=sql, parameters=[])
        return [row["name"] for row in rows]

    return Changes({} if is_same else compare, names)
