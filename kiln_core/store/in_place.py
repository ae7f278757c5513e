"""Change one artifact's folder in place. New versions are made in `collection`."""

from pathlib import Path

from kiln_core.store.artifact import Artifact
from kiln_core.store.disk import Writer
from kiln_core.store.names import NOTES_FILE, new_id
from kiln_core.store.reading import Document, read_code, read_json
from kiln_core.store.requirements import Requirements

EDITABLE = ("name", "description", "is_archived")


def write_fields(writer: Writer, kind: type[Artifact], path: Path, fields: Document) -> None:
    """Change editable fields, each in the file that holds it."""
    noted = {name: value for name, value in fields.items() if name in kind.in_notes}
    if recorded := {name: value for name, value in fields.items() if name not in noted}:
        writer.patch(path, recorded)
    if noted:
        unset = [name for name, value in noted.items() if not value]
        writer.patch(path.with_name(NOTES_FILE), noted, without=unset)


def add_grants(writer: Writer, saved: Artifact, draft: Artifact) -> bool:
    """Record any grant that the same code has now been saved with. Return whether there was one."""
    assert saved.path
    before = saved.needs or Requirements()
    needs = before.with_grants_of(draft.needs or before).model_dump(exclude_defaults=True)
    if needs == before.model_dump(exclude_defaults=True):
        return False
    writer.patch(saved.path.with_name(NOTES_FILE), {"needs": needs})
    return True


def edits(artifact: Artifact, base: Artifact) -> Document:
    values = {name: getattr(artifact, name) for name in EDITABLE}
    return {name: value for name, value in values.items() if value != getattr(base, name)}


def move_code_out(writer: Writer, saved: Artifact) -> None:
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
