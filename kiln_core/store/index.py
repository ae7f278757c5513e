"""A cache of a project's files that notices changes by their stamps.

An `Entry` knows one folder's JSON, which is enough to find it by name; its code is read and
compiled only when the artifact is wanted. A `FolderIndex` knows the entries in one parent folder.
"""

import os
import threading
import weakref
from collections.abc import Callable, Iterable
from functools import lru_cache
from pathlib import Path
from typing import Any, ClassVar, Protocol, Self, TypeVar
from unicodedata import normalize
from zlib import crc32

from kiln_core.store.carried import listed_in
from kiln_core.store.errors import LoadError, Problem
from kiln_core.store.names import NOTES_FILE
from kiln_core.store.reading import Document, read_json, read_record, stamp


class Loadable(Protocol):
    """The part of an artifact's class that the cache needs."""

    stem: ClassVar[str]

    @classmethod
    def key_in(cls, document: Document) -> str | None: ...

    @classmethod
    def inputs(cls, folder: str) -> list[str]: ...

    @classmethod
    def from_files(cls, path: Path, document: Document, notes: Document) -> Self: ...


A = TypeVar("A", bound=Loadable)
KeyReader = Callable[[Document], str | None]

lock = threading.RLock()
"""The lock on every entry and index. Take it after a project's write lock, never before."""


class Entry:
    """One .kiln file and the kiln_nb.json beside it, as last seen."""

    def __init__(self, file: str, stem: str, key_in: KeyReader) -> None:
        self.file = file
        self.folder = os.path.dirname(file)
        self._stem = stem
        self._key_in = key_in
        self._stamps: object = None
        self._loaded: tuple[object, Any] | None = None
        self.document: Document = {}
        self.notes: Document = {}
        self.error: LoadError | None = None
        self.exists = False
        self.id = self.name = ""
        self.key: str | None = None
        self.labels: set[str] = set()
        """The ids, names and other labels by which the entry can be found."""
        self.refresh()

    def refresh(self) -> bool:
        """Read the JSON again if it has changed, and say whether it had."""
        notes_file = f"{self.folder}{os.sep}{NOTES_FILE}"
        has_notes = os.access(notes_file, os.F_OK)
        stamps = stamp(self.file), has_notes and stamp(notes_file)
        if stamps == self._stamps:
            return False
        self._stamps, self._loaded, self.error = stamps, None, None
        self.exists = stamps[0] is not None
        self.document, self.notes = {}, {}
        try:
            self.document = read_record(self.file, self._stem)
            self.notes = read_json(notes_file) if has_notes else {}
        except LoadError as error:
            self.error = error
        if self.document and self.document.get("id") is None:
            # Kiln would invent another at each load; ours holds still.
            self.document["id"] = str(10**11 + crc32(os.fsencode(os.path.basename(self.folder))))
        self.id = str(self.document.get("id", ""))
        self.name = normalize("NFKD", str(self.document.get("name", "")))
        self.key = self._key_in(self.document) if self.document else None
        self.labels = set()
        if self.key is not None:
            labels = self.id, self.name, self.key, *map(using_label, allowlist_in(self.document))
            labels += tuple(map(successor_label, self.parents))
            self.labels = {normalize("NFKD", text) for text in labels}
        return True

    @property
    def parents(self) -> list[str]:
        """The ids of the versions that this one was saved over: several, after a merge."""
        merged = self.notes.get("merges")
        ids = [self.notes.get("replaces"), *(merged if isinstance(merged, list) else ())]
        return [id for id in ids if isinstance(id, str)]

    def load(self, kind: type[A]) -> A:
        """Load the artifact, which the caller must copy before handing it on."""
        with lock:
            self.raise_if_unreadable()
            stamps = [stamp(path) for path in kind.inputs(self.folder)]
            stamps += [stamp(f"{self.folder}/{name}") for name in listed_in(self.notes)]
            if self._loaded is None or self._loaded[0] != stamps:
                self._loaded = stamps, kind.from_files(Path(self.file), self.document, self.notes)
            artifact: A = self._loaded[1]
            return artifact

    def raise_if_unreadable(self) -> None:
        if self.error:  # A new one each time, since raising adds to an error's traceback.
            raise LoadError(self.error.path, self.error.cause)


