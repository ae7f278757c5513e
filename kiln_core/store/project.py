"""A Kiln project: a folder with a project.kiln."""

import os
from collections.abc import Callable
from pathlib import Path
from typing import Any, Self

from kiln_core.store.artifact import Artifact
from kiln_core.store.collection import Collection
from kiln_core.store.disk import encode, writing
from kiln_core.store.errors import Ambiguous, LoadError, SaveError, StoreError
from kiln_core.store.kiln_tasks import KilnTasks
from kiln_core.store.kinds import CodeTool, World
from kiln_core.store.names import PROJECT_FILE, to_kiln_name
from kiln_core.store.reading import read_record
from kiln_core.store.record import header
from kiln_core.store.scorers import Scorers
from kiln_core.store.servers import Servers
from kiln_core.store.subscribers import Subscribers
from kiln_core.store.worlds import Verifiers, Worlds

_SUBFOLDERS = ("code_tools", "tasks", "worlds", "external_tool_servers")


class Project:
    """An open project. It always shows what is on disk now, and is safe to share among threads."""

    def __init__(self, path: Path, *, trust: bool = False, created: bool = False) -> None:
        document = read_record(path, "project")
        self.path = path
        self.folder = path.parent
        self.id = str(document.get("id", ""))
        self.name = str(document.get("name") or self.folder.name)
        self.trust = trust
        self.created = created
        self.opened: set[str] = set()
        """The ids of versions that the author has seen here."""
        self.tasks = KilnTasks(self.folder)
        self.servers = Servers(self.folder)
        self.tools = Collection(self, CodeTool)
        self.scorers = Scorers(self, self.tasks)
        self.worlds = Worlds(self, World)
        self.verifiers = Verifiers(self, self.worlds)
        self.collections: tuple[Collection[Any], ...]
        self.collections = self.tools, self.scorers, self.worlds, self.verifiers
        self._subscribers = Subscribers(self.folder)

    @classmethod
    def open(cls, path: str | os.PathLike[str], create: bool = False, trust: bool = False) -> Self:
        """Open a folder or its project.kiln. Nothing is written, unless `create` has to make it."""
        given = Path(path).expanduser()
        folder = (given.parent if given.name == PROJECT_FILE else given).resolve()
        file = folder / PROJECT_FILE
        if os.path.isfile(folder):
            raise LoadError(folder, f"a project is a folder or its {PROJECT_FILE}, not this file.")
        if os.path.lexists(file):
            return cls(file, trust=trust)
        if not create:
            raise StoreError(f"There is no Kiln project in {folder}. {_where_else(folder)}")
        for above in (folder, *folder.parents):
            if above.name in _SUBFOLDERS and os.path.exists(above.parent / PROJECT_FILE):
                raise StoreError(f"{folder} is part of a project. Open {above.parent} instead.")
        return cls(file, trust=trust, created=_create(file))

    def collection(self, kind: str) -> Collection[Any]:
        """Return the collection for an artifact's `kind`."""
        return {collection.kind: collection for collection in self.collections}[kind]

    def find(self, name: str) -> Artifact | None:
        """Return the artifact of any kind with this name or id, or None."""
        found: list[Artifact] = [a for c in self.collections if (a := c.get(name)) is not None]
        found = [artifact for artifact in found if artifact.key == name] or found
        if len(found) > 1:
            choices = " or ".join(f"the {a.kind} {a.id}" for a in found)
            raise Ambiguous(f"{name!r} could be {choices}. Use the id, or rename one of them.")
        return found[0] if found else None

    def subscribe(self, callback: Callable[[Artifact], object]) -> Callable[[], None]:
        """Call back with each artifact that this process changes. Return a function to stop."""
        callbacks = self._subscribers.callbacks
        callbacks.append(callback)
        return lambda: callbacks.remove(callback) if callback in callbacks else None

    def __repr__(self) -> str:
        return f"<Project {self.name!r} in {self.folder}>"

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self).open, (self.path, False, self.trust)


def _create(file: Path) -> bool:
    try:
        file.parent.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise SaveError(f"Could not make the folder {file.parent}: {error.strerror}.") from error
    with writing(file.parent) as writer:
        if file.exists():  # Another process was quicker.
            return False
        fields = {"name": to_kiln_name(file.parent.name), "description": None}
        writer.put(file, encode(header() | fields | {"model_type": "project"}))
        return True


def _where_else(folder: Path) -> str:
    above = (parent / PROJECT_FILE for parent in folder.parents)
    for file in (*folder.glob(f"*/{PROJECT_FILE}"), *filter(os.path.exists, above)):
        return f"Did you mean {file.parent}?"
    return "To make one, use %kiln_project or Project.open(..., create=True)."
