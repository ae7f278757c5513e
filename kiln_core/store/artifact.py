"""An artifact: one JSON file and one Python file, whatever its kind."""

import json
import os
import pickle
from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar, Protocol, Self, TypeVar

from pydantic import Field, ValidationInfo, field_validator

from kiln_core.store.carried import NO_FILES, CarriedFiles, check_names
from kiln_core.store.code_checks import check_code
from kiln_core.store.disk import encode
from kiln_core.store.errors import InvalidArtifact, LoadError
from kiln_core.store.index import allowlist_in, load_cached
from kiln_core.store.names import NOTES_FILE, checked_allowlist, identifier
from kiln_core.store.reading import Document, read_code
from kiln_core.store.record import Record, Text, header
from kiln_core.store.requirements import Requirements

HEADER = ("v", "id", "created_at", "created_by")
_WITH_DATABASES = ("world", "verifier")
_ABOUT_FILES = ("files_named", "files_from")


@dataclass(frozen=True)
class Origin:
    """Where an artifact's code came from. This is never stored."""

    from_disk: bool = False
    first_line: int = 1
    """The number that the author's editor shows beside the first line."""
    based_on: str | None = None
    """The id of the saved version that this one was cloned from."""
    folder: Path | None = None
    """The folder from which its carried files were gathered."""


