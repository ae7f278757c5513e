"""Offer unsaved text, from this kernel or an earlier one, on the pages where it is missed."""

from __future__ import annotations

import time
from collections.abc import Callable, Iterator
from functools import partial

from kiln_core.store.reading import stamp
from kiln_nb.session.unsaved import UnsavedText
from kiln_nb.widgets.page import Button, Notice, Page


def draft_text_id(kind: str, key: str) -> str:
    """Return the id under which the text of a draft that a form made is kept."""
    return f"draft {kind} {key}"


class UnsavedOffers:
    """The unsaved texts that a page offers to continue: those that `is_wanted` picks."""

    def __init__(self, page: Page, is_wanted: Callable[[UnsavedText], bool]) -> None:
        self._page, self._is_wanted = page, is_wanted
        self._seen: object = None
        self.texts: list[UnsavedText] = []

    def catch_up(self) -> bool:
        """Read the texts again if any has changed. Return whether other ones are now on offer."""
        session = self._page.session
        seen = [stamp(str(file)) for file in session.unsaved.files(session.project)]
        if seen and seen == self._seen:
            return False
        before = [(text.id, text.key) for text in self.texts]
        self._seen, self.texts = seen, session.unsaved.of(session.project)
        return before != [(text.id, text.key) for text in self.texts]

    def banners(self) -> Iterator[Notice]:
        """Yield a notice for each text, with buttons to continue it or to discard it."""
        page = self._page
        for text in self.texts:
            is_live_draft = text.id == draft_text_id(text.kind, text.key) and page.session.draft(
                text.kind, text.key
            )
            if text.id != page.id and not is_live_draft and self._is_wanted(text):
                what = text.label if text.in_form else f"the tests or notes of {text.label}"
                when = time.strftime("%d %b, %H:%M", time.localtime(text.typed_at)).lstrip("0")
                buttons = [
                    Button("Continue", partial(page.frame.open_unsaved, text)),
                    Button("Discard…", partial(self._ask_to_discard, text, what)),
                ]
                yield Notice(
                    f"Not saved yet: {what} (typed on {when}).", "warn", buttons, id=text.id
                )

    def _ask_to_discard(self, text: UnsavedText, what: str) -> None:
        def discard() -> None:
            self._page.session.unsaved.drop(text.project, text.id)
            self.catch_up()

        question = f"Discard what was typed for {what}? It cannot be brought back."
        self._page.tell(question, "warn", Button("Yes, discard it", discard, True))
