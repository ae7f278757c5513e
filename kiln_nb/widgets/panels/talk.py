"""The part of the episode panel in which the author plays the user against a model."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import TYPE_CHECKING

from markupsafe import Markup

from kiln_core.base.chat_messages import Message
from kiln_nb.widgets.artifact_page import ArtifactPage, Panel
from kiln_nb.widgets.page import FieldError
from kiln_nb.widgets.panels.model import chosen_model, last_models, model_suggestions
from kiln_sandbox import Cancel

if TYPE_CHECKING:
    from kiln_core.rollouts.chat import Chat
    from kiln_core.worlds import Episode

MODEL, MESSAGE = "talk model", "talk message"


class TalkPanel(Panel):
    """A conversation in the page's episode, which is forgotten when that episode ends."""

    name = "talk"
    suggestions = staticmethod(model_suggestions)

    def __init__(self, page: ArtifactPage) -> None:
        super().__init__(page)
        self.chat: Chat | None = None
        self.transcript = Markup()
        self._show_changes: Callable[[Markup], None] | None = None
        self._episode: Episode | None = None
        page.values |= {MODEL: last_models.get(page.session, ""), MESSAGE: ""}

    def follow(
        self, episode: Episode | None, show_changes: Callable[[Markup], None] | None = None
    ) -> None:
        """Forget the conversation, and hold the next one in this episode."""
        self._show_changes = show_changes
        self._episode, self.chat, self.transcript = episode, None, Markup()

    @property
    def trace(self) -> list[Message] | None:
        """The conversation, unless there is none or the episode has other calls too."""
        if self.chat and self.chat.conversation.replies and self.chat.has_every_call:
            return list(self.chat.conversation.messages)
        return None

    def on_send(self) -> None:
        from kiln_core.rollouts.chat import Chat

        page = self.page
        model, text = chosen_model(page, MODEL), page.values[MESSAGE].strip()
        if not text:
            raise FieldError(MESSAGE, "Type what the user says.")
        if not self._episode:
            return
        chat = self.chat = self.chat or Chat(self._episode)
        replies = len(chat.conversation.replies)

        def work(cancel: Cancel) -> Callable[[], None]:
            said = chat.say(model, text, cancel)
            return partial(show, said.html, chat.episode.changes().html, said.output)

        def show(transcript: Markup, changes: Markup, answer: str) -> None:
            if chat is self.chat and self._show_changes:
                self.transcript = transcript
                self._show_changes(changes)
                if len(chat.conversation.replies) > replies:
                    page.values |= {MESSAGE: "", "answer": answer}

        page.start("talk", work)
