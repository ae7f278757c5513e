"""The result of a save, the diff of two versions, and the files that a new version inherits."""

import os
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Generic, Literal

from kiln_core.store.artifact import A, Artifact
from kiln_core.store.carried import listed_in
from kiln_core.store.errors import LoadError
from kiln_core.store.names import NOTES_FILE
from kiln_core.store.reading import read_json

Status = Literal["created", "unchanged", "edited", "updated", "superseded", "restored"]

_CACHES = ("__pycache__", ".pytest_cache", ".ipynb_checkpoints", ".hypothesis", ".mypy_cache")


@dataclass(frozen=True)
class SaveResult(Generic[A]):
    """The result of a save. `artifact` is the saved version that matches, and `status` is one of:

    created: the first version. updated: a new version, and `previous` is now archived.
    unchanged: nothing to write. edited: only the name or description changed.
    superseded: an archived version matches, `previous` stays current, and nothing was written.
    restored: an archived version matches and is current again, in place of `previous`.
    """

    artifact: A
    status: Status
    previous: A | None = None
    diff: str = ""
    """A unified diff from `previous` to `artifact`."""
    message: str = ""


def difference(old: Artifact | None, new: Artifact) -> str:
    """Return a unified diff of what two versions do."""
    from difflib import unified_diff

    if old is None:
        return ""
    before, after, lines = old.behaviour(), new.behaviour(), []
    for part in after | before:
        if part not in before or part not in after:
            lines.append(f"+{part} is now carried" if part in after else f"-{part} is not carried")
        elif after[part] != before[part]:
            names = f"{part} ({old.id})", f"{part} ({new.id})"
            texts = before[part].splitlines(), after[part].splitlines()
            lines += list(unified_diff(*texts, *names, lineterm="")) or [
                f"{part}: only the last line end differs"
            ]
    return "\n".join(lines)


def companions(kind: type[Artifact], folder: Path) -> list[Path]:
    """List the author's own files in a version's folder: tests, a conftest, their data.

    Carried files are not among them: each version has its own.
    """
    own = {f"{kind.stem}.kiln", kind.code_file, NOTES_FILE, *kind.own_files}
    found = []
    for parent, folders, files in os.walk(folder):
        skipped = {*_CACHES, *(own if Path(parent) == folder else ())}
        folders[:] = [name for name in folders if name not in skipped]
        paths = [Path(parent, name) for name in (*files, *folders) if name not in skipped]
        found += [path for path in paths if path.is_symlink() or path.is_file()]
    with suppress(LoadError):  # Most folders have no notes.
        carried = {folder / name for name in listed_in(read_json(folder / NOTES_FILE))}
        return [path for path in found if path not in carried]
    return found
