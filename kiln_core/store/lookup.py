"""Find the saved artifacts of one kind. This is the reading half of a `Collection`."""

import math
from collections import Counter, defaultdict
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from datetime import datetime
from functools import cached_property
from pathlib import Path
from typing import Generic, Protocol
from unicodedata import normalize

from kiln_core.store import history
from kiln_core.store.artifact import A
from kiln_core.store.errors import Ambiguous, LoadError, NotFound, Problem
from kiln_core.store.index import Entry, FolderIndex, index_of, lock, successor_label, using_label
from kiln_core.store.merging import Merge, merge
from kiln_core.store.names import is_same_name
from kiln_sandbox.remedies import Remedy

# Up to this many artifacts, it costs next to nothing to look at all before saying "none".
_FEW = 100


class OpenProject(Protocol):
    """The part of a project that its collections need."""

    path: Path
    folder: Path
    opened: set[str]


@dataclass(frozen=True)
class Place:
    """A folder of artifacts, with the names of what it lies in. Versions share `group` and key."""

    index: FolderIndex
    scope: tuple[str, ...] = ()
    group: str = ""


@dataclass
class Version:
    """One saved version, as far as its JSON tells: no code is read to make it."""

    entry: Entry
    place: Place
    archived: bool

    @property
    def id(self) -> str:
        return self.entry.id

    @property
    def key(self) -> str:
        return self.entry.key or ""

    @property
    def path(self) -> Path:
        return Path(self.entry.file)

    @property
    def family(self) -> tuple[str, str]:
        return self.place.group, self.key

    @property
    def full_name(self) -> str:
        return "/".join((*self.place.scope, self.key))

    @property
    def age(self) -> float:
        """When it was saved, as a timestamp. A version that does not say counts as the newest."""
        with suppress(ValueError):
            return datetime.fromisoformat(str(self.entry.document.get("created_at"))).timestamp()
        return math.inf

    @property
    def parents(self) -> list[str]:
        return self.entry.parents

    @property
    def own_number(self) -> int | None:
        number = self.entry.notes.get("version")
        return number if isinstance(number, int) else None

    @property
    def retiring(self) -> list[str] | None:
        """The ids of the versions yet to be archived, while this one is being made current."""
        ids = self.entry.notes.get("retiring")
        return ids if isinstance(ids, list) else None

    def __str__(self) -> str:
        made = self.entry.document
        day = str(made.get("created_at", "an unknown day"))[:16].replace("T", " ")
        return f"{self.id} (by {made.get('created_by', 'someone')}, {day})"


def _without_one_current(versions: list[Version]) -> set[tuple[str, str]]:
    if len(versions) == 1 and not versions[0].archived:
        return set()
    current = Counter(version.family for version in versions if not version.archived)
    return {version.family for version in versions if current[version.family] != 1}


