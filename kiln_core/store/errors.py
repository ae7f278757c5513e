"""The errors that the store raises, and the problems that it reports."""

from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

from kiln_core.base.errors import KilnError
from kiln_core.base.words import and_more


class StoreError(KilnError):
    """Any failure of the store."""


class InvalidArtifact(StoreError, ValueError):
    """A value breaks a rule. `field` names the first such value; `line` is for code."""

    def __init__(self, message: str, field: str | None = None, line: int | None = None) -> None:
        super().__init__(message)
        self.field = field
        self.line = line


class LoadError(StoreError, ValueError):
    """The file at `path` cannot be used, because of `cause`."""

    def __init__(self, path: str | Path, cause: str) -> None:
        super().__init__(path, cause)
        self.path = Path(path)
        self.cause = cause

    def __str__(self) -> str:
        return f"{self.path}: {self.cause}"


@dataclass(frozen=True)
class Problem:
    """A file that cannot be used, or (`duplicate`) one that shares its name or id."""

    path: Path
    cause: str
    name: str = ""
    duplicate: bool = False

    def __str__(self) -> str:
        return f"{self.path}: {self.cause}"


class SaveError(StoreError):
    """The file system refused a write."""


class Conflict(StoreError):
    """A save would undo or contradict what the project already holds."""


class Ambiguous(StoreError):
    """A name fits several things."""


class NotFound(StoreError, KeyError):
    """A name fits nothing."""

    def __str__(self) -> str:
        return str(self.args[0])

    @classmethod
    def among(cls, kind: str, name: str, known: Iterable[str]) -> "NotFound":
        from difflib import get_close_matches

        names = sorted(set(known))
        if near := get_close_matches(name, names):
            hint = f"Did you mean {' or '.join(near)}?"
        elif names:
            hint = f"There are: {and_more(names, 10)}."
        else:
            hint = f"It has no {kind}s yet."
        return cls(f"The project has no {kind} named {name!r}. {hint}")
