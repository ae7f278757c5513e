"""The workbench with no widget: which page is shown, the way to the others, and their input."""

from __future__ import annotations

import json
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import TYPE_CHECKING, Any

from kiln_core.base.errors import KilnError
from kiln_nb.session.unsaved import UnsavedText, folder_of
from kiln_nb.widgets.browser import BrowserPage
from kiln_nb.widgets.detail import DetailPage
from kiln_nb.widgets.editing import Editor
from kiln_nb.widgets.page import Page, lock
from kiln_nb.widgets.scorer_form import ScorerForm
from kiln_nb.widgets.servers import ServersPage
from kiln_nb.widgets.tool_form import ToolForm
from kiln_nb.widgets.world_form import VerifierForm, WorldForm

if TYPE_CHECKING:
    from kiln_core.store import Artifact
    from kiln_nb.session import Session

FORMS: dict[str, type[Editor]] = {
    form.model.kind: form for form in (ToolForm, ScorerForm, WorldForm, VerifierForm)
}


class Window:
    """A window shows one page at a time. Call an `open_` method for the first.

    A widget sets `on_draw`, `on_cell` and `on_close`.
    """

    def __init__(self, session: Session) -> None:
        self.session = session
        self.page: Page = Page(self)
        self._last: Page = self.page
        self.on_draw: Callable[[], None] = lambda: None
        self.on_cell: Callable[[str], bool] = lambda text: False
        self.on_close: Callable[[], None] = lambda: None

    def receive(self, page_id: str, edits: dict[str, Any], action: str = "", arg: str = "") -> None:
        """Hand a page its input. One that has just been left keeps its text, and acts no more."""
        with lock:
            if page_id == self.page.id:
                self.page.handle(edits, action, arg)
            elif page_id == self._last.id:
                self._last.handle(edits)

    def keep_stranded(self, about: str, edits: dict[str, Any]) -> None:
        """Keep what was typed into a page whose kernel had gone. `about` is from its `marks`."""
        session = self.session
        with lock, self.page.reporting():
            bare = UnsavedText(project=folder_of(session.project), **json.loads(about))
            kept = (text for text in session.unsaved.of(session.project) if text.id == bare.id)
            Window(session).open_unsaved(next(kept, bare), keep_id=True).handle(edits)
            self.page.catch_up()

    def draw(self) -> None:
        self.on_draw()

    def insert_cell(self, text: str) -> bool:
        """Put a cell below the form, and return whether its host allows that."""
        return self.on_cell(text)

    def close(self) -> None:
        self.on_close()

    def show(self, page: Page) -> Page:
        with lock:
            self.page.leave()
            self._last, self.page = self.page, page
            page.catch_up()
        return page

    def open_home(self) -> Page:
        return self.show(BrowserPage(self))

    def open_artifact(self, artifact: Artifact, pinned: bool = False) -> Page:
        """Open the page of an artifact's name, or if `pinned` that of this archived version."""
        return self.show(DetailPage(self, artifact, pinned))

    def open_form(self, kind: str, edited: Sequence[Artifact] = (), copy: bool = False) -> Page:
        return self.show(FORMS[kind](self, edited, copy))

    def open_servers(self, back: Page | None = None) -> Page:
        return self.show(ServersPage(self, back))

    def open_unsaved(self, text: UnsavedText, keep_id: bool = False) -> Page:
        """Open the page that a text was typed on, with the text, even if its artifact has gone."""
        page: Any
        bases = [found for id in text.bases if (found := self._saved(text.kind, id))]
        if text.in_form:
            # A file may have been edited in place, and the text is an edit of what it held then.
            bases = [base.own_copy(code=text.bases[base.id] or base.code) for base in bases]
            copied = self._saved(text.kind, text.copy_of)
            page = FORMS[text.kind](self, [copied] if copied else bases, copy=bool(copied))
            if text.bases and not bases and (current := self._saved(text.kind, text.key)):
                (code, *_) = text.bases.values()
                page = FORMS[text.kind](self, [current.own_copy(id="", code=code)])
        elif found := (
            next(iter(bases), None)
            or self.session.draft(text.kind, text.key)
            or self._saved(text.kind, text.key)
        ):
            page = DetailPage(self, found)
        else:
            page = FORMS[text.kind](self)
            text.values = page.typed() | {
                "name": text.key,
                page.key_field: text.key,
                "tab": "tests",
            }
        if keep_id:  # A button that already offers the text goes on working.
            page.id = text.id
        page.restore(text)
        return self.show(page)

    def _saved(self, kind: str, name: str) -> Artifact | None:
        with suppress(KilnError):
            return self.session.find_saved(name, kind) if name else None
        return None