def using_label(tool_id: object) -> str:
    """Return the label of the records that may call a tool. Its slash sets it apart from names."""
    return f"uses/{tool_id}"


def successor_label(id: str) -> str:
    """Return the label of the records that were saved over the version with this id."""
    return f"replaces/{id}"


def allowlist_in(document: Document) -> list[object]:
    holder = document.get("properties") or document
    listed = holder.get("tool_allowlist") if isinstance(holder, dict) else None
    return listed if isinstance(listed, list) else []


def _name_in(document: Document) -> str:
    return str(document.get("name", ""))


class FolderIndex:
    """The records in the subfolders of one folder, such as `code_tools`."""

    def __init__(self, folder: str | Path, stem: str, key_in: KeyReader) -> None:
        self.folder = str(folder)
        self._stem = stem
        self._key_in = key_in
        self._stamp: object = None
        self._entries: dict[str, Entry] = {}
        self._labelled: dict[str, list[Entry]] = {}
        self._unsettled: set[Entry] = set()  # Missing or unreadable, so without labels.

    def __len__(self) -> int:
        return len(self._entries)

    def all(self) -> list[Entry]:
        """Return every record as it is now, unreadable ones too, in the order of their folders."""
        with lock:
            added = self._list_folder()
            self._refresh([e for name, e in self._entries.items() if name not in added])
            return [entry for _, entry in sorted(self._entries.items()) if entry.exists]

    def find(self, label: str) -> list[Entry]:
        """Return the records with this id, name or key, in constant time.

        If another program edits a record to give it this label, only the next `all` notices.
        """
        with lock:
            self._list_folder()
            label = normalize("NFKD", label)
            self._refresh([*self._labelled.get(label, ()), *self._unsettled])
            return list(self._labelled.get(label, ()))

    def unreadable(self) -> list[Problem]:
        """Return the records whose JSON cannot be read, of those that `all` last saw."""
        with lock:
            errors = [entry.error for entry in self._unsettled if entry.exists and entry.error]
        return sorted((Problem(error.path, error.cause) for error in errors), key=str)

    def _list_folder(self) -> set[str]:
        seen = stamp(self.folder)
        if seen == self._stamp:
            return set()
        try:
            names = set(os.listdir(self.folder))
        except (FileNotFoundError, NotADirectoryError):
            names = set()
        except OSError as error:
            raise LoadError(self.folder, f"it cannot be read ({error.strerror}).") from None
        for name in self._entries.keys() - names:
            entry = self._entries.pop(name)
            self._unfile(entry, entry.labels)
        added = names - self._entries.keys()
        for name in added:
            file = f"{self.folder}{os.sep}{name}{os.sep}{self._stem}.kiln"
            entry = self._entries[name] = Entry(file, self._stem, self._key_in)
            self._file(entry)
        self._stamp = seen
        return added

    def _refresh(self, entries: Iterable[Entry]) -> None:
        for entry in entries:
            labels = entry.labels
            if entry.refresh():
                self._unfile(entry, labels)
                self._file(entry)

    def _file(self, entry: Entry) -> None:
        if not entry.document:
            self._unsettled.add(entry)
        for label in entry.labels:
            self._labelled.setdefault(label, []).append(entry)

    def _unfile(self, entry: Entry, labels: set[str]) -> None:
        self._unsettled.discard(entry)
        for label in labels:
            self._labelled[label].remove(entry)


_indexes: weakref.WeakValueDictionary[str, FolderIndex] = weakref.WeakValueDictionary()


def index_of(folder: str | Path, stem: str, key_in: KeyReader = _name_in) -> FolderIndex:
    """Return a folder's index, which is shared for as long as anything holds it."""
    with lock:
        if (index := _indexes.get(str(folder))) is None:
            index = _indexes[str(folder)] = FolderIndex(folder, stem, key_in)
        return index


@lru_cache(maxsize=4096)
def _lone_entry(kind: type[Loadable], file: str) -> Entry:
    return Entry(file, kind.stem, kind.key_in)


def load_cached(kind: type[A], file: Path) -> A:
    """Load one file's artifact, which the caller must copy before handing it on."""
    with lock:
        entry = _lone_entry(kind, str(file))
        entry.refresh()
        return entry.load(kind)
