"""Save artifacts of one kind as versions."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any
from unicodedata import normalize

from kiln_core.store import history, in_place
from kiln_core.store.artifact import A, Artifact
from kiln_core.store.carried import listed_in
from kiln_core.store.disk import Writer, writing
from kiln_core.store.errors import Conflict, InvalidArtifact, LoadError, NotFound, StoreError
from kiln_core.store.lookup import ArtifactLookup, Version
from kiln_core.store.merging import merged_companions
from kiln_core.store.names import NOTES_FILE, folder_name, is_same_name, to_kiln_name
from kiln_core.store.record import current_user, header, now
from kiln_core.store.subscribers import announce
from kiln_core.store.versions import SaveResult, Status, difference

Files = Mapping[str, bytes]


@dataclass
class Destination:
    """Where a new version goes."""

    folder: Path
    family: list[Version]
    parents: dict[Path, bytes] = field(default_factory=dict)
    """The files of a task or an eval that is yet to be made, outermost first."""


class Collection(ArtifactLookup[A]):
    """A project's tools, scorers, worlds or verifiers.

    Methods that take a saved artifact also take its name or id.
    """

    def save(self, artifact: A, replace: bool = False) -> A:
        """Save, and return the saved version. `save_version` also says what happened."""
        return self.save_version(artifact, replace).artifact

    def save_version(
        self,
        artifact: A,
        replace: bool = False,
        *,
        over: Sequence[A] | None = None,
        files: Mapping[str, str] | None = None,
    ) -> SaveResult[A]:
        """Write a new version, unless a saved one already does the same.

        `replace` brings back an archived match, and supersedes a version that someone else made.
        `over` are the saved versions that were edited: it takes over from them even under another
        name or in another place, and is refused if any other version has become current.
        `files`, such as tests, are written beside it. Either everything is saved, or nothing.
        """
        if not isinstance(artifact, self.model):
            given = type(artifact).__name__
            raise InvalidArtifact(f"{self.kind}s.save takes a {self.model.__name__}, not {given}.")
        draft = artifact.ready_to_save()
        beside = self._encoded(files or {})
        with self._writing() as writer:
            if over is None:
                result = self._save(writer, draft, replace, beside)
            else:
                with self._renamed(writer, over, draft):
                    result = self._save_over(writer, draft, replace, beside, over)
            if result.status != "superseded":
                _put_changed(writer, result.artifact, beside)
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
            in_place.write_fields(writer, self.model, version.path, {"is_archived": True})
            archived = self._reload(version)
        announce(archived)
        return archived

    def unarchive(self, saved: str | A) -> A:
        """Make a version the current one, archiving any other. A name means its newest version."""
        with self._writing() as writer:
            if isinstance(saved, str) and saved not in self and (old := self.versions(saved)):
                saved = old[-1]
            version = self._version(saved)
            self._load(version)
            self._restore(writer, version, self._history(version))
            restored = self._reload(version)
        announce(restored)
        return restored

    def delete(self, saved: str | A) -> None:
        """Remove one version's whole folder, tests too."""
        with self._writing() as writer:
            version = self._version(saved)
            loaded = self._load_each([version])
            self._finish(writer, self._family(version))
            self._keep_history(writer, version)
            self._before_delete(writer, version)
            writer.remove(version.path.parent)
        for artifact in loaded:
            announce(artifact)

    def save_file(self, saved: str | A, name: str, text: str) -> Path:
        """Write a file, such as a test, in a saved artifact's folder."""
        return self.save_files(saved, {name: text}) / name

    def save_files(self, saved: str | A, files: Mapping[str, str]) -> Path:
        """Write all of these files in a saved artifact's folder, or none. Return the folder."""
        beside = self._encoded(files)
        with self._writing() as writer:
            version = self._version(saved)
            _put_changed(writer, version, beside)
        for artifact in self._load_each([version]):
            announce(artifact)
        return version.path.parent

    def _encoded(self, files: Mapping[str, str]) -> Files:
        """Return files to save beside an artifact as bytes, and refuse a name that is taken."""
        model = self.model
        reserved = (f"{model.stem}.kiln", model.code_file, NOTES_FILE, *model.own_files)
        for name in files:
            if Path(name).name != name or name.lower() in ("", "..", *reserved):
                raise StoreError(
                    f"{name!r} cannot be saved beside a {self.kind}. Try 'test_it.py'."
                )
        return {name: text.encode() for name, text in files.items()}

    @contextmanager
    def _writing(self) -> Iterator[Writer]:
        if not self.project.path.exists():
            raise LoadError(self.project.path, "the project was moved or deleted. Open it again.")
        with writing(self.project.folder) as writer:
            yield writer

    def _save(self, writer: Writer, draft: A, replace: bool, files: Files) -> SaveResult[A]:
        version = self._loaded_from(draft)
        if version and (not version.archived or in_place.edits(draft, draft.as_loaded)):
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
        for version in self._possibly_alike(draft, [each for each in family if each.archived]):
            for old in self._load_each([version]):
                if old.behaviour() == behaviour:
                    if not replace:
                        return self._result(old, "superseded", previous)
                    self._restore(writer, version, self._history(version))
                    return self._result(self._reload(version), "restored", previous)
        if current and not replace:
            self._refuse_if_unseen(current, draft)
        self._finish(writer, family)
        saved = self._add(
            writer, _inheriting(draft, previous), destination, [current] if current else [], files
        )
        return self._result(saved, "updated" if current else "created", previous)

    def _save_over(
        self, writer: Writer, draft: A, replace: bool, files: Files, over: Sequence[A]
    ) -> SaveResult[A]:
        edited = self._still_saved(over)
        draft, destination = self._destination(draft, replace)
        destination.family = self._versions_of(draft, destination.family)
        known = {v.id: v for old in edited for v in (old, *self._history(old))}
        known |= {version.id: version for version in destination.family}
        current = [version for version in known.values() if not version.archived]
        seen = {artifact.id: artifact.behaviour() for artifact in over}
        for version in current:
            if seen.get(version.id) != self._load(version).behaviour():
                raise Conflict(
                    f"Nothing was saved: the current version of {version.key}, {version}, is not "
                    "the one that was edited. Open it, and make the change there."
                )
        self._finish(writer, list(known.values()))
        previous = self._load(current[0]) if current else None
        draft = _inheriting(draft, previous).own_copy(name=draft.name, is_archived=False)
        is_in_place = len(current) == 1 and current[0].id in {v.id for v in destination.family}
        is_in_place = is_in_place and not destination.parents
        if previous and is_in_place and previous.behaviour() == draft.behaviour():
            return self._resave(writer, current[0], draft, previous)
        saved = self._add(writer, draft, destination, current or edited, files)
        return self._result(saved, "updated" if current else "created", previous)

    def _still_saved(self, artifacts: Sequence[A]) -> list[Version]:
        versions = []
        for artifact in artifacts:
            with suppress(NotFound):
                versions.append(self._version(artifact))
        return versions

    @contextmanager
    def _renamed(self, writer: Writer, over: Sequence[A], draft: A) -> Iterator[None]:
        """Give the edited versions the draft's name, and take it back if the save then fails.

        A tool's old versions keep theirs, since their callers' code spells it.
        """
        edited = self._still_saved(over) if self.kind != "tool" else []
        if not edited or edited[0].key == draft.key:
            yield
            return
        old = self._load(edited[0])
        self._edit(writer, edited[0], old, new := old.changed(name=draft.name))
        try:
            yield
        except BaseException:
            self._edit(writer, self._version(old), new, old)
            raise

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
        """Return the saved version that `draft` is a copy of, if it still behaves the same.

        Saving such a copy must not undo what has happened to the files since it was loaded.
        """
        base = draft.as_loaded
        if base and draft.behaviour() == base.behaviour() and draft.scope == base.scope:
            return next((v for v in self._find(draft.id) if v.path == draft.path), None)
        return None

    def _resave(self, writer: Writer, version: Version, draft: A, base: A) -> SaveResult[A]:
        saved = self._load(version)
        in_place.move_code_out(writer, saved)
        wanted = saved.changed(**in_place.edits(draft, base))
        needs_more = in_place.add_grants(writer, saved, draft)
        if not in_place.edits(wanted, saved) and not needs_more:
            return self._result(saved, "unchanged")
        self._edit(writer, version, saved, wanted)
        if wanted.is_archived != saved.is_archived:
            (self.archive if wanted.is_archived else self.unarchive)(saved)
        return self._result(self._reload(version), "edited")

    def _add(
        self, writer: Writer, draft: A, to: Destination, parents: list[Version], files: Files
    ) -> A:
        """Write a new version with its parents' tests and these `files`, and archive them."""
        folder = to.folder / folder_name(draft.id, draft.name)
        if parents:
            earlier = self._history(parents[0])
        else:  # Versions that were renamed have left their name free.
            earlier = self._histories(to.family).get(to.family[0].family, []) if to.family else []
        notes: dict[str, Any] = {}
        beside: dict[Path, bytes | Path] = {}
        if sources := parents or earlier[-1:]:
            notes = {"replaces": sources[0].id, "merges": [other.id for other in sources[1:]]}
            notes["version"] = max(history.numbers(earlier).values()) + 1
            notes["retiring"] = [version.id for version in parents if not version.archived]
            base = history.common_ancestor(earlier, sources)
            folders = {version.id: version.path.parent for version in sources}
            beside = merged_companions(self.model, base.path.parent if base else None, folders)
        own = draft.folder_contents({name: note for name, note in notes.items() if note})
        beside |= {Path(name): data for name, data in {**files, **own}.items()}
        everything = {**to.parents, **{folder / name: data for name, data in beside.items()}}
        writer.publish(next(iter(to.parents)).parent if to.parents else folder, everything)
        self._finish(writer, [self._version(draft)])
        return self._load(self._version(draft))

    def _keep_history(self, writer: Writer, leaving: Version) -> None:
        """Before a version is deleted, store in the others the numbers and links that need it."""
        versions = self._history(leaving)
        others = [version for version in versions if version.entry is not leaving.entry]
        before, after = history.numbers(versions), history.numbers(others)
        for version in others:
            notes: dict[str, Any] = {}
            if before[version.id] != after[version.id]:
                notes["version"] = before[version.id]
            if version.entry.notes.get("replaces") == leaving.id and leaving.parents:
                notes["replaces"] = leaving.parents[0]
            if notes:
                writer.patch(version.path.with_name(NOTES_FILE), notes)

    def _destination(self, draft: A, replace: bool) -> tuple[A, Destination]:
        folder = Path(self._only_place.index.folder)
        return self._stamped(draft), Destination(folder, self._keyed(draft.key))

    def _stamped(self, draft: A) -> A:
        """Return the draft as a new version, under an id that no other has."""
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
            in_place.write_fields(writer, self.model, version.path, {"is_archived": False})

    def _finish(self, writer: Writer, family: list[Version]) -> None:
        """Finish the change of version that a `retiring` note records, archiving those it names."""
        for rising in family:
            if (retiring := rising.retiring) is None:
                continue
            for old in self._history(rising):
                if old.id in retiring and old.entry is not rising.entry:
                    in_place.write_fields(writer, self.model, old.path, {"is_archived": True})
                    self._hand_over(writer, old, rising)
            if rising.entry.document.get("is_archived") or rising.entry.notes.get("is_archived"):
                in_place.write_fields(writer, self.model, rising.path, {"is_archived": False})
            writer.patch(rising.path.with_name(NOTES_FILE), {}, without=["retiring"])

    def _edit(self, writer: Writer, version: Version, old: A, new: A) -> None:
        changes = {k: v for k, v in in_place.edits(new, old).items() if k != "is_archived"}
        renamed = []
        if new.key != old.key:  # Its name is what ties the versions together.
            if any(other.key == new.key for other in self._beside(version, new.key)):
                raise Conflict(f"There is already a {self.kind} named {new.key}. Choose another.")
            renamed = sorted(self._family(version), key=lambda other: other.archived)
            own = [other for other in renamed if is_same_name(other.entry.name, old.name)]
            if any(not other.archived and other not in own for other in renamed):
                self._unlink(writer, own, [other for other in renamed if other not in own])
                renamed = own  # Another name has the same key, and stays as it is.
            self._before_rename(writer, renamed)
        for other in renamed or [version]:
            fields = changes if other.entry is version.entry else {"name": new.name}
            in_place.write_fields(writer, self.model, other.path, fields)
            self._reload_version(other)

    def _unlink(self, writer: Writer, some: list[Version], others: list[Version]) -> None:
        """Remove any note that a version in one list replaces one in the other."""
        for later, earlier in (some, others), (others, some):
            for version in later:
                if version.entry.notes.get("replaces") in {each.id for each in earlier}:
                    writer.patch(version.path.with_name(NOTES_FILE), {}, without=["replaces"])

    def _reload_version(self, version: Version) -> Version:
        found = self._find_in([version.place], version.id)
        return next(other for other in found if other.entry is version.entry)

    def _reload(self, version: Version) -> A:
        return self._load(self._reload_version(version))

    def _possibly_alike(self, draft: A, versions: list[Version]) -> list[Version]:
        """Leave out any versions whose JSON alone shows that they differ from the draft."""
        return versions

    def _before_rename(self, writer: Writer, family: list[Version]) -> None:
        """Move into `family[0]` whatever it needs from the other versions.

        A crash during the rename may leave those under the old name.
        """

    def _hand_over(self, writer: Writer, old: Version, new: Version) -> None:
        """Update any other record that names the old version, so that it names the new one."""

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


def _put_changed(writer: Writer, saved: Artifact | Version, files: Files) -> None:
    assert saved.path
    carried = saved.files if isinstance(saved, Artifact) else listed_in(saved.entry.notes)
    for name in files.keys() & set(carried):
        raise StoreError(f"{name} is a carried file, and so is frozen. Choose another name.")
    wanted = {saved.path.with_name(name): data for name, data in files.items()}
    writer.put_all(
        {
            path: data
            for path, data in wanted.items()
            if path.is_symlink() or not path.exists() or path.read_bytes() != data
        }
    )


def _inheriting(draft: A, previous: Artifact | None) -> A:
    """Fill in what a cell does not say from the version before."""
    if previous is None:
        return draft
    return draft.own_copy(
        name=previous.name if draft.name == to_kiln_name(draft.key) else draft.name,
        description=previous.description if draft.description is None else draft.description,
        stored=previous.stored,
    )
