"""The page of one artifact: what its name means now, and the ways to try it and change it."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from functools import lru_cache, partial
from typing import TYPE_CHECKING, Any

from markupsafe import Markup

from kiln_core import authoring
from kiln_core.authoring.consequences import listed
from kiln_core.base.errors import KilnError
from kiln_core.store import Artifact, CodeTool
from kiln_core.store.names import is_same_name
from kiln_core.views import markup
from kiln_nb.display.card_builder import CardBuilder
from kiln_nb.display.cards import missing_tools
from kiln_nb.session.unsaved import folder_of
from kiln_nb.widgets.artifact_page import ArtifactPage
from kiln_nb.widgets.offers import draft_text_id
from kiln_nb.widgets.page import Button, Frame, Notice
from kiln_nb.widgets.panels import PANELS
from kiln_nb.widgets.panels.upkeep import ManagePanel, VersionsPanel
from kiln_nb.widgets.subject import NameState, Subject
from kiln_sandbox import Cancel
from kiln_sandbox.secrets import mask

if TYPE_CHECKING:
    from kiln_nb.session.unsaved import UnsavedText
    from kiln_sandbox.remedies import Remedy


@lru_cache(maxsize=16)
def _highlighted(masked_code: str, line: int) -> Markup:
    return markup.code(masked_code, marked=[line])


def _details(artifact: Artifact) -> dict[str, str]:
    return {"name": artifact.name, "description": artifact.description or ""}


class DetailPage(ArtifactPage):
    template, is_form = "detail.html", False
    subject: Subject

    def __init__(self, frame: Frame, artifact: Artifact, pinned: bool = False) -> None:
        super().__init__(frame, artifact.kind, Subject(frame.session, artifact, pinned))
        self.tab = "run"
        self.original = _details(self.shown)
        self.values |= self.original
        self.card = Markup()
        #: The banners about the tools that it calls, and about its callers.
        self._of_calls: list[Notice] = []
        self.add_panels([*PANELS[self.kind], VersionsPanel, ManagePanel])

    @property
    def state(self) -> str:
        return self.subject.now.state

    @property
    def shown(self) -> Any:
        return self.subject.now.artifact

    @property
    def key(self) -> str:
        return str(self.shown.key)

    @property
    def code(self) -> str:
        return str(self.shown.code)

    @property
    def display_name(self) -> str:
        """Its name for people, if that says more than its key."""
        return "" if is_same_name(self.shown.name, self.key) else str(self.shown.name)

    def artifact(self) -> Any:
        if self.state in ("gone", "broken", "diverged"):
            raise KilnError(f"{self.key} has no one version to run: see above.")
        return self.shown

    def behaviour(self) -> object:
        return self.subject.now.behaviour

    def static(self) -> CardBuilder:
        card: CardBuilder = self.session.bound(self.shown).card()
        return card

    def highlighted(self) -> Markup:
        return _highlighted(mask(self.code), self.line)

    # Following

    def moved(self, before: NameState) -> None:
        now, was = self.shown, before.artifact
        for name, value in _details(now).items():
            if self.values[name] == self.original[name]:
                self.values[name] = value
        self.original = _details(now)
        if self.state == "draft":
            self.tell(f"The draft {now.key} has been defined again, and this page shows it.")
        elif self.state == "current" and now.id != was.id:
            renamed = f", which is now called {now.key}" if now.key != was.key else ""
            number = self.number_of(now)
            self.tell(f"This page has moved on to version {number}, by {now.created_by}{renamed}.")
        elif self.state == "current" and before.behaviour != self.behaviour():
            self.tell("Its files have changed on disk, and this page shows them as they are now.")

    def reload(self) -> None:
        super().reload()
        if self.state in ("gone", "broken") or self.project is not self.session.project:
            self._of_calls = []
            return
        view = self.static()
        view.blocks = [block for block in view.blocks if block.style != "code"]
        left_out = ("Granted", "Version", "Verifiers", "World")
        view.facts = {label: fact for label, fact in view.facts.items() if label not in left_out}
        self.card = view.html
        self._of_calls = [] if self.shown.is_archived else list(self._banners_of_calls())
        if self.project and self.shown.path:
            self.project.collection(self.kind).mark_opened(self.shown)

    def _banners_of_calls(self) -> Iterator[Notice]:
        runner, project = self.session.runner, self.project
        if missing := missing_tools(self.shown, runner):
            text = f"{self.key} is broken: it may call {listed(missing)}."
            yield Notice(text, "bad", [Button("Edit what it calls", self.on_edit)])
        if stale := runner.catalog.stale(self.shown):
            update = partial(self._update_callers, [current.key for _, current in stale])
            text = f"It calls an old version of {listed(old.key for old, _ in stale)}."
            yield Notice(text, "warn", [Button("Update callers", update)] if self.home else [])
        versions = self.subject.versions if self.kind == "tool" else []
        old = [v for v in versions if v.is_archived and isinstance(v, CodeTool)]
        if project and (callers := [c.key for v in old for c in authoring.callers_of(project, v)]):
            update = partial(self._update_callers, [self.key])
            text = f"Still calling an old version: {listed(callers)}."
            yield Notice(text, "warn", [Button("Update callers", update)])

    def banners(self) -> Iterator[Notice]:
        now, key = self.subject.now, self.key
        restore = Button("Make current", self.panel(ManagePanel).on_unarchive)
        match now.state:
            case "old":
                current = Button(
                    "Open the current one", partial(self.frame.open_artifact, self.shown)
                )
                text = f"This is version {self.number_of(self.shown)}, an old one. It is read-only."
                yield Notice(text, "warn", [current, restore])
            case "archived":
                yield Notice(f"{key} is archived, and read-only.", "warn", [restore])
            case "diverged":
                authors = " and ".join(f"one by {each.created_by}" for each in now.rivals)
                text = f"{key} has several current versions, as after a git merge: {authors}."
                yield Notice(text, "bad", [Button("Merge them", self.on_edit)])
            case "broken":
                yield Notice(f"{now.problem}\nThis page shows it as it last loaded.", "bad")
            case "gone":
                text = f"{key} is gone, or its files cannot be read. This page shows it as it was."
                yield Notice(text, "bad")
            case "current" if draft := self.session.draft(self.kind, key):
                text = f"In this notebook the name {key} runs a draft, and not this saved version."
                see = Button("Open the draft", partial(self.frame.open_artifact, draft))
                yield Notice(text, "warn", [see])
            case "current" if (own := self.session.defined.get((self.kind, key))) and (
                0 < (number := self.number_of(own.artifact)) < self.number_of(self.shown)
            ):
                text = f"In this notebook the name {key} still runs version {number}, its cell's."
                yield Notice(text, "warn", [Button("Use this one", self._use_current)])
        yield from self._of_calls
        yield from super().banners()

    def buttons_for(self, remedy: Remedy, artifact: Artifact | None = None) -> list[Button]:
        if remedy.action == "scores" and self.state in ("draft", "current"):
            return [Button("Edit its scores", self.on_edit)]
        if remedy.action == "use" and artifact and self.state in ("draft", "current"):
            return [
                Button(
                    f"Let {artifact.key} call {remedy.target}…",
                    partial(self._allow, artifact, remedy),
                )
            ]
        return super().buttons_for(remedy, artifact)

    def _allow(self, artifact: Artifact, remedy: Remedy) -> None:
        """Open the form of the artifact that was refused, since what it calls is part of it."""
        form = self.frame.open_form(artifact.kind, Subject(self.session, artifact).now.current)
        if artifact.id == self.shown.id:
            form.take_over(self)
        with form.reporting():
            for button in form.buttons_for(remedy):
                button.do()

    # Unsaved text

    def typed(self) -> dict[str, Any]:
        return {name: self.values[name] for name in self.original}

    def keep_in(self, text: UnsavedText) -> None:
        text.bases = {self.shown.id: ""}
        changed = {k: v for k, v in self.typed().items() if v != self.original[k]}
        text.values = changed | {"tab": "tests" if text.tests else "manage"}

    # Actions

    def _update_callers(self, names: list[str]) -> None:
        runner = self.session.runner

        def work(cancel: Cancel) -> Callable[[], None]:
            results = [each for name in names for each in authoring.update_callers(runner, name)]
            return partial(done, "\n".join(each.message for each in results))

        def done(said: str) -> None:
            self.reload()
            self.tell(said or "Every caller is up to date.")

        self.start("save", work)

    def _use_current(self) -> None:
        self.session.rebind(self.kind, self.key)
        self.tell(f"The name {self.key} now runs the current version.")

    def on_edit(self) -> None:
        if not (current := self.subject.now.current):
            raise KilnError(f"{self.key} has no current version to edit.")
        self.frame.open_form(self.kind, current).take_over(self)

    def on_clone(self) -> None:
        self.frame.open_form(self.kind, [self.shown], copy=True)

    def on_cell(self) -> None:
        now = self.subject.now
        if now.rivals:
            text, name = self.session.merge_cell(now.rivals)[0], self.key
        else:
            text = self.session.bound(self.artifact()).cell()
            name = self.shown.id if self.shown.path else self.key
        if not self.frame.insert_cell(text):
            self.tell(f"A form cannot add a cell here. Run this in one: %kiln_edit {name}", "warn")

    def on_discard(self) -> None:
        session, kind, key = self.session, self.kind, self.key

        def discard() -> None:
            session.forget(kind, key)
            session.unsaved.drop(folder_of(self.project), draft_text_id(kind, key))
            self.frame.open_home().tell(f"Discarded the draft {key}.")

        said = [f"Discard the draft {key}? Only a cell that defines it can bring it back."]
        if session.project and key in session.project.collection(kind):
            said.append("The name will run the saved version again.")
        elif users := session.drafts_using(kind, key):
            said.append(f"These drafts need it, and would break: {listed(users)}.")
        self.tell("\n".join(said), "warn", Button("Yes, discard it", discard, True))
