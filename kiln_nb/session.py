"""One kernel's state: the open project, the runner, and what its cells have defined."""

from __future__ import annotations

import atexit
import builtins
import keyword
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager
from importlib import import_module
from typing import TYPE_CHECKING, Any, ClassVar

from kiln_core import Grants, Limits, Project, Runner
from kiln_core.errors import KilnError
from kiln_core.store import Artifact, CodeTool, NotFound
from kiln_nb.bound import Bound
from kiln_nb.secrecy import OutputMask

if TYPE_CHECKING:
    from IPython.core.interactiveshell import InteractiveShell

BOUND_CLASSES = {
    "tool": ("kiln_nb.bound", "BoundTool"),
    "scorer": ("kiln_nb.bound", "BoundScorer"),
    "world": ("kiln_nb.worlds.bound", "BoundWorld"),
    "verifier": ("kiln_nb.worlds.bound", "BoundVerifier"),
}
Key = tuple[str, str]  # An artifact's kind and key.


class Session:
    _by_shell: ClassVar[dict[InteractiveShell, Session]] = {}

    def __init__(self, shell: InteractiveShell) -> None:
        self.shell = shell
        self.project: Project | None = None
        self.grants, self.limits = Grants(), Limits()
        #: What cells and forms have defined, oldest first. It wins over the project's version.
        self.defined: dict[Key, Bound] = {}
        #: Kept apart, so that a cell's flags replace only what that cell granted before.
        self.cell_grants: dict[Key, Grants] = {}
        self.line_grants: dict[Key, Grants] = {}
        self.output_mask = OutputMask(shell)
        self._runner: Runner | None = None
        self._cleanup = ExitStack()
        self._unsubscribe: Callable[[], None] = lambda: None

    @classmethod
    def of(cls, shell: InteractiveShell) -> Session:
        if shell not in cls._by_shell:
            cls._by_shell[shell] = cls(shell)
        return cls._by_shell[shell]

    @classmethod
    def end(cls, shell: InteractiveShell) -> None:
        if session := cls._by_shell.pop(shell, None):
            session._leave_project()
            session._close_runner()
            session.output_mask.remove()

    @property
    def runner(self) -> Runner:
        """Read it each time: %kiln_project replaces it when its settings change."""
        if self._runner is None:
            self._runner = Runner(self.project, grants=self.grants, limits=self.limits)
            self._cleanup.enter_context(self._runner)
            atexit.register(self._close_runner)
            for key in {*self.cell_grants, *self.line_grants}:
                self._apply_grants(key)
            for bound in self.defined.values():
                self._offer(bound.artifact)
        return self._runner

    def _close_runner(self) -> None:
        atexit.unregister(self._close_runner)
        self._runner = None
        self._cleanup.close()

    # The project

    def require_project(self) -> Project:
        if self.project is None:
            raise KilnError("No project is open. Run `%kiln_project FOLDER` first.")
        return self.project

    def open(self, project: Project, grants: Grants, limits: Limits) -> None:
        """Make this the open project. Drafts carry over; nothing else of another project does."""
        if self.project and self.project.path == project.path:
            project.opened |= self.project.opened
            if (self.project.trust, self.grants, self.limits) == (project.trust, grants, limits):
                self.project.created = project.created
                return
            self._unsubscribe()
        elif self.project:
            self._leave_project()
        self._close_runner()
        self.project, self.grants, self.limits = project, grants, limits
        self._unsubscribe = project.subscribe(self._follow)

    def _leave_project(self) -> None:
        self._unsubscribe()
        names = self.shell.user_ns
        for name, value in list(names.items()):
            if isinstance(value, Bound) and value.is_saved and name == value.key:
                del names[name]
        self.defined = {key: bound for key, bound in self.defined.items() if not bound.is_saved}
        for granted in (self.cell_grants, self.line_grants):
            for key in granted.keys() - self.defined.keys():
                del granted[key]

    def _follow(self, changed: Artifact) -> None:
        """When this process saves a newer version, a name that ran the old one moves on."""
        key = changed.kind, changed.key
        bound = self.defined.get(key)
        if bound and bound.is_saved and not changed.is_archived and changed.id != bound.artifact.id:
            if changed.scope == bound.artifact.scope:
                self.defined.pop(key).follows = self.project

    def bind_saved(self) -> tuple[list[Artifact], list[str]]:
        """Bind the project's names. Returns its artifacts, and the names that were not free."""
        project, names = self.require_project(), self.shell.user_ns
        saved = [artifact for collection in project.collections for artifact in collection]
        taken, kinds = [], {}
        for artifact in saved:
            key, present = artifact.key, names.get(artifact.key)
            ours = isinstance(present, Bound) and present.key == key
            if ours and present.session is self:
                kinds.setdefault(key, present.kind)
            elif (key in names and not ours) or hasattr(builtins, key) or keyword.iskeyword(key):
                kinds[key] = ""
            else:
                names[key] = self.bound(artifact)
                names[key].follows = project
                kinds[key] = artifact.kind
            if kinds[key] != artifact.kind:
                taken.append(key)
        return saved, taken

    # Names

    def find(self, name: str, kind: str | None = None) -> Artifact:
        """What a cell has defined under this name, or else the saved artifact of that name or id."""
        for (its_kind, key), bound in reversed(self.defined.items()):
            if key == name and kind in (None, its_kind):
                return bound.artifact
        if saved := self.find_saved(name, kind):
            return saved
        collections = self.project.collections if self.project else ()
        known = [key for each in collections if kind in (None, each.kind) for key in each.keys()]  # noqa: SIM118
        known += [key for its_kind, key in self.defined if kind in (None, its_kind)]
        if self.project is None:
            raise NotFound(f"No cell has defined {name!r}, and no project is open (%kiln_project).")
        raise NotFound.among(kind or "artifact", name, known)

    def find_saved(self, name: str, kind: str | None = None) -> Artifact | None:
        if self.project is None:
            return None
        return self.project.collection(kind).get(name) if kind else self.project.find(name)

    def bound(self, artifact: Artifact) -> Any:
        """The object that the artifact's name would be bound to."""
        module, name = BOUND_CLASSES[artifact.kind]
        return getattr(import_module(module), name)(self, artifact)

    def define(
        self,
        artifact: Artifact,
        grants: Grants | None = None,
        save: bool = False,
        replace: bool = False,
        warnings: Iterable[str] = (),
        show: bool = True,
    ) -> Any:
        """Bind an artifact's name, save it on request, and show its card. Returns the Bound.

        If the save is refused, the name stays bound to the draft.
        """
        from kiln_core import authoring
        from kiln_nb import display

        if replace and not save:
            raise KilnError("--replace only means something with --save.")
        if grants is not None:
            self._set_cell_grants((artifact.kind, artifact.key), grants)
        bound = self._bind(artifact)
        if save:
            saved = authoring.save(self.runner, artifact, replace)
            bound = self._bind(saved.artifact)
            bound.saved = saved
        if show:
            display.show(display.card(bound, warnings=warnings, just_defined=True))
        return bound

    def _bind(self, artifact: Artifact) -> Any:
        key, bound = (artifact.kind, artifact.key), self.bound(artifact)
        self.defined.pop(key, None)
        self.defined[key] = self.shell.user_ns[artifact.key] = bound
        self._offer(artifact)
        return bound

    def _offer(self, artifact: Artifact) -> None:
        """Let other code call a draft tool by name, until it is saved."""
        if isinstance(artifact, CodeTool) and artifact.path is None:
            self.runner.catalog.drafts[artifact.key] = artifact
        elif isinstance(artifact, CodeTool):
            self.runner.catalog.drafts.pop(artifact.key, None)

    # Grants

    @contextmanager
    def granting(self, kind: str, name: str, grants: Grants) -> Iterator[None]:
        """Give a cell's grants while its draft is made, and take them back if that fails."""
        key = kind, name
        before = self.cell_grants.get(key, Grants())
        self._set_cell_grants(key, grants)
        try:
            yield
        except BaseException:
            self._set_cell_grants(key, before)
            raise

    def grant(self, artifact: Artifact, grants: Grants) -> None:
        """Add to what one artifact may do, in every version, until the kernel stops."""
        key = artifact.kind, artifact.key
        self.line_grants[key] = self.line_grants.get(key, Grants()) | grants
        self._apply_grants(key)

    def revoke(self, artifact: Artifact) -> None:
        key = artifact.kind, artifact.key
        self.line_grants.pop(key, None)
        self._set_cell_grants(key, Grants())

    def _set_cell_grants(self, key: Key, grants: Grants) -> None:
        self.cell_grants[key] = grants
        self._apply_grants(key)

    def _apply_grants(self, key: Key) -> None:
        nothing = Grants()
        self.runner.grant(
            *key, self.cell_grants.get(key, nothing) | self.line_grants.get(key, nothing)
        )

    # Cells

    def edit(self, artifact: Artifact) -> None:
        """Put an artifact into a new cell."""
        if self.project and artifact.path:
            self.project.collection(artifact.kind).mark_opened(artifact)
        self.new_cell(self.bound(artifact).cell())

    def new_cell(self, text: str) -> None:
        self.shell.set_next_input(text, replace=False)
