"""The records that have no code and no versions: tasks, evals and servers."""

from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Generic, TypeVar

from kiln_core.store.errors import Ambiguous, LoadError, NotFound, Problem
from kiln_core.store.index import Entry, index_of
from kiln_core.store.record import Record

R = TypeVar("R", bound=Record)


class Records(Generic[R]):
    """The records of one type in a folder's subfolders, by name or id."""

    def __init__(self, model: type[R], folder: Path) -> None:
        self.model = model
        self.index = index_of(folder, model.stem)

    def __iter__(self) -> Iterator[R]:
        return iter([record for record in self.all() if self._is_current(record)])

    def __len__(self) -> int:
        return sum(1 for _ in self)

    def __getitem__(self, name: str) -> R:
        if record := self.get(name):
            return record
        raise NotFound.among(self.model.kind, name, (record.name for record in self))

    def get(self, name: str) -> R | None:
        """Return the record with this name or id, or None. A broken or ambiguous one raises."""
        self.index.all()
        named = map(self._load, self.index.find(name))
        found = [record for record in named if self._is_current(record) or record.id == name]
        if len(found) > 1:
            ids = " or ".join(sorted(record.id for record in found))
            raise Ambiguous(f"Several {self.model.kind}s are named {name!r}. Use an id: {ids}.")
        return found[0] if found else None

    def by_id(self, id: str) -> R | None:
        return next((self._load(entry) for entry in self.index.find(id) if entry.id == id), None)

    def all(self) -> list[R]:
        """Return the records that load, sorted by name."""
        loaded = []
        for entry in self.index.all():
            with suppress(LoadError):  # `problems` reports it.
                loaded.append(self._load(entry))
        return sorted(loaded, key=lambda record: record.name)

    @property
    def problems(self) -> list[Problem]:
        found = []
        for entry in self.index.all():
            try:
                self._load(entry)
            except LoadError as error:
                found.append(Problem(error.path, error.cause))
        return found

    def _is_current(self, record: R) -> bool:
        return True

    def _load(self, entry: Entry) -> R:
        entry.raise_if_unreadable()
        return self.model.from_record(Path(entry.file), entry.document)
