"""Changing one artifact's folder in place. Versions are the business of `collection`."""

import os
from pathlib import Path
from typing import TYPE_CHECKING, Any

from kiln_core.store.disk import Writer, project_folder, writing
from kiln_core.store.errors import Conflict, StoreError
from kiln_core.store.listeners import announce
from kiln_core.store.names import NOTES_FILE, PROJECT_FILE, new_id
from kiln_core.store.reading import Document, read_code, read_json

if TYPE_CHECKING:
    from kiln_core.store.artifact import Artifact
    from kiln_core.store.collection import Collection

EDITABLE = ("name", "description", "is_archived")


def write_fields(writer: Writer, kind: "type[Artifact]", path: Path, fields: Document) -> None:
    """Change editable fields, each in the file that holds it."""
    noted = {name: value for name, value in fields.items() if name in kind.in_notes}
    if recorded := {name: value for name, value in fields.items() if name not in noted}:
        writer.patch(path, recorded)
    if noted:
        unset = [name for name, value in noted.items() if not value]
        writer.patch(path.with_name(NOTES_FILE), noted, without=unset)


def edits(artifact: "Artifact", base: "Artifact") -> Document:
    values = {name: getattr(artifact, name) for name in EDITABLE}
    return {name: value for name, value in values.items() if value != getattr(base, name)}


def move_code_out(writer: Writer, saved: "Artifact") -> None:
    """Give code that is inline in the JSON its own file."""
    assert saved.path and saved.code_path
    document = read_json(saved.path)
    properties = document.get("properties")
    nested = isinstance(properties, dict) and "code" in properties
    if "code" not in document and not nested:
        return
    if saved.code_path.exists() and read_code(saved.code_path, 2**30) != saved.code:
        writer.move(saved.code_path, Path(f"{saved.code_path}.{new_id()}.orig"))
    writer.put(saved.code_path, saved.code.encode())
    rest = {k: v for k, v in document["properties"].items() if k != "code"} if nested else None
    writer.patch(saved.path, {"properties": rest} if nested else {}, without=["code"])


def save(artifact: "Artifact", to: str | os.PathLike[str] | None) -> None:
    kind, checked = type(artifact), artifact.ready_to_save()
    if (given := to or artifact.path) is None:
        raise StoreError(
            f"{artifact.key} has no file yet. Use project.{kind.kind}s.save(...), or give a path."
        )
    path = Path(given).absolute()
    if path.suffix != ".kiln":
        path /= f"{kind.stem}.kiln"
    with writing(project_folder(path)) as writer:
        if path.exists():
            _update(writer, checked, path)
        else:
            _create(writer, checked, path)
    artifact.path = path
    artifact.as_loaded = artifact.own_copy(as_loaded=None)
    announce(artifact)


def _create(writer: Writer, artifact: "Artifact", path: Path) -> None:
    if artifact.as_loaded and artifact.path == path:
        raise Conflict(f"{path} was deleted after it was loaded. Save a clone() to bring it back.")
    files = {path.with_name(name): data for name, data in artifact.files().items()}
    files[path] = files.pop(path.with_name(f"{artifact.stem}.kiln"))
    if not path.parent.exists():
        writer.publish(path.parent, files)
        return
    for file, data in files.items():
        if file.is_symlink() or (file.exists() and file.read_bytes() != data):
            raise Conflict(f"{file} is in the way. Move it, or save to another folder.")
    for file, data in files.items():  # The .kiln file is last, and makes the rest count.
        writer.put(file, data)


def _update(writer: Writer, artifact: "Artifact", path: Path) -> None:
    saved = type(artifact).load_from_file(path)
    base = artifact.as_loaded if artifact.as_loaded and artifact.path == path else saved
    if saved.id != artifact.id:
        raise Conflict(f"{path} holds another {saved.kind}, {saved.key} ({saved.id}).")
    if artifact.behaviour() != base.behaviour():
        raise Conflict(
            f"What a saved {saved.kind} does is frozen. To make a new version of {saved.key} "
            f"with this change, use project.{saved.kind}s.save(...)."
        )
    if (home := _collection_of(saved)) is not None:
        home._resave(writer, home._version(saved), artifact, base)
    else:
        move_code_out(writer, saved)
        write_fields(writer, type(artifact), path, edits(artifact, base))


def _collection_of(artifact: "Artifact") -> "Collection[Any] | None":
    """The collection that lists this very file, if a project holds it."""
    from kiln_core.store.project import Project

    assert artifact.path
    if not (root := project_folder(artifact.path)).joinpath(PROJECT_FILE).exists():
        return None
    home = Project.open(root).collection(artifact.kind)
    found = home._find(artifact.id, thorough=True)
    return home if any(version.path.samefile(artifact.path) for version in found) else None


def delete(artifact: "Artifact") -> None:
    from kiln_core.store.versions import companions

    if artifact.path is None or not artifact.path.exists():
        raise StoreError(f"{artifact.key} is not saved, so there is nothing to delete.")
    if (home := _collection_of(artifact)) is not None:
        home.delete(artifact)
        return
    # Outside a project, the folder may be one that the pair was merely saved into.
    folder = artifact.path.parent
    own = {artifact.path, folder / "conftest.py", *artifact.test_files()}
    if other := next((f for f in companions(type(artifact), folder) if f not in own), None):
        raise Conflict(f"{folder} also holds {other.name}, so it is not deleted. Do that by hand.")
    with writing(folder.parent) as writer:
        writer.remove(folder)
