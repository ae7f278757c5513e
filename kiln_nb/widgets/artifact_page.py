"""A page about one artifact, saved or still being typed, and the panels that it is made of."""

from __future__ import annotations

import json
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar, TypeVar

from markupsafe import Markup, escape

from kiln_core.store import Artifact
from kiln_core.store.names import NOTES_FILE
from kiln_nb.session.unsaved import UnsavedText, folder_of
from kiln_nb.widgets.offers import UnsavedOffers
from kiln_nb.widgets.page import Button, Frame, Notice, Page
from kiln_nb.widgets.related import fingerprint, related_to
from kiln_nb.widgets.remedies import buttons_for
from kiln_nb.widgets.subject import NameState, Subject
from kiln_sandbox import Cancel

if TYPE_CHECKING:
    from kiln_sandbox.remedies import Remedy

P = TypeVar("P", bound="Panel")
Text = TypeVar("Text", str, Markup)


@dataclass
class Output:
    """A result, verdict or report, with what it was made from."""

    value: Any
    html: Markup
    remedies: list[tuple[Artifact, Remedy]] = field(default_factory=list)
    failed_line: int = 0
    basis: object = None
    inputs: object = None


class Panel:
    """One part of an artifact's page or form, which may hold an `output`.

    To add a panel, subclass this, write its template and list it in `panels/__init__.py`.
    """

    #: The prefix of its actions, and the name of its template in templates/panels/.
    name: ClassVar[str]
    #: The text of its tab. A panel without one is placed by the page's own template.
    label: ClassVar[str] = ""

    def __init__(self, page: ArtifactPage) -> None:
        self.page = page
        self.output: Output | None = None

    @property
    def is_available(self) -> bool:
        """Whether its tab is on offer."""
        return True

    def inputs(self) -> dict[str, Any]:
        """Return the values of the fields that its output depends on."""
        return {}

    @property
    def out_of_date(self) -> str:
        """Why the output may no longer be true, or "" if it is."""
        if self.output is None:
            return ""
        if self.output.basis != self.page.basis():
            return "The code, its settings or what it uses has changed since."
        return "The inputs have changed since." if self.output.inputs != self.inputs() else ""

    @property
    def fresh(self) -> Any:
        """The output's value, unless there is none or it is out of date."""
        return self.output.value if self.output and not self.out_of_date else None

    def produce(self, job: str, work: Callable[[Cancel], Output]) -> None:
        """Make a new output on a thread, and record the code and the inputs as they are now."""
        self.page.find_related()
        made_from: dict[str, Any] = {"basis": self.page.basis(), "inputs": self.inputs()}

        def show(output: Output) -> None:
            html = self.page.without_advice(output.remedies, output.html)
            self.output = replace(output, html=html, **made_from)
            self.page.line = 0 if self.out_of_date else output.failed_line

        self.page.start(job, lambda cancel: partial(show, work(cancel)))

    def output_offers(self) -> Iterator[Notice]:
        """Yield the buttons for the remedies of an output that is not out of date."""
        if self.output and not self.out_of_date:
            yield from self.page.offers_for(self.output.remedies)

    def offers(self) -> Iterator[Notice]:
        """Yield every notice of this panel whose buttons may be clicked now."""
        return self.output_offers()

    def edited(self, field: str) -> None:
        """React to a new value in one of the page's fields."""

    def reload(self) -> None:
        """Catch up with the page's artifact or the project, either of which has changed."""

    def bring_up(self, field: str) -> None:
        """Come into view, if this field is the panel's own."""

    def take_over(self, before: Panel) -> None:
        """Keep the inputs and the output of the same panel of the artifact's last page."""
        self.page.values |= {k: v for k, v in before.inputs().items() if k in before.page.values}
        if before.output and before.output.basis == before.page.basis():
            self.output = replace(before.output, basis=self.page.basis())
        else:
            self.output = before.output and replace(before.output, basis=None)

    def keep_in(self, text: UnsavedText) -> None:
        """Add to a page's unsaved text whatever of it this panel holds."""

    def restore(self, text: UnsavedText) -> None:
        """Take back what `keep_in` added."""

    def leave(self) -> None:
        """Free what the panel holds, since its page is no longer shown."""


