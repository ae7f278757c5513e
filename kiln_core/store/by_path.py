"""Save and delete an artifact by its own path, inside a project or outside any."""

import os
from pathlib import Path
from typing import Any

from kiln_core.store.artifact import Artifact
from kiln_core.store.collection import Collection
from kiln_core.store.disk import Writer, project_folder, writing
from kiln_core.store.errors import Conflict, StoreError
from kiln_core.store.in_place import edits, move_code_out, write_fields
from kiln_core.store.names import PROJECT_FILE
from kiln_core.store.project import Project
from kiln_core.store.subscribers import announce
from kiln_core.store.versions import companions


def save(artifact: Artifact, to: str | os.PathLike[str] | None) -> None:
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


def _create(writer: Writer, artifact: Artifact, path: Path) -> None:
    if artifact.as_loaded and artifact.path == path:
        raise Conflict(f"{path} was deleted after it was loaded. Save a clone() to bring it back.")
    files = {path.parent / name: data for name, data in artifact.folder_contents().items()}
    files[path] = files.pop(path.with_name(f"{artifact.stem}.kiln"))
    if not path.parent.exists():
        writer.publish(path.parent, files)
        return
    for file, data in files.items():
        if file.is_symlink() or (file.exists() and file.read_bytes() != data):
            raise Conflict(f"{file} is in the way. Move it, or save to another folder.")
    for file, data in files.items():  # The .kiln file is last, and makes the rest count.
        file.parent.mkdir(parents=True, exist_ok=True)
        writer.put(file, data)


def _update(writer: Writer, artifact: Artifact, path: Path) -> None:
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


def _collection_of(artifact: Artifact) -> Collection[Any] | None:
    """Find the collection that lists this very file, if a project holds it."""
    assert artifact.path
    if not (root := project_folder(artifact.path)).joinpath(PROJECT_FILE).exists():
        return None
    home = Project.open(root).collection(artifact.kind)
    found = home._find(artifact.id, thorough=True)
    return home if any(version.path.samefile(artifact.path) for version in found) else None


def delete(artifact: Artifact) -> None:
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
