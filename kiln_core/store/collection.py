"""Saving artifacts of one kind as versions."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any
from unicodedata import normalize

from kiln_core.store import pair
from kiln_core.store.artifact import A, Artifact
from kiln_core.store.catalogue import Catalogue, Version
from kiln_core.store.disk import Writer, writing
from kiln_core.store.errors import Conflict, InvalidArtifact, LoadError, StoreError
from kiln_core.store.listeners import announce
from kiln_core.store.names import NOTES_FILE, folder_name, is_same_name, to_kiln_name
from kiln_core.store.record import current_user, header, now
from kiln_core.store.versions import SaveResult, Status, companions, difference


@dataclass
class Destination:
    """Where a new version goes."""

    shelf: Path
    family: list[Version]
    parents: dict[Path, bytes] = field(default_factory=dict)
    """The files of a task or an eval that is yet to be made, outermost first."""


class Collection(Catalogue[A]):
    """A project's tools, scorers, worlds or verifiers.

    Methods that take a saved artifact also take its name or id.
    """

    def save(self, artifact: A, replace: bool = False) -> A:
        """Save, and return the saved version. `save_version` also says what happened."""
        return self.save_version(artifact, replace).artifact

    def save_version(self, artifact: A, replace: bool = False) -> SaveResult[A]:
        """Write a new version, unless a saved one already does the same.

        `replace` brings back an archived match, and supersedes a version that someone else made.
        """
        if not isinstance(artifact, self.model):
            given = type(artifact).__name__
            raise InvalidArtifact(f"{self.kind}s.save takes a {self.model.__name__}, not {given}.")
        draft = artifact.ready_to_save()
        with self._writing() as writer:
            result = self._save(writer, draft, replace)
        result.artifact.origin = artifact.origin
        if result.status != "superseded":
            self.mark_opened(result.artifact)
        if result.status not in ("unchanged", "superseded"):
            announce(result.artifact)
        return result

    def mark_opened(self, artifact: A) -> None:
        """Note that the author has seen this version, and so may supersede it."""
        self.project.opened.add(artifact.id)

    def edit(self, saved: str | A, /, **changes: Any) -> A:
        """Change the `name` or `description`. The folder and the code stay as they are."""
        if unknown := changes.keys() - {"name", "description"}:
            raise InvalidArtifact(
                f"Only name and description can be edited, not {', '.join(sorted(unknown))}. "
                f"For a new version, use {self.kind}s.save({self.kind}.clone(...))."
            )
        with self._writing() as writer:
            version = self._version(saved)
            old = self._load(version)
            self._edit(writer, version, old, old.changed(**changes))
            edited = self._reload(version)
        announce(edited)
        return edited

    def archive(self, saved: str | A) -> A:
        """Hide a version from its name. What lists its id can still call it."""
        with self._writing() as writer:
            version = self._version(saved)
            self._finish(writer, self._family(version))
            pair.write_fields(writer, self.model, version.path, {"is_archived": True})
            archived = self._reload(version)
        announce(archived)
        return archived

    def unarchive(self, saved: str | A) -> A:
        """Make a version the current one, archiving any other. A name means its newest."""
        with self._writing() as writer:
            if isinstance(saved, str) and saved not in self and (old := self.versions(saved)):
                saved = old[-1]
            version = self._version(saved)
            self._load(version)
            self._restore(writer, version, self._family(version))
            restored = self._reload(version)
        announce(restored)
        return restored

    def delete(self, saved: str | A) -> None:
        """Remove one version's whole folder, tests too."""
        with self._writing() as writer:
            version = self._version(saved)
            loaded = self._load_each([version])
            self._finish(writer, self._family(version))
            self._before_delete(writer, version)
            writer.remove(version.path.parent)
        for artifact in loaded:
            announce(artifact)

    def save_file(self, saved: str | A, name: str, text: str) -> Path:
        """Write a file, such as a test, beside a saved artifact's pair."""
        reserved = (f"{self.model.stem}.kiln", self.model.code_file, NOTES_FILE)
        if Path(name).name != name or name.lower() in ("", "..", *reserved, *self.model.own_files):
            raise StoreError(f"{name!r} cannot be saved beside a {self.kind}. Try 'test_it.py'.")
        with self._writing() as writer:
            version = self._version(saved)
            path = version.path.with_name(name)
            if path.is_symlink() or not path.exists() or path.read_bytes() != text.encode():
                writer.put(path, text.encode())
        for artifact in self._load_each([version]):
            announce(artifact)
        return path

    @contextmanager
    def _writing(self) -> Iterator[Writer]:
        if not self.project.path.exists():
            raise LoadError(self.project.path, "the project was moved or deleted. Open it again.")
        with writing(self.project.folder) as writer:
            yield writer

    def _save(self, writer: Writer, draft: A, replace: bool) -> SaveResult[A]:
        version = self._loaded_from(draft)
        if version and (not version.archived or pair.edits(draft, draft.as_loaded)):
            return self._resave(writer, version, draft, draft.as_loaded)
        draft, destination = self._destination(draft, replace)
        destination.family = self._versions_of(draft, destination.family)
        if family := destination.family:
            draft.is_archived = False
        current = self._choose(draft.key, family)
        previous = next(iter(self._load_each([current] if current else [])), None)
        behaviour = draft.behaviour()
        if current and previous and previous.behaviour() == behaviour:
            self._finish(writer, family)
            return self._resave(writer, current, _inheriting(draft, previous), previous)
        for version in family:
            for old in self._load_each([version] if version.archived else []):
                if old.behaviour() == behaviour:
                    if not replace:
                        return self._result(old, "superseded", previous)
                    self._restore(writer, version, family)
                    return self._result(self._reload(version), "restored", previous)
        if current and not replace:
            self._refuse_if_unseen(current, draft)
        self._finish(writer, family)
        saved = self._add(writer, _inheriting(draft, previous), destination, current)
        return self._result(saved, "updated" if current else "created", previous)

    def _versions_of(self, draft: A, namesakes: list[Version]) -> list[Version]:
        """Return the draft's own versions, out of those that share its key.

        A key drops symbols, so "Length ≥ 100" and "Length ≤ 100" share one. Neither may replace
        the other.
        """
        if self.kind == "tool" or draft.name == normalize("NFKD", draft.key):
            return namesakes  # The author gave the key itself.
        own = [v for v in namesakes if is_same_name(v.entry.name, draft.name)]
        other = next((v for v in namesakes if not v.archived and v not in own), None)
        if other is None:
            return own
        raise Conflict(
            f"{draft.name!r} and the saved {self.kind} {other.entry.name!r} would both be called "
            f"{draft.key}. Choose a name that differs in its letters or digits. For a new version "
            f"of that one, use its name; project.{self.kind}s.edit({other.id!r}, name=...) "
            "renames it."
        )

    def _loaded_from(self, draft: A) -> Version | None:
        """The version that `draft` is a copy of, if it still does the same.

        Saving such a copy must not undo what has happened to the files since it was loaded.
        """
        base = draft.as_loaded
        if base and draft.behaviour() == base.behaviour() and draft.scope == base.scope:
            return next((v for v in self._find(draft.id) if v.path == draft.path), None)
        return None

    def _resave(self, writer: Writer, version: Version, draft: A, base: A) -> SaveResult[A]:
        saved = self._load(version)
        pair.move_code_out(writer, saved)
        wanted = saved.changed(**pair.edits(draft, base))
        if not pair.edits(wanted, saved):
            return self._result(saved, "unchanged")
        self._edit(writer, version, saved, wanted)
        if wanted.is_archived != saved.is_archived:
            (self.archive if wanted.is_archived else self.unarchive)(saved)
        return self._result(self._reload(version), "edited")

    def _add(self, writer: Writer, draft: A, to: Destination, current: Version | None) -> A:
        folder = to.shelf / folder_name(draft.id, draft.name)
        notes = {"replaces": current.id, "retiring": [current.id]} if current else {}
        files: dict[Path, bytes | Path] = dict(to.parents)
        by_age = sorted(to.family, key=lambda v: str(v.entry.document.get("created_at")))
        if source := current or (by_age[-1] if by_age else None):
            old = source.path.parent
            files |= {folder / file.relative_to(old): file for file in companions(self.model, old)}
        files |= {folder / name: data for name, data in draft.files(notes).items()}
        writer.publish(next(iter(to.parents)).parent if to.parents else folder, files)
        if current:
            self._finish(writer, [self._version(draft)])
        return self._load(self._version(draft))

    def _destination(self, draft: A, replace: bool) -> tuple[A, Destination]:
        shelf = Path(self._only_place.shelf.folder)
        return self._stamped(draft), Destination(shelf, self._keyed(draft.key))

    def _stamped(self, draft: A) -> A:
        """The draft as a new version, under an id that no other has."""
        if draft.path:
            draft = draft.clone(is_archived=draft.is_archived)
        elif draft.scope or self._find(draft.id):  # A new id is cheaper than searching every scope.
            draft = draft.changed(**header())
        return draft.own_copy(created_at=now())

    def _refuse_if_unseen(self, current: Version, draft: A) -> None:
        mine = current.entry.document.get("created_by", current_user()) == current_user()
        if not mine and current.id not in {draft.origin.based_on, *self.project.opened}:
            raise Conflict(
                f"The current version of {draft.key}, {current}, is someone else's and has not "
                f"been opened here. See it with %kiln_edit {draft.key}, or supersede it with "
                "--replace (replace=True)."
            )

    def _restore(self, writer: Writer, version: Version, family: list[Version]) -> None:
        self._finish(writer, family)
        others = [v.id for v in family if not v.archived and v.entry is not version.entry]
        if others:
            writer.patch(version.path.with_name(NOTES_FILE), {"retiring": others})
            self._finish(writer, [self._reload_version(version)])
        else:
            pair.write_fields(writer, self.model, version.path, {"is_archived": False})

    def _finish(self, writer: Writer, family: list[Version]) -> None:
        """Bring the files in line with a change of version, which its `retiring` note has made."""
        for rising in family:
            if (retiring := rising.retiring) is None:
                continue
            for old in self._find(rising.key):
                if old.id in retiring and old.entry is not rising.entry:
                    pair.write_fields(writer, self.model, old.path, {"is_archived": True})
                    self._hand_over(writer, old, rising)
            if rising.entry.document.get("is_archived") or rising.entry.notes.get("is_archived"):
                pair.write_fields(writer, self.model, rising.path, {"is_archived": False})
            writer.patch(rising.path.with_name(NOTES_FILE), {}, without=["retiring"])

    def _edit(self, writer: Writer, version: Version, old: A, new: A) -> None:
        changes = {k: v for k, v in pair.edits(new, old).items() if k != "is_archived"}
        renamed = []
        if new.key != old.key:  # Its name is what ties the versions together.
            if any(other.key == new.key for other in self._beside(version, new.key)):
                raise Conflict(f"There is already a {self.kind} named {new.key}. Choose another.")
            renamed = sorted(self._family(version), key=lambda other: other.archived)
            own = [other for other in renamed if is_same_name(other.entry.name, old.name)]
            if any(not other.archived and other not in own for other in renamed):
                renamed = own  # Another name has the same key, and stays as it is.
            self._before_rename(writer, renamed)
        for other in renamed or [version]:
            fields = changes if other.entry is version.entry else {"name": new.name}
            pair.write_fields(writer, self.model, other.path, fields)
            self._reload_version(other)

    def _reload_version(self, version: Version) -> Version:
        found = self._find_in([version.place], version.id)
        return next(other for other in found if other.entry is version.entry)

    def _reload(self, version: Version) -> A:
        return self._load(self._reload_version(version))

    def _before_rename(self, writer: Writer, family: list[Version]) -> None:
        """Make the first version able to stand alone, in case the rest are never renamed."""

    def _hand_over(self, writer: Writer, old: Version, new: Version) -> None:
        """Pass on whatever else pointed at the old version."""

    def _before_delete(self, writer: Writer, version: Version) -> None:
        """Put right whatever depends on the version's folder."""

    def _result(self, saved: A, status: Status, previous: A | None = None) -> SaveResult[A]:
        assert saved.folder
        where = saved.folder.relative_to(self.project.folder.parent)
        newer = f"Version {previous.id}, by {previous.created_by}, is current. " if previous else ""
        message = {
            "created": f"Saved {saved.key} in {where}.",
            "updated": f"Saved a new version of {saved.key} in {where}, and archived the old one.",
            "unchanged": f"{saved.key} is already saved, unchanged.",
            "edited": f"Updated the details of {saved.key}.",
            "restored": f"Version {saved.id} of {saved.key} is current again.",
            "superseded": f"Nothing saved: this is an archived version of {saved.key}. {newer}"
            "--replace (replace=True) makes this one current again.",
        }[status]
        if previous and status != "superseded":
            previous = previous.own_copy(is_archived=True)
        return SaveResult(saved, status, previous, difference(previous, saved), message)


def _inheriting(draft: A, previous: Artifact | None) -> A:
    """Fill in what a cell does not say from the version before."""
    if previous is None:
        return draft
    return draft.own_copy(
        name=previous.name if draft.name == to_kiln_name(draft.key) else draft.name,
        description=previous.description if draft.description is None else draft.description,
        stored=previous.stored,
    )