class Artifact(Record):
    """The base of tools, scorers, worlds and verifiers. Each load gives you your own copy."""

    code_file: ClassVar[str]
    entry_point: ClassVar[str]
    entry_is_function: ClassVar[bool] = True
    max_code_bytes: ClassVar[int] = 65_536
    in_record: ClassVar[tuple[str, ...]]
    """The fields that its .kiln file holds after the header, in order."""
    in_notes: ClassVar[tuple[str, ...]] = ("reuse",)
    """The fields that Kiln has no place for, which kiln_nb.json holds."""
    frozen_fields: ClassVar[tuple[str, ...]] = ("timeout_seconds", "tool_allowlist", "reuse")
    """The fields that, with the code, decide what it does. A change to one makes a new version."""
    also_merged: ClassVar[tuple[str, ...]] = ()
    """The other fields that an author sets, which a merge of two edits has to cover."""
    own_files: ClassVar[tuple[str, ...]] = ()
    """The other files and folders beside it that belong to this version alone."""

    origin: Origin = Field(default=Origin(), exclude=True, repr=False)
    stored: Any = Field(default=None, exclude=True, repr=False)
    """The JSON that it was read from, whose unknown fields a save keeps."""
    description: Text | None = None
    is_archived: bool = False
    code: str = Field(repr=False)
    timeout_seconds: int = Field(default=60, ge=1)
    tool_allowlist: list[str] = Field(default_factory=list)
    reuse: bool = False
    uses: tuple[str, ...] = Field(default=(), exclude=True)
    """Names of tools that a draft may call. They must become allowlist ids before a save."""
    if TYPE_CHECKING:
        files: Mapping[str, bytes] = NO_FILES
    else:  # Pydantic would copy a mapping, and so read every file.
        files: Any = Field(default_factory=lambda: NO_FILES, exclude=True, repr=False)
    """The helper modules and data that it carries, by their paths beside its code."""
    files_named: list[str] = Field(default_factory=list, exclude=True, repr=False)
    """The files and folders that the author asked for, as against those that it imports."""
    files_from: str | None = Field(default=None, exclude=True, repr=False)
    """Where the originals of its files lie, relative to the project's folder."""
    needs: Requirements | None = Field(default=None, exclude=True, repr=False)
    as_loaded: Any = Field(default=None, exclude=True, repr=False)
    """An untouched copy, by which a save tells our edits from other people's."""

    @field_validator("code")
    @classmethod
    def _check_code(cls, code: str, info: ValidationInfo) -> str:
        first_line = info.data.get("origin", Origin()).first_line
        entry_point = cls.entry_point if cls.entry_is_function else None
        check_code(code, cls.code_file, entry_point, cls.max_code_bytes, first_line)
        return code

    @field_validator("files")
    @classmethod
    def _check_files(cls, given: Any) -> CarriedFiles:
        if not isinstance(given, Mapping):
            raise ValueError("it must map each relative path to its bytes")
        files = given if isinstance(given, CarriedFiles) else CarriedFiles.of(given)
        if files:
            check_names(files, cls.reserved_names())
        return files

    @classmethod
    def reserved_names(cls) -> tuple[str, ...]:
        """Return the names that carried files cannot have, as its folder or a call's uses them."""
        databases = ("world.db", "initial.db", "final.db") if cls.kind in _WITH_DATABASES else ()
        return cls.code_file, cls.kind, NOTES_FILE, "conftest.py", *cls.own_files, *databases

    @property
    def carried(self) -> CarriedFiles:
        """The carried files, with their digests."""
        return self.files if isinstance(self.files, CarriedFiles) else CarriedFiles.of(self.files)

    @field_validator("tool_allowlist")
    @classmethod
    def _check_allowlist(cls, ids: list[str], info: ValidationInfo) -> list[str]:
        return checked_allowlist(ids, allowlist_in(info.data.get("stored") or {}))

    @property
    def key(self) -> str:
        """The identifier that it is called by, which its versions share."""
        return identifier(self.name, self.kind)

    @property
    def scope(self) -> tuple[str, ...]:
        """The names of what it lies in: a scorer's task and eval, a verifier's world."""
        return ()

    @property
    def own_timeout(self) -> int | None:
        """Its timeout, unless that is the usual one for its kind."""
        usual = type(self).model_fields["timeout_seconds"].default
        return None if self.timeout_seconds == usual else self.timeout_seconds

    @property
    def code_path(self) -> Path | None:
        return self.path and self.path.with_name(self.code_file)

    def test_files(self) -> list[Path]:
        """List the test files that are saved beside the artifact."""
        if self.folder is None:
            return []
        found = {*self.folder.glob("test_*.py"), *self.folder.glob("*_test.py")}
        return sorted(file for file in found if file.name not in self.files)

    def behaviour(self) -> dict[str, str]:
        """Return what it does, as text that can be compared.

        Line ends do not count: git changes them in a checkout, and Python reads them all alike.
        """
        code = self.code.replace("\r\n", "\n").replace("\r", "\n")
        settings = {name: getattr(self, name) for name in self.frozen_fields}
        texts = {
            name: json.dumps(value, indent=2, sort_keys=True, ensure_ascii=False)
            for name, value in settings.items()
        }
        return {self.code_file: code} | self.carried.comparable | texts

    @classmethod
    def merged_fields(cls) -> list[str]:
        """Return the names of the settings, besides the code, that a merge of two edits covers."""
        stored = [name for name in cls.frozen_fields if name in cls.model_fields]
        return list(dict.fromkeys(["name", "description", *stored, *cls.also_merged]))

    def changed(self, /, **changes: Any) -> Self:
        """Return a validated copy with other values, and the same id and path."""
        return type(self)(**vars(self) | changes)

    def clone(self, /, **changes: Any) -> Self:
        """Return an unsaved copy with a new id."""
        origin = replace(self.origin, based_on=self.id) if self.path else self.origin
        fresh = {"path": None, "as_loaded": None, "is_archived": False, "origin": origin}
        if "files" not in changes:
            _ = self.carried.contents  # The clone may outlive the folder that holds them.
        return self.own_copy().changed(**header() | fresh | changes)

    def own_copy(self, /, **unchecked: Any) -> Self:
        """Return a copy that shares no list or dict with this one."""
        copy = self.model_copy(update=unchecked)
        fields = vars(copy)
        for name, value in fields.items():
            if type(value) in (list, dict) and name != "stored":
                # Pickling is several times quicker than deepcopy.
                fields[name] = pickle.loads(pickle.dumps(value)) if value else type(value)()
        return copy

    def __eq__(self, other: object) -> bool:
        return (
            isinstance(other, type(self))
            and (self.path, self.uses) == (other.path, other.uses)
            and self.model_dump() == other.model_dump()
            and self.behaviour() == other.behaviour()
        )

    @classmethod
    def load_from_file(cls, path: str | os.PathLike[str]) -> Self:
        """Load from a .kiln file, or from the folder that holds it."""
        file = Path(path).absolute()
        cached = load_cached(cls, file / f"{cls.stem}.kiln" if file.is_dir() else file)
        return cached.own_copy(as_loaded=cached)

    def save_to_file(self, path: str | os.PathLike[str] | None = None) -> None:
        """Write a new artifact, or a saved one's edited name, description and archived state."""
        _storage.save(self, path)

    def delete(self) -> None:
        """Remove its whole folder, tests too."""
        _storage.delete(self)

    # The rest is how a kind maps to its files.

    @classmethod
    def key_in(cls, document: Document) -> str | None:
        """Read the key from unvalidated JSON, or return None if the file is of another kind."""
        return identifier(str(document.get("name", "")), cls.kind)

    @classmethod
    def inputs(cls, folder: str) -> list[str]:
        """List the files, besides its JSON, that a load reads."""
        return [f"{folder}{os.sep}{cls.code_file}"]

    @classmethod
    def fields_in(cls, path: Path, document: Document) -> Document:
        return {key: document[key] for key in (*HEADER, *cls.in_record, "code") if key in document}

    @classmethod
    def from_files(cls, path: Path, document: Document, notes: Document) -> Self:
        fields = cls.fields_in(path, document)
        fields.update(
            (key, notes[key]) for key in (*cls.in_notes, *_ABOUT_FILES, "needs") if key in notes
        )
        inline = "code" in fields
        code_path = os.path.join(os.path.dirname(path), cls.code_file)
        if not inline:
            fields["code"] = read_code(code_path, cls.max_code_bytes)
        fields.setdefault("created_by", "unknown")
        try:
            if "files" in notes:
                fields["files"] = CarriedFiles.in_folder(path.parent, notes)
            return cls(**fields, path=path, origin=Origin(from_disk=True), stored=document)
        except InvalidArtifact as error:
            in_code = error.field == "code" and not inline
            raise LoadError(code_path if in_code else path, str(error)) from None

    def record(self) -> Document:
        """Return the content of the artifact's .kiln file."""
        values = self.model_dump(mode="json", include={*HEADER, *self.in_record})
        own = {name: values[name] for name in (*HEADER, *self.in_record)}
        unknown = {k: v for k, v in (self.stored or {}).items() if k not in ("code", "model_type")}
        return own | unknown | own | {"model_type": self.stem}

    def folder_contents(self, notes: Document | None = None) -> dict[str, bytes]:
        """Return the files of a new folder for the artifact, with the .kiln file last."""
        noted = {name: value for name in self.in_notes if (value := getattr(self, name))}
        if self.files:
            noted["files"] = list(self.files)
            noted |= {name: value for name in _ABOUT_FILES if (value := getattr(self, name))}
        if self.needs and (needs := self.needs.model_dump(exclude_defaults=True)):
            noted["needs"] = needs
        noted |= notes or {}
        files = dict(self.files) | ({NOTES_FILE: encode(noted)} if noted else {})
        files[self.code_file] = self.code.encode()
        return files | {f"{self.stem}.kiln": encode(self.record())}

    def ready_to_save(self) -> Self:
        """Validate afresh, since `model_copy` and changes inside a list or dict skip that."""
        if self.uses:
            raise InvalidArtifact(
                f"{self.key} names the tools it uses ({', '.join(self.uses)}), and a saved "
                f"{self.kind} needs their ids. Save runner.catalog.pin({self.kind}) instead.",
                "uses",
            )
        return self.changed()


A = TypeVar("A", bound=Artifact)


class Storage(Protocol):
    """The writer of an artifact's files. It is handed in because it may need the whole project."""

    def save(self, artifact: Artifact, to: str | os.PathLike[str] | None) -> None: ...

    def delete(self, artifact: Artifact) -> None: ...


_storage: Storage


def use_storage(storage: Storage) -> None:
    """Set the writer that `save_to_file` and `delete` use."""
    global _storage
    _storage = storage