class ArtifactPage(Page):
    """A page that follows one artifact, keeps its unsaved text, and marks stale outputs."""

    is_form: ClassVar[bool]

    def __init__(self, frame: Frame, kind: str, subject: Subject | None) -> None:
        super().__init__(frame)
        self.kind, self.subject, self.project = kind, subject, self.session.project
        self.panels: dict[str, Panel] = {}
        #: The line of code to mark as failed, or 0.
        self.line = 0
        #: What `typed` returned when the fields were last filled from an artifact.
        self.original: dict[str, Any] = {}
        #: The tools that it calls, and its world or its verifiers.
        self.related: list[Any] = []
        self.unsaved_offers = UnsavedOffers(self, self._is_about)
        self._kept: UnsavedText | None = None

    def add_panels(self, panels: list[type[Panel]]) -> None:
        self.panels = {panel.name: panel(self) for panel in panels}
        self.parts |= self.panels

    def panel(self, kind: type[P]) -> P:
        """Return the page's panel of this class."""
        panel = self.panels[kind.name]
        assert isinstance(panel, kind)
        return panel

    # What a subclass says of its artifact

    @property
    def key(self) -> str:
        raise NotImplementedError

    @property
    def code(self) -> str:
        raise NotImplementedError

    @property
    def shown(self) -> Any:
        """The artifact as last seen, or as last made from a form. A new form has None."""
        raise NotImplementedError

    @property
    def home(self) -> Any:
        """The saved version whose folder holds its tests, or None."""
        artifact = self.subject and self.subject.now.artifact
        return artifact if artifact and artifact.path else None

    @property
    def world_key(self) -> str:
        """The name of the world that it is, or that it verifies."""
        return self.key if self.kind == "world" else getattr(self.shown, "world", None) or ""

    def artifact(self) -> Any:
        """Return the artifact to run, or raise an error that says why there is none."""
        raise NotImplementedError

    def schema(self) -> dict[str, Any]:
        """Return the JSON Schema of a tool's parameters."""
        return dict(self.shown.parameters_schema)

    def uses(self) -> list[str]:
        """Return the ids and names of the tools that it may call."""
        return [*self.shown.tool_allowlist, *self.shown.uses]

    def behaviour(self) -> object:
        """Return a value that differs whenever the artifact itself would act differently."""
        raise NotImplementedError

    def typed(self) -> dict[str, Any]:
        """Return the fields that a save would write, leaving out the empty ones."""
        raise NotImplementedError

    def moved(self, before: NameState) -> None:
        """React to the subject's name having come to mean something else."""

    # Following

    def basis(self) -> object:
        """Return what every output on this page depends on, besides its own inputs."""
        return self.behaviour(), list(map(fingerprint, self.related)), self._grants()

    def _grants(self) -> object:
        runner = self.session.runner
        own = runner.grants_for(self.shown) if self.shown else runner.grants
        return own, [runner.grants_for(each) for each in self.related]

    def find_related(self) -> None:
        self.related = related_to(self.session, self.kind, self.uses(), self.world_key)

    def watched(self) -> Iterator[Path]:
        yield from super().watched()
        for artifact in [self.home, *self.related]:
            if artifact and (folder := artifact.folder):
                yield from (folder.parent, folder, artifact.path, folder / NOTES_FILE)
                yield from map(Path, artifact.inputs(str(folder)))
                yield from (folder / name for name in artifact.carried)
                if self.world_key or artifact is self.home:
                    yield from (folder / "verifiers", *artifact.test_files())

    def sources(self) -> object:
        return super().sources(), self._grants()

    def catch_up(self) -> bool:
        if self.job and self.job.name == "save":  # It would take its own save for someone else's.
            return False
        return super().catch_up() | self.unsaved_offers.catch_up()

    def reload(self) -> None:
        project = self.session.project
        if self.project and (project is None or project.path != self.project.path):
            if self.is_shown:
                self.on_home()
            return
        self.project = project
        if self.subject and (before := self.subject.follow()):
            self.notices, self.line = [], 0  # A question was about the version before.
            self.moved(before)
        self.find_related()
        for panel in self.panels.values():
            panel.reload()

    def number_of(self, version: Artifact) -> int:
        """Return a saved version's number, or 0 if it has none."""
        return self.subject.numbers.get(version.id, 0) if self.subject else 0

    def banners(self) -> Iterator[Notice]:
        yield from self.unsaved_offers.banners()
        if self._kept and all(text.id != self.id for text in self.unsaved_offers.texts):
            yield Notice(
                "What you typed here has been continued or discarded in another form. "
                "Type on to keep this copy too.",
                "warn",
            )

    def offers(self) -> Iterator[Notice]:
        yield from super().offers()
        for panel in self.panels.values():
            yield from panel.offers()

    def buttons_for(self, remedy: Remedy, artifact: Artifact | None = None) -> list[Button]:
        """Return the buttons for a remedy, which is meant for `artifact` or else the page's own."""
        return buttons_for(self, remedy, artifact or self.shown)

    def offers_for(self, remedies: list[tuple[Artifact, Remedy]]) -> Iterator[Notice]:
        """Yield a wordless notice with the buttons of each remedy that has any."""
        for artifact, remedy in remedies:
            if buttons := self.buttons_for(remedy, artifact):
                yield Notice("", "warn", buttons)

    def without_advice(self, remedies: list[tuple[Artifact, Remedy]], text: Text) -> Text:
        """Take out of text or HTML the advice about flags that this page has buttons for."""
        for artifact, remedy in remedies:
            if self.buttons_for(remedy, artifact):
                advice = escape(remedy.advice) if isinstance(text, Markup) else remedy.advice
                text = text.replace(advice, "")
        return text

    # Unsaved text

    @property
    def has_unsaved(self) -> bool:
        return self._kept is not None

    def unsaved(self) -> UnsavedText | None:
        """Return what the page holds that is not saved, if there is anything."""
        text = UnsavedText(self.id, folder_of(self.project), self.kind, self.key, self.is_form)
        for panel in self.panels.values():
            panel.keep_in(text)
        if self.typed() == self.original and not text.tests:
            return None
        self.keep_in(text)
        return text

    def marks(self) -> dict[str, str]:
        text = UnsavedText(self.id, "", self.kind, self.key, self.is_form)
        self.keep_in(text)
        about = {"id": self.id, "kind": self.kind, "key": self.key, "in_form": self.is_form}
        about |= {"bases": dict.fromkeys(text.bases, ""), "copy_of": text.copy_of}
        return super().marks() | {"about": json.dumps(about)}

    def keep_in(self, text: UnsavedText) -> None:
        """Add the page's own fields, and the versions that they belong to, to its unsaved text."""
        raise NotImplementedError

    def restore(self, text: UnsavedText) -> None:
        """Put unsaved text back into the page, which then keeps it as its own."""
        self.values |= text.values
        self.tab = self.values.pop("tab", self.tab)
        for panel in self.panels.values():
            panel.restore(text)
        self.reload()
        self.settle()
        if text.id != self.id:
            self.session.unsaved.drop(text.project, text.id)
        self.unsaved_offers.catch_up()
        if text.has_masked_secret:
            self.tell("This text held a secret, which was not kept: look for ***.", "warn")

    def settle(self) -> None:
        """Keep the unsaved text in the state folder, or remove it there if none is left."""
        texts, kept, text = self.session.unsaved, self._kept, self.unsaved()
        if text == kept or (text and kept and text.is_same_text(kept)):
            return
        self._kept = text
        try:
            if text:
                texts.keep(text)
        except OSError as error:
            self.tell(f"What you type will not outlive this kernel: {error}", "warn")
        if kept and not (text and text.project == kept.project):
            texts.drop(kept.project, kept.id)
        self.unsaved_offers.catch_up()

    def _is_about(self, text: UnsavedText) -> bool:
        if text.kind != self.kind:
            return False
        if self.subject is None:
            return text.in_form and not text.bases
        return text.key == self.subject.now.artifact.key or any(
            id in self.subject.numbers for id in text.bases
        )

    # Panels

    def edited(self, name: str) -> None:
        for panel in self.panels.values():
            panel.edited(name)

    def bring_up(self, field: str) -> bool:
        for panel in self.panels.values():
            panel.bring_up(field)
        return super().bring_up(field)

    def take_over(self, before: Page) -> None:
        assert isinstance(before, ArtifactPage)
        for name, panel in self.panels.items():
            if name in before.panels:
                panel.take_over(before.panels[name])
        self.settle()
        before.settle()
        self.unsaved_offers.catch_up()  # The text of the page before may have just been saved.

    def leave(self) -> None:
        super().leave()
        for panel in self.panels.values():
            panel.leave()