class ArtifactLookup(Generic[A]):
    def __init__(self, project: OpenProject, model: type[A]) -> None:
        self.project = project
        self.model = model
        self.kind = model.kind
        self._indexes: dict[str, FolderIndex] = {}

    def __getitem__(self, name: str) -> A:
        """Return the current version with this key or name, or any version with this id.

        A name that several evals or worlds use is written `eval/name` or `world/name`.
        """
        return self._load(self._require(name))

    def get(self, name: str) -> A | None:
        """Return `[name]`, or None if there is none. A broken or ambiguous one still raises."""
        return self._load_chosen(name, self._find(name))

    def by_id(self, id: str) -> A | None:
        """Return the version with this id, archived or not. A broken one raises LoadError."""
        return self._load_chosen(id, [v for v in self._find(id) if v.id == id])

    def __contains__(self, name: str) -> bool:
        return any(not v.archived or v.id == name for v in self._find(name))

    def __iter__(self) -> Iterator[A]:
        """Iterate over the current versions that load, in the order of their keys."""
        return iter(self._load_each([v for v in self.listing() if not v.archived]))

    def __len__(self) -> int:
        return sum(1 for _ in self)

    def __repr__(self) -> str:
        return f"<{self.kind}s: {', '.join(self.keys()) or 'none'}>"

    def _ipython_key_completions_(self) -> list[str]:
        return self.keys()

    def listing(self, within: str | None = None) -> list[Version]:
        """List every version by key, archived and broken ones too. No code is read."""
        places = self._places(within)
        with lock:
            versions = self._settle(
                [(e, p) for p in places for e in p.index.all() if e.key is not None]
            )
        if odd := _without_one_current(versions):  # See `_find_in`.
            again = {v.family: v for v in versions if v.family in odd}.values()
            versions = [version for version in versions if version.family not in odd]
            versions += [other for version in again for other in self._family(version)]
        return sorted(versions, key=lambda version: version.key)

    def keys(self) -> list[str]:
        """List the keys of the current versions, broken ones too. No code is read."""
        return sorted({v.key for v in self.listing() if v.key and not v.archived})

    def folders(self) -> list[Path]:
        """List the folders, such as `code_tools`, whose subfolders hold this kind."""
        return [Path(place.index.folder) for place in self._places()]

    def all(self) -> list[A]:
        """Return every version that loads, archived ones too."""
        return self._load_each(self.listing())

    def using(self, tool_id: str) -> list[A]:
        """Return the current versions whose allowlist has this id. No other code is read."""
        found = self._find_in(self._places(), using_label(tool_id))
        return sorted(self._load_each([v for v in found if not v.archived]), key=lambda a: a.key)

    def versions(self, of: str | A) -> list[A]:
        """Return every version of a name or a saved artifact, oldest first, under any name."""
        found = self._find(of) if isinstance(of, str) else [self._version(of)]
        if len({version.family for version in found}) == 1:
            found = self._history(max(found, key=lambda v: (not v.archived, v.age)))
        return self._load_each(sorted(found, key=lambda version: version.age))

    def numbers(self, of: str | A) -> dict[str, int]:
        """Return the number of each version in a history, by id. Deleting one changes no other."""
        return history.numbers(self._history(self._version(of)))

    def current(self, artifact: A) -> A | None:
        """Return the current version of a saved artifact, whatever it is now called, or None."""
        return self._load_chosen(artifact.key, self._history(self._version(artifact)))

    def diverged(self, name: str) -> list[A]:
        """Return a name's current versions, newest first, if a git merge has left it several."""
        current = [version for version in self._find(name) if not version.archived]
        is_one_history = all(
            version.family == current[0].family
            and (self.kind == "tool" or is_same_name(version.entry.name, current[0].entry.name))
            for version in current
        )
        if not is_one_history or len({version.id for version in current}) < 2:
            return []
        return [self._load(version) for version in sorted(current, key=lambda v: -v.age)]

    def merge(self, versions: list[A]) -> Merge[A]:
        """Merge saved versions from their common ancestor. `save_version(over=...)` saves that."""
        found = [self._version(each) for each in versions]
        ancestor = history.common_ancestor(self._history(found[0]), found)
        base = self._load(ancestor) if ancestor else None
        merged = Merge(versions[0], [])
        for version, other in zip(found[1:], versions[1:], strict=True):
            step = merge(base, merged.artifact, other, (str(found[0]), str(version)))
            merged = Merge(step.artifact, merged.conflicts + step.conflicts)
        return merged

    @property
    def problems(self) -> list[Problem]:
        """Each file that does not load, and each name or id that is in use twice."""
        return self.problems_in(self.listing())

    def problems_in(self, listing: list[Version], read_code: bool = True) -> list[Problem]:
        """Return the problems of a `listing`. Without `read_code`, only those that JSON shows."""
        found = self._unreadable()
        sharing: dict[tuple[str, ...], list[Version]] = defaultdict(list)
        for version in listing:
            try:
                if read_code or version.entry.error:
                    version.entry.load(self.model)
            except LoadError as error:
                found.append(Problem(error.path, error.cause, version.key))
            sharing[version.id,].append(version)
            if not version.archived:
                sharing[version.family].append(version)
        for same in sharing.values():
            if len(same) > 1:
                key = same[0].key
                found.append(Problem(same[0].path, str(self._ambiguous(key, same)), key, True))
        return list(dict.fromkeys(found))

    def _places(self, within: str | None = None) -> list[Place]:
        """List where this kind is kept. `within` is the innermost scope, where that is known."""
        return [self._only_place]

    @cached_property
    def _only_place(self) -> Place:
        return Place(self._index(self.project.folder / f"{self.model.stem}s"))

    def _index(self, folder: str | Path) -> FolderIndex:
        if (index := self._indexes.get(str(folder))) is None:
            index = self._indexes[str(folder)] = index_of(
                folder, self.model.stem, self.model.key_in
            )
        return index

    def _unreadable(self) -> list[Problem]:
        return [problem for place in self._places() for problem in place.index.unreadable()]

    def _find(self, name: str, thorough: bool = False) -> list[Version]:
        """Return every version that a key, name or id fits, which may be written `scope/name`."""
        *scope, label = name.split("/")
        places = self._places(scope[-1] if scope else None)
        if tail := [normalize("NFKD", part) for part in scope]:
            places = [
                place
                for place in places
                if [normalize("NFKD", part) for part in place.scope[-len(tail) :]] == tail
            ]
        return self._find_in(places, label, thorough)

    def _find_in(self, places: list[Place], label: str, thorough: bool = False) -> list[Version]:
        # Readers take no lock, so one may see some files from before another process's save and
        # some from after. That looks like two current versions, or none: then look again.
        for _ in range(4):
            with lock:
                found = self._labelled(places, label)
                if not found and (thorough or sum(len(p.index) for p in places) <= _FEW):
                    for place in places:
                        place.index.all()
                    found = self._labelled(places, label)
            if not _without_one_current(found):
                break
        # A key or an id beats a display name.
        exact = [v for v in found if label in (v.key, v.id)]
        return exact or [v for v in found if normalize("NFKD", label) in v.entry.labels]

    def _labelled(self, places: list[Place], label: str) -> list[Version]:
        """Return the versions with a label, and the others that share their keys."""
        found = {entry: place for place in places for entry in place.index.find(label)}
        for key in {entry.key or "" for entry in found} - {label}:
            found |= {e: p for p in places for e in p.index.find(key) if e.key == key}
        return self._settle(list(found.items()))

    def _settle(self, found: list[tuple[Entry, Place]]) -> list[Version]:
        """Work out which versions are archived, taking an interrupted change as complete."""
        in_notes = "is_archived" in self.model.in_notes
        versions = [
            Version(
                entry, place, bool((entry.notes if in_notes else entry.document).get("is_archived"))
            )
            for entry, place in found
        ]
        for rising in [version for version in versions if version.retiring is not None]:
            for version in versions:
                version.archived |= version.id in (rising.retiring or ())
            rising.archived = False
        return versions

    def _keyed(self, key: str, scope: str = "") -> list[Version]:
        """Return every version with this very key, and not merely this display name or id."""
        return [v for v in self._find(f"{scope}/{key}" if scope else key) if v.key == key]

    def _family(self, version: Version) -> list[Version]:
        found = self._beside(version, version.key)
        return [other for other in found if other.family == version.family]

    def _history(self, version: Version) -> list[Version]:
        """Return the versions that share a history with this one, oldest first."""
        found = self._histories([version]).values()
        return next(each for each in found if any(v.entry is version.entry for v in each))

    def _histories(self, versions: list[Version]) -> dict[tuple[str, str], list[Version]]:
        """Return the histories of these versions and their namesakes, by place and key."""
        found: dict[Entry, Version] = {}
        waiting, asked = list(versions), set[str]()
        while waiting:
            if (version := waiting.pop()).entry in found:
                continue
            found |= {other.entry: other for other in (version, *self._family(version))}
            parents = {id for other in found.values() for id in other.parents}
            linked = parents.union(*(other.retiring or () for other in found.values()))
            ends = [other for other in found.values() if other.id not in parents]
            # Only a version that has left a place, or has come from one, leads out of its own.
            far = linked - {other.id for other in found.values()}
            far |= {successor_label(end.id) for end in ends if end.archived}
            labels = far | {successor_label(end.id) for end in ends}
            with lock:
                for label in labels - asked:
                    places = self._places() if label in far else self._places_near(version)
                    waiting += self._labelled(places, label)
            asked |= labels
        return history.histories(found.values())

    def _places_near(self, version: Version) -> list[Place]:
        """Return the places of a version's own eval or world, and perhaps others."""
        scope = version.place.scope
        return self._places(scope[-1] if scope else None)

    def _beside(self, version: Version, label: str) -> list[Version]:
        """Return what has this label in the same eval or world as `version`."""
        found = self._find_in(self._places_near(version), label)
        return [other for other in found if other.place.group == version.place.group]

    def _load_chosen(self, name: str, found: list[Version]) -> A | None:
        version = self._choose(name, found)
        return self._load(version) if version else None

    def _choose(self, name: str, found: list[Version]) -> Version | None:
        fitting = [v for v in found if not v.archived or v.id == name]
        if len(fitting) > 1:
            raise self._ambiguous(name, fitting)
        return fitting[0] if fitting else None

    def _ambiguous(self, name: str, found: list[Version]) -> Ambiguous:
        home = f"project.{self.kind}s"
        if len({version.id for version in found}) == 1:
            folders = " and ".join(version.entry.folder for version in found)
            return Ambiguous(
                f"{folders} hold the same id, {found[0].id}. Remove the copy, or give it "
                f'another "id" in its {self.model.stem}.kiln.'
            )
        if len({version.family for version in found}) > 1:
            choices = ", ".join(f"{v.full_name!r} ({v.id})" for v in found)
            return Ambiguous(f"{name!r} fits several {self.kind}s. Use one of: {choices}.")
        first = found[0].entry.name
        if self.kind != "tool" and not all(is_same_name(first, v.entry.name) for v in found):
            names = " and ".join(f"{v.entry.name!r} ({v.id})" for v in found)
            return Ambiguous(
                f"The {self.kind}s {names} are both called {found[0].key}. Use an id, or rename "
                f"one, as in {home}.edit({found[0].id!r}, name=...)."
            )
        advice = (
            f"Merge them with %kiln_edit {found[0].full_name}, or archive the one you do not want, "
            f"as in {home}.archive({found[0].id!r})."
        )
        return Ambiguous(
            f"The {self.kind} {name} has {len(found)} current versions, as after a git merge: "
            f"{' and '.join(map(str, found))}.",
            remedy=Remedy("merge", advice, found[0].full_name),
        )

    def _require(self, name: str) -> Version:
        found = self._find(name, thorough=True)
        if version := self._choose(name, found):
            return version
        if found:
            raise NotFound(
                f"The {self.kind} {name} is archived. "
                f"project.{self.kind}s.unarchive({name!r}) brings it back."
            )
        missing = NotFound.among(self.kind, name, self.keys())
        if unread := self._unreadable():
            raise NotFound(f"{missing} It may be in a file that does not load: {unread[0]}")
        raise missing

    def _version(self, of: str | A) -> Version:
        if isinstance(of, str):
            return self._require(of)
        near = self._find_in(self._places(of.scope[-1] if of.scope else None), of.id)
        found = [version for version in near or self._find(of.id) if version.id == of.id]
        if version := self._choose(of.id, [v for v in found if v.path == of.path] or found):
            return version
        raise NotFound(f"The {self.kind} {of.key} ({of.id}) is not saved in this project.")

    def _load(self, version: Version) -> A:
        artifact = version.entry.load(self.model)
        if artifact.is_archived != version.archived:
            artifact = artifact.own_copy(is_archived=version.archived)
        return artifact.own_copy(as_loaded=artifact)

    def _load_each(self, versions: list[Version]) -> list[A]:
        loaded = []
        for version in versions:
            with suppress(LoadError):  # `problems` reports it.
                loaded.append(self._load(version))
        return loaded
