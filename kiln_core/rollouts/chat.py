"""Let a person play the user against a model, in an episode that is already running."""

from concurrent.futures import CancelledError
from contextlib import suppress

from kiln_core.base.errors import KilnError
from kiln_core.llm.client import RETRIES
from kiln_core.llm.providers import ModelError
from kiln_core.rollouts.conversation import Conversation, Ending
from kiln_core.rollouts.episodes import WorldTools
from kiln_core.rollouts.models import agent_model
from kiln_core.rollouts.single import Transcript
from kiln_core.worlds.episode import Episode
from kiln_core.worlds.settings import MAX_TOOL_ITERS, SYSTEM_PROMPT, TurnLimits
from kiln_sandbox import Cancel


class Chat:
    """A person's conversation with a model, whose calls are the episode's like any others."""

    def __init__(self, episode: Episode) -> None:
        own = (episode.task or {}).get("system_prompt")
        system = {"role": "system", "content": own or episode.world.system_prompt or SYSTEM_PROMPT}
        self.episode, self._tools = episode, WorldTools(episode)
        self.conversation = Conversation([system], self._tools, TurnLimits(MAX_TOOL_ITERS))

    @property
    def can_go_on(self) -> bool:
        """Whether it is the user's turn. A call that was stopped leaves a history with a gap."""
        messages = self.conversation.messages
        asked = sum(len(each.get("tool_calls") or ()) for each in messages)
        is_open = self.conversation.ended in (None, Ending.TASK_COMPLETE)
        return is_open and self.episode.alive and asked == len(self.conversation.calls)

    @property
    def has_every_call(self) -> bool:
        """Whether the model made all of the episode's calls."""
        return self._tools.calls_made == len(self.episode.steps)

    def say(self, model: str, text: str, cancel: Cancel) -> Transcript:
        """Send a message and wait for the answer. If no reply comes at all, it is taken back."""
        if not self.can_go_on:
            raise KilnError("This conversation is over. Start the episode again.")
        conversation, agent = self.conversation, agent_model(model, None, RETRIES, lambda: None)
        before = len(conversation.messages)
        with agent.open() as begin, suppress(CancelledError):
            conversation.go_on(text, begin(None, cancel), cancel)
        if len(conversation.messages) == before + 1:
            conversation.messages.pop()
            if conversation.error:
                raise ModelError(conversation.error.message)
        return Transcript(agent.name, conversation)
