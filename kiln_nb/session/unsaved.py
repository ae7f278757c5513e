"""Text that was typed in a form and not saved, kept in the user's state folder."""

from __future__ import annotations

import hashlib
import json
import os
import time
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any

import msgspec

from kiln_core.base.masking import masked
from kiln_core.base.state import state_folder

if TYPE_CHECKING:
    from kiln_core import Project


class UnsavedText(msgspec.Struct):
    """What one page holds that the project does not."""

    id: str
    project: str
    """The folder of the project that was open, or "" if none was."""
    kind: str
    key: str
    in_form: bool
    """Whether it was typed in the artifact's form, and not on its page."""
    bases: dict[str, str] = {}
    """The code of each version that was being edited, by id."""
    copy_of: str = ""
    values: dict[str, Any] = {}
    tests: dict[str, tuple[str, str]] = {}
    """Each edited test file as it was read, and as it was typed."""
    typed_at: float = msgspec.field(default_factory=time.time)
    has_masked_secret: bool = False

    def is_same_text(self, other: UnsavedText) -> bool:
        """Return whether the two differ in nothing but when they were typed."""
        return self == msgspec.structs.replace(other, typed_at=self.typed_at)

    @property
    def label(self) -> str:
        """Say what the text is of, such as "the tool word_count"."""
        return f"the {self.kind} {self.key}" if self.key else f"a {self.kind} with no name"


def folder_of(project: Project | None) -> str:
    """Return what `UnsavedText.project` holds for this project."""
    return str(project.folder) if project else ""


class UnsavedTexts:
    """One file for each page's text, with secrets masked. Every kernel of this user sees them."""

    def __init__(self) -> None:
        #: This kernel's own texts as they were typed, and the ids of those that no file holds.
        self._exact: dict[str, UnsavedText] = {}
        self._unwritten: set[str] = set()

    def keep(self, text: UnsavedText) -> None:
        """Write the text. If that raises OSError, it still lasts until the kernel stops."""
        self._exact[text.id] = text
        self._unwritten.add(text.id)
        exact = json.loads(json.dumps(msgspec.to_builtins(text)))
        safe = exact | {part: masked(exact[part]) for part in ("bases", "values", "tests")}
        safe["has_masked_secret"] = any(safe[part] != exact[part] for part in ("values", "tests"))
        file = _file(text.project, text.id)
        staged = file.with_suffix(".tmp")
        staged.write_text(json.dumps(safe), "ascii")
        os.replace(staged, file)
        self._unwritten.discard(text.id)

    def drop(self, project: str, id: str) -> None:
        """Forget a text, which has been saved, discarded or taken up by another page."""
        self._exact.pop(id, None)
        self._unwritten.discard(id)
        for folder in {project, ""}:  # It may have been typed before the project was opened.
            with suppress(OSError):
                _file(folder, id).unlink()

    def of(self, project: Project | None) -> list[UnsavedText]:
        """Return the texts of a project and those typed with none open, the latest first."""
        folders = {"", folder_of(project)}
        found = [self._exact[id] for id in self._unwritten if self._exact[id].project in folders]
        for file in self.files(project):
            with suppress(OSError, ValueError, msgspec.ValidationError):
                text = msgspec.convert(json.loads(file.read_bytes()), UnsavedText)
                own = self._exact.get(text.id)
                if text.id not in self._unwritten:
                    found.append(own if own and own.typed_at == text.typed_at else text)
        return sorted(found, key=lambda text: -text.typed_at)

    def files(self, project: Project | None) -> list[Path]:
        """Return the files that `of` reads."""
        starts = tuple(map(_digest, {"", folder_of(project)}))
        try:
            files = sorted(state_folder("unsaved").iterdir())
        except OSError:
            return []
        return [file for file in files if file.name.startswith(starts) and file.suffix == ".json"]


def _file(project: str, id: str) -> Path:
    return state_folder("unsaved") / f"{_digest(project)}-{_digest(id)}.json"


def _digest(text: str) -> str:
    return hashlib.sha256(os.fsencode(text)).hexdigest()[:16]
