"""One kernel's state: the open project, the runner, and what its cells have defined."""

from __future__ import annotations

import atexit
import builtins
import keyword
from collections.abc import Callable, Iterable, Sequence
from contextlib import ExitStack
from types import ModuleType
from typing import TYPE_CHECKING, Any, ClassVar, cast

from kiln_core import Grants, Limits, Project, Runner, authoring
from kiln_core.base.errors import KilnError
from kiln_core.store import Artifact, NotFound
from kiln_nb import display
from kiln_nb.session.bound import Bound, BoundScorer, BoundTool
from kiln_nb.session.bound_worlds import BoundVerifier, BoundWorld
from kiln_nb.session.grants import Key, OwnGrants
from kiln_nb.session.secrecy import OutputMask
from kiln_nb.session.unsaved import UnsavedTexts

if TYPE_CHECKING:
    from IPython.core.interactiveshell import InteractiveShell

    from kiln_core.report import Report
    from kiln_core.store.lookup import Version

BOUND: dict[str, type[Bound]] = {
    "tool": BoundTool,
    "scorer": BoundScorer,
    "world": BoundWorld,
    "verifier": BoundVerifier,
}


class Session:
    """The open project, its runner, and what this kernel has defined, granted and typed."""

    _by_shell: ClassVar[dict[InteractiveShell, Session]] = {}

    def __init__(self, shell: InteractiveShell) -> None:
        self.shell = shell
        self.project: Project | None = None
        #: Read it each time: opening another project replaces it.
        self.runner = Runner()
        #: What cells and forms have defined, oldest first. It wins over the project's version.
        self.defined: dict[Key, Bound] = {}
        self.own_grants = OwnGrants(self.runner)
        self.output_mask = OutputMask(shell)
        self.unsaved = UnsavedTexts()
        #: The latest report that forms have bound to each name.
        self._reports: dict[str, Report] = {}
        #: What must stop before the runner does, such as a server.
        self.cleanup = ExitStack()
        self._unsubscribe: Callable[[], None] = lambda: None
        atexit.register(self._stop_runner)

    @classmethod
    def of(cls, shell: InteractiveShell) -> Session:
        if shell not in cls._by_shell:
            cls._by_shell[shell] = cls(shell)
        return cls._by_shell[shell]

    @classmethod
    def end(cls, shell: InteractiveShell) -> None:
        if session := cls._by_shell.pop(shell, None):
            atexit.unregister(session._stop_runner)
            session._unsubscribe()
            session._stop_runner()
            session.output_mask.remove()

    def _stop_runner(self) -> None:
        with self.runner:
            self.cleanup.close()

    @property
    def cell_number(self) -> int:
        return self.shell.execution_count

    # The project

    def require_project(self) -> Project:
        if self.project is None:
            raise KilnError("No project is open. Run `%kiln_project FOLDER` first.")
        return self.project

    def open(self, project: Project, grants: Grants, limits: Limits) -> None:
        """Make this the open project. Drafts carry over; nothing else of another project does."""
        if self.project is None or self.project.path != project.path:
            self._stop_runner()
            self._drop_saved_names()
            self._unsubscribe()
            self._unsubscribe = project.subscribe(self._follow)
            self.project, self.runner = project, Runner(project)
            drafts = [bound.artifact for bound in self.defined.values()]
            self.own_grants = self.own_grants.moved_to(self.runner, drafts)
            for draft in drafts:
                self.runner.catalog.offer(draft)
        elif self.project.trust and not project.trust:
            self._stop_runner()  # With it go the servers that only trust allowed.
        self.project.trust, self.project.created = project.trust, project.created
        self.runner.grants, self.runner.limits = grants, limits

    def _drop_saved_names(self) -> None:
        names = self.shell.user_ns
        for name, value in list(names.items()):
            if isinstance(value, Bound) and value.is_saved and name == value.key:
                del names[name]
        self.defined = {key: bound for key, bound in self.defined.items() if not bound.is_saved}

    def _follow(self, changed: Artifact) -> None:
        """Point a name at the newer version that this process has just saved."""
        key = changed.kind, changed.key
        bound = self.defined.get(key)
        if bound is None or not bound.is_saved or changed.is_archived:
            return
        if changed.id != bound.artifact.id and changed.scope == bound.artifact.scope:
            self.defined.pop(key).follow_project()

    def bind_saved(self) -> tuple[dict[str, list[Version]], list[str]]:
        """Bind the project's names. Return each kind's listing, and the names that were not free.

        No code is read until a name is used.
        """
        listings = {each.kind: each.listing() for each in self.require_project().collections}
        taken = []
        for kind, listing in listings.items():
            for key in dict.fromkeys(version.key for version in listing if not version.archived):
                if key.isidentifier() and not self._bind_if_free(kind, key):
                    taken.append(key)
        return listings, taken

    def _bind_if_free(self, kind: str, key: str) -> bool:
        names = self.shell.user_ns
        if isinstance(present := names.get(key), Bound) and present.key == key:
            if present.session is self:  # Otherwise it is left from before a %reload_ext.
                return present.kind == kind
        elif key in names or hasattr(builtins, key) or keyword.iskeyword(key):
            return False
        names[key] = BOUND[kind](self, kind, key)
        return True

    # Names

    def find(self, name: str, kind: str | None = None) -> Artifact:
        """Return what a cell has defined by this name, or else what is saved by that name or id."""
        for (its_kind, key), bound in reversed(self.defined.items()):
            if key == name and kind in (None, its_kind):
                return cast(Artifact, bound.artifact)
        if saved := self.find_saved(name, kind):
            return saved
        if self.project is None:
            raise NotFound(f"No cell has defined {name!r}, and no project is open (%kiln_project).")
        known = [key for its_kind, key in self.defined if kind in (None, its_kind)]
        for collection in self.project.collections:
            known += collection.keys() if kind in (None, collection.kind) else []
        raise NotFound.among(kind or "artifact", name, known)

    def find_saved(self, name: str, kind: str | None = None) -> Artifact | None:
        if self.project is None:
            return None
        return self.project.collection(kind).get(name) if kind else self.project.find(name)

    def drafts(self) -> list[Any]:
        """Return the artifacts that cells and forms have defined and not saved."""
        return [bound.artifact for bound in list(self.defined.values()) if not bound.is_saved]

    def draft(self, kind: str, key: str) -> Artifact | None:
        """Return the unsaved artifact that has this name in the notebook, if one does."""
        bound = self.defined.get((kind, key))
        return bound.artifact if bound and not bound.is_saved else None

    def drafts_using(self, kind: str, key: str) -> list[str]:
        """Return the names of the drafts that call this tool by name, or verify this world."""
        return [
            draft.key
            for draft in self.drafts()
            if (kind == "tool" and key in draft.uses)
            or (kind, draft.kind, draft.scope) == ("world", "verifier", (key,))
        ]

    def diverged(self, error: KilnError) -> list[Artifact]:
        """Return the current versions to merge, if this error is about a name that has several."""
        if self.project and error.remedy and error.remedy.action == "merge":
            for collection in self.project.collections:
                if versions := collection.diverged(error.remedy.target):
                    return versions
        return []

    def bound(self, artifact: Artifact) -> Any:
        """Return the object that the artifact's name would be bound to."""
        return BOUND[artifact.kind](self, artifact.kind, artifact.key, artifact)

    def define(
        self,
        artifact: Artifact,
        save: bool = False,
        replace: bool = False,
        warnings: Iterable[str] = (),
        show: bool = True,
        over: Sequence[Artifact] | None = None,
        if_free: bool = False,
    ) -> Any:
        """Bind an artifact's name, save it on request, show its card, and return the Bound.

        If the save is refused, the name stays bound to the draft. With `if_free`, a variable or a
        builtin of that name is left alone.
        """
        in_notebook = not if_free or self.is_free(artifact.key)
        warnings = [*warnings, *(self._hidden_by(artifact.key) if in_notebook else ())]
        bound = self._bind(artifact, in_notebook)
        if save:
            saved = authoring.save(self.runner, artifact, replace, over=over)
            bound = self._bind(saved.artifact, in_notebook)
            bound.saved = saved
        if show:
            card = display.defined_card(
                bound.artifact, self.runner, bound.facts(), warnings, bound.saved
            )
            display.show(card)
        return bound

    def is_free(self, name: str) -> bool:
        """Return whether binding this name would hide no builtin and no variable of the user's."""
        present = self.shell.user_ns.get(name, vars(builtins).get(name))
        return present is None or isinstance(present, Bound)

    def forget(self, kind: str, key: str) -> None:
        """Drop what the notebook has defined under a name, which then runs any saved version."""
        self.defined.pop((kind, key), None)
        self.runner.catalog.forget(kind, key)
        present = self.shell.user_ns.get(key)
        if isinstance(present, Bound) and (present.kind, present.key) == (kind, key):
            del self.shell.user_ns[key]
        if self.project and key in self.project.collection(kind):
            self._bind_if_free(kind, key)

    def rebind(self, kind: str, *keys: str) -> None:
        """Make these names mean what the project now holds, unless they are a draft's."""
        for key in keys:
            if not self.draft(kind, key):
                self.forget(kind, key)

    def bind_report(self, key: str, report: Report) -> str:
        """Give a scorer's report a name in the notebook that is free, or ours from last time."""
        names = self.shell.user_ns
        name = f"{key}_report"
        while name in names and names[name] is not self._reports.get(name, report):
            name += "_"
        names[name] = self._reports[name] = report
        return name

    def _hidden_by(self, name: str) -> list[str]:
        if hasattr(builtins, name):
            return [f"This name hides Python's own {name} in the notebook. `del {name}` undoes it."]
        if isinstance(self.shell.user_ns.get(name), ModuleType | Project):
            return [f"This name replaces the notebook's own `{name}`."]
        return []

    def _bind(self, artifact: Artifact, in_notebook: bool = True) -> Any:
        key, bound = (artifact.kind, artifact.key), self.bound(artifact)
        self.defined.pop(key, None)
        self.defined[key] = bound
        if in_notebook:
            self.shell.user_ns[artifact.key] = bound
        self.runner.catalog.offer(artifact)
        self.runner.permissions.note(artifact)
        return bound

    # Cells

    def edit(self, artifact: Artifact) -> None:
        """Put an artifact into a new cell."""
        if self.project and artifact.path:
            self.project.collection(artifact.kind).mark_opened(artifact)
        self.new_cell(self.bound(artifact).cell())

    def merge_cell(self, versions: list[Artifact]) -> tuple[str, list[str]]:
        """Return a cell whose save merges these current versions, and the merge's conflicts."""
        first = versions[0]
        merged = self.require_project().collection(first.kind).merge(versions)
        settings = self.bound(merged.artifact.own_copy(path=first.path, code=first.code))
        ids = ",".join(version.id for version in versions)
        return settings.cell(merged.artifact.code, ids), merged.conflicts

    def new_cell(self, text: str) -> None:
        self.shell.set_next_input(text, replace=False)
