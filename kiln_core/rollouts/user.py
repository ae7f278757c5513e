"""The simulated user of one conversation, who hears what the agent says and nothing else."""

from collections import Counter
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field

from kiln_core.base.chat_messages import Message, text_of
from kiln_core.base.errors import Unavailable

STOP = "###STOP###"
MAX_TURNS = 30


@dataclass
class User:
    """A simulated user's dialogue with the agent, whose role in it is "assistant".

    `speak` gives the next message for the dialogue so far, or None if there is no more to say.
    """

    speak: Callable[[list[Message]], str | None]
    max_turns: int = MAX_TURNS
    usage: Counter[str] = field(default_factory=Counter)
    dialogue: list[Message] = field(default_factory=list)
    last_words: str = ""
    """The message with which the user stopped. The agent does not get it."""

    @property
    def is_out_of_turns(self) -> bool:
        return sum(each["role"] == "user" for each in self.dialogue) >= self.max_turns

    def open(self, given: Iterable[Message] = ()) -> str | None:
        """Hear a task's opening messages, and return the user's first if one is still needed."""
        self.dialogue = [
            {"role": each["role"], "content": text_of(each)}
            for each in given
            if each["role"] in ("user", "assistant") and not each.get("tool_calls")
        ]
        if self.dialogue and self.dialogue[-1]["role"] == "user":
            return None
        if (text := self._next()) is None:
            raise Unavailable("The simulated user stopped before it had said anything.")
        return text

    def reply_to(self, said: str) -> str | None:
        """Return the reply to the agent's message, or None if the conversation is over."""
        self.dialogue.append({"role": "assistant", "content": said})
        return None if self.is_out_of_turns else self._next()

    def _next(self) -> str | None:
        text = self.speak([dict(each) for each in self.dialogue])
        if text is None or STOP in text:
            self.last_words = text or ""
            return None
        self.dialogue.append({"role": "user", "content": text})
        return text
