"""The page of one artifact: what it is, running and testing it, its versions, and its upkeep."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from functools import lru_cache, partial
from typing import TYPE_CHECKING, Any

from markupsafe import Markup

from kiln_core import authoring
from kiln_core.store import Artifact, CodeTool, Collection
from kiln_core.store.versions import difference
from kiln_core.views import markup
from kiln_nb.display.view import View
from kiln_nb.widgets.running import ArtifactPage, ToolRun
from kiln_nb.widgets.scorer_form import ScorerForm
from kiln_nb.widgets.scorer_run import ScorerRun
from kiln_nb.widgets.tests import Tests
from kiln_nb.widgets.tool_form import ToolForm
from kiln_sandbox import Cancel
from kiln_sandbox.secrets import mask

if TYPE_CHECKING:
    from kiln_nb.session import Session

EDITORS = {"tool": ToolForm, "scorer": ScorerForm}


def detail_of(session: Session, artifact: Artifact) -> Detail:
    if artifact.kind in EDITORS:
        return Detail(session, artifact)
    from kiln_nb.widgets.world_page import WorldPage

    return WorldPage(session, artifact)


def numbered_from_one(artifact: Any) -> Any:
    """A cell counts its %% line. A page numbers code as its editor and its saved file do."""
    return artifact.own_copy(origin=replace(artifact.origin, first_line=1))


@lru_cache(maxsize=16)
def _highlighted(masked_code: str, line: int) -> Markup:
    return markup.code(masked_code, marked=[line])


class Detail(ArtifactPage):
    template = "detail.html"

    def __init__(self, session: Session, artifact: Any) -> None:
        super().__init__(session)
        self.shown, self.kind, self.tab = numbered_from_one(artifact), artifact.kind, "run"
        self.project = session.project if artifact.path else None
        self.values |= {"name": artifact.name, "description": artifact.description or ""}
        self.versions: list[Artifact] = []
        self.compared: Artifact | None = None
        self.card = Markup()
        self.tests = Tests(self, artifact, saves=artifact.path is not None)
        if artifact.kind == "tool":
            self.run = ToolRun(self, artifact.parameters_schema)
        elif artifact.kind == "scorer":
            self.run = ScorerRun(self, artifact.task)
        with self.reporting():
            self._describe()

    @property
    def key(self) -> str:
        return str(self.shown.key)

    @property
    def code(self) -> str:
        return str(self.shown.code)

    @property
    def collection(self) -> Collection[Any]:
        return (self.project or self.session.require_project()).collection(self.kind)

    @property
    def can_edit(self) -> bool:
        return self.kind in EDITORS

    def artifact(self) -> Any:
        return self.shown

    def static(self) -> View:
        return View(**vars(self.session.bound(self.shown).card()))

    def highlighted(self) -> Markup:
        return _highlighted(mask(self.code), self.line)

    def version_number(self, artifact: Artifact) -> int:
        return next((n for n, v in enumerate(self.versions, 1) if v.id == artifact.id), 0)

    def edited(self, name: str) -> None:
        self.run.edited(name)
        self.tests.edited(name)

    def handle(self, edits: dict[str, Any], action: str = "", arg: str = "") -> None:
        super().handle(edits, action, arg)
        self.is_unsaved = bool(self.tests.unsaved)

    def reload(self) -> None:
        if self.project is not None:
            if self.session.project is None or self.session.project.path != self.project.path:
                self.on_home()
                return
            if (now := self.collection.by_id(self.shown.id)) is None:
                self.tell(f"This version of {self.key} has been deleted.", "warn")
                return
            self.shown = numbered_from_one(now)
            self.tests.reload(now)
        if self.kind == "scorer":
            self.run.reload()
        self._describe()

    def _describe(self) -> None:
        view = self.static()
        view.blocks = [block for block in view.blocks if block.style != "code"]
        view.facts = {k: v for k, v in view.facts.items() if k not in ("Granted", "Version")}
        self.card = view.html
        if self.project is not None:
            self.versions = self.collection.versions(self.shown)
            self.collection.mark_opened(self.shown)
        if stale := self.session.runner.catalog.stale(self.shown) * (not self.shown.is_archived):
            names = ", ".join(old.key for old, _ in stale)
            self.tell(f"It calls an old version of {names}.", "warn", "Update callers", "update")

    def tell_of_callers(self, previous: Artifact | None) -> None:
        if isinstance(previous, CodeTool) and self.project is not None:
            names = ", ".join(each.key for each in authoring.callers_of(self.project, previous))
            if names:
                text = f"Still calling the old version: {markup.clip(names, 300)}."
                self.tell(text, "warn", "Update callers", "update")

    def on_update(self) -> None:
        runner = self.session.runner
        names = [old.key for old, _ in runner.catalog.stale(self.shown)] or [self.key]

        def work(cancel: Cancel) -> Callable[[], None]:
            results = [each for name in names for each in authoring.update_callers(runner, name)]
            text = "\n".join(each.message for each in results) or "Every caller is up to date."
            return partial(self.tell, text)

        self.start("save", work)

    # Versions

    def diff(self) -> str:
        """What the chosen version changed from the one before it."""
        chosen = self.compared or self.shown
        number = self.version_number(chosen)
        return difference(self.versions[number - 2], chosen) if number > 1 else ""

    def on_compare(self, id: str) -> None:
        self.compared = next((version for version in self.versions if version.id == id), None)

    def on_version(self, id: str) -> None:
        self.go_to(detail_of(self.session, self.collection[id]))

    # Upkeep

    def on_edit(self) -> None:
        self.hand_over(EDITORS[self.kind](self.session, self.shown))

    def on_clone(self) -> None:
        self.hand_over(EDITORS[self.kind](self.session, self.shown, copy=True))

    def on_cell(self) -> None:
        text = self.session.bound(self.shown).cell()
        if not (self.form and self.form.insert_cell(text)):
            name = self.shown.id if self.shown.path else self.key
            self.tell(f"A form cannot add a cell here. Run this in one: %kiln_edit {name}", "warn")

    def on_describe(self) -> None:
        description = self.values["description"] or None
        self.collection.edit(self.shown, name=self.values["name"].strip(), description=description)
        self.reload()
        self.tell("Saved the name and the notes.")

    def on_archive(self) -> None:
        self.collection.archive(self.shown)
        self.reload()
        self.tell(f"Archived {self.key}. What already calls this version still can.")

    def on_unarchive(self) -> None:
        self.collection.unarchive(self.shown)
        self.reload()
        self.tell(f"This is now the current version of {self.key}.")

    def on_delete(self) -> None:
        text = f"Delete this version of {self.key}, with its folder and its tests, for good?"
        if self.kind == "world" and len(self.versions) == 1:
            text += " Its verifiers go with it."
        if isinstance(self.shown, CodeTool) and self.project is not None:
            names = ", ".join(each.key for each in authoring.callers_of(self.project, self.shown))
            text += f" These call it, and would break: {markup.clip(names, 300)}." * bool(names)
        self.tell(text, "bad", "Yes, delete it", "really_delete")

    def on_really_delete(self) -> None:
        number = self.version_number(self.shown)
        self.collection.delete(self.shown)
        home = self.home()
        home.tell(f"Deleted version {number} of {self.key}.")
        self.go_to(home)
