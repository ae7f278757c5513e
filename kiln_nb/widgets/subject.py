"""What a page is about: a name, which it follows from one version to the next."""

from __future__ import annotations

from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cache, cached_property, partial
from typing import TYPE_CHECKING, Any, Literal

from kiln_core.base.errors import KilnError
from kiln_core.store import Ambiguous, Artifact, Collection, LoadError

if TYPE_CHECKING:
    from kiln_nb.session import Session

State = Literal["draft", "current", "old", "archived", "diverged", "broken", "gone"]


def numbered_from_one(artifact: Any) -> Any:
    """Number its lines as its editor and its saved file do. A cell counts its %% line too."""
    return artifact.own_copy(origin=replace(artifact.origin, first_line=1))


def full_name(artifact: Artifact) -> str:
    """Return the name that finds an artifact even where other evals or worlds use its key."""
    return "/".join((*artifact.scope, artifact.key))


def behaviour_of(artifact: Artifact) -> object:
    """Return what an artifact does, as far as its files can still be read."""
    try:
        return artifact.behaviour()
    except LoadError:  # A world's seed has gone with its folder.
        return artifact.code


def identity(artifact: Artifact) -> object:
    """Return a value that differs if another version is meant, or this one has been edited."""
    details = artifact.id, artifact.name, artifact.description, artifact.scope
    return details, behaviour_of(artifact)


@dataclass
class NameState:
    """What a name means now. If it is "broken" or "gone", `artifact` is the last that was seen.

    An "old" version was asked for by its id. An "archived" name has no current version, and a
    "diverged" one has several.
    """

    state: State
    artifact: Any
    rivals: list[Artifact] = field(default_factory=list)
    problem: str = ""

    @cached_property
    def current(self) -> list[Artifact]:
        """The versions, or the draft, that an edit would now start from."""
        return [self.artifact] if self.state in ("draft", "current") else self.rivals

    @cached_property
    def behaviour(self) -> object:
        """A value that differs whenever running the name would do something else."""
        return self.state in ("diverged", "broken", "gone"), behaviour_of(self.artifact)

    @cached_property
    def identity(self) -> object:
        """A value that differs whenever the name has come to mean something else."""
        return self.state, self.problem, [identity(a) for a in self.rivals or [self.artifact]]


class Subject:
    """An artifact's name, followed through saves, renames and moves, whoever makes them.

    If `pinned`, it stays with this very version for as long as that is archived.
    """

    def __init__(self, session: Session, artifact: Artifact, pinned: bool = False) -> None:
        self._session, self._pinned = session, pinned
        self._is_defined = (artifact.kind, artifact.key) in session.defined
        self._load_versions: Callable[[], list[Artifact]] = list
        #: The number of each version in its history, by id.
        self.numbers: dict[str, int] = {}
        self.now = self._find(artifact)

    @property
    def versions(self) -> list[Artifact]:
        """Its history, oldest first. That may be long, so it is loaded only when asked for."""
        with suppress(KilnError):  # It has just been deleted, and the next look will say so.
            return self._load_versions()
        return []

    def follow(self) -> NameState | None:
        """Look again. If the name has come to mean something else, return what it meant before."""
        before, self.now = self.now, self._find(self.now.artifact)
        self._pinned = self._pinned and self.now.state in ("old", "broken")
        return before if before.identity != self.now.identity else None

    def _find(self, last: Artifact) -> NameState:
        session = self._session
        if last.path is None:
            if draft := session.draft(last.kind, last.key):
                self._is_defined = True
                return NameState("draft", numbered_from_one(draft))
            if not self._is_defined:  # Python handed it to the form, and no cell has its name.
                return NameState("draft", numbered_from_one(last))
        try:
            found = session.project and self._saved(session.project.collection(last.kind), last)
        except (LoadError, Ambiguous) as error:
            found = NameState("broken", last, problem=str(error))
        return found or NameState("gone", last)

    def _saved(self, collection: Collection[Any], last: Artifact) -> NameState | None:
        known = collection.by_id(last.id) if last.path else None
        load_versions = cache(partial(collection.versions, known or full_name(last)))
        if known is None and not any(version.key == last.key for version in load_versions()):
            return None
        self._load_versions = load_versions
        self.numbers = collection.numbers(known or load_versions()[-1])
        if known and known.is_archived and self._pinned:
            return NameState("old", known)
        with suppress(Ambiguous):
            if known and (current := collection.current(known)):
                return NameState("current", current)
        versions = load_versions()
        newest = next((v for v in reversed(versions) if not v.is_archived), versions[-1])
        if rivals := collection.diverged(full_name(newest)):
            return NameState("diverged", rivals[0], rivals)
        current = collection.current(newest)  # It raises if that version does not load.
        return NameState("current", current) if current else NameState("archived", newest)
