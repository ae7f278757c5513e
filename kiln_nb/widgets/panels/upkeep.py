"""The panels that only a saved artifact's page has, for its versions and for managing it."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from kiln_core.authoring import consequences
from kiln_core.base.errors import KilnError
from kiln_core.store import Artifact, Collection
from kiln_core.store.versions import difference
from kiln_nb.widgets.artifact_page import ArtifactPage, Panel
from kiln_nb.widgets.page import Button

if TYPE_CHECKING:
    from kiln_core import Project


class SavedPanel(Panel):
    """A panel that works on the saved version which the page shows."""

    @property
    def is_available(self) -> bool:
        subject = self.page.subject
        return bool(subject and subject.now.state not in ("draft", "gone", "broken"))

    @property
    def project(self) -> Project:
        if not (self.page.project and self.is_available):
            raise KilnError(f"{self.page.key} is not saved in the open project.")
        return self.page.project

    @property
    def collection(self) -> Collection[Any]:
        return self.project.collection(self.page.kind)


class VersionsPanel(SavedPanel):
    name, label = "versions", "Versions"

    def __init__(self, page: ArtifactPage) -> None:
        super().__init__(page)
        self._compared = ""

    @property
    def versions(self) -> list[Artifact]:
        return self.page.subject.versions if self.page.subject else []

    @property
    def chosen(self) -> Any:
        return next((v for v in self.versions if v.id == self._compared), self.page.shown)

    @property
    def earlier(self) -> Artifact | None:
        """The version that the chosen one is compared with: the last with a lower number."""
        number = self.page.number_of
        lower = [version for version in self.versions if number(version) < number(self.chosen)]
        return max(lower, key=number, default=None)

    def diff(self) -> str:
        return difference(self.earlier, self.chosen)

    def on_compare(self, id: str) -> None:
        self._compared = id

    def on_open(self, id: str) -> None:
        self.page.frame.open_artifact(self.collection[id], pinned=True)


class ManagePanel(SavedPanel):
    name, label = "manage", "Manage"

    def _after_asking(self, question: str, effects: list[str], button: Button) -> None:
        """Do a button's action, but if it affects anything else, list the effects and ask first."""
        if effects:
            self.page.tell("\n".join([question, *effects]), "warn", button)
        else:
            button.do()

    def _doing(self, change: Callable[[], object], said: str) -> Callable[[], None]:
        page, key = self.page, self.page.key

        def do() -> None:
            change()
            page.reload()
            page.session.rebind(page.kind, key, page.key)
            page.notices = []
            page.tell(said)

        return do

    def on_describe(self) -> None:
        page, old = self.page, self.page.shown
        if old.is_archived:
            raise KilnError("An archived version is not changed. Make it current first.")
        details = {"name": page.values["name"].strip(), "description": page.values["description"]}
        new = old.changed(**details | {"description": details["description"] or None})

        def edit() -> None:
            self.collection.edit(old, name=new.name, description=new.description)
            page.values |= {"name": new.name}

        save = self._doing(edit, "Saved the name and the notes.")
        effects = consequences.of_renaming(self.project, old, new) if new.key != old.key else []
        question = f"Rename {old.key} to {new.key}?"
        self._after_asking(question, effects, Button("Yes, rename it", save, True))

    def on_archive(self) -> None:
        shown = self.page.shown
        archive = self._doing(lambda: self.collection.archive(shown), f"Archived {shown.key}.")
        effects = consequences.of_archiving(self.project, shown)
        self._after_asking(
            f"Archive {shown.key}?", effects, Button("Yes, archive it", archive, True)
        )

    def on_unarchive(self) -> None:
        shown = self.page.shown
        said = f"This is now the current version of {shown.key}."
        self._doing(lambda: self.collection.unarchive(shown), said)()

    def on_delete(self) -> None:
        page, shown = self.page, self.page.shown
        what = f"version {page.number_of(shown)} of {shown.key}"

        def delete() -> None:
            self.collection.delete(shown)
            page.session.rebind(page.kind, shown.key)
            page.frame.open_home().tell(f"Deleted {what}.")

        effects = consequences.of_deleting(self.project, shown)
        question = "\n".join([f"Delete {what}, with its folder, for good?", *effects])
        page.tell(question, "bad", Button("Yes, delete it", delete, True))
