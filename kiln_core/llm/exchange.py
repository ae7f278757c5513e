"""A request to a model and its reply, in a form that no provider owns."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from kiln_core.base.chat_messages import Message
from kiln_core.base.faults import Asker
from kiln_core.base.model_problems import ModelProblem


@dataclass(frozen=True)
class ModelRequest:
    """A request to a model. `messages` and `tools` are as in OpenAI's Chat Completions API."""

    messages: Sequence[Message]
    asker: Asker
    tools: Sequence[Message] = ()
    settings: Mapping[str, Any] = field(default_factory=dict)
    """Further fields of the request's body, such as `temperature`."""
    schema: dict[str, Any] | None = None
    """A JSON schema for the server to hold the answer to, if it can."""

    @property
    def suspect_settings(self) -> list[str]:
        """The settings that a refusal may blame. By an agent's second turn they have worked."""
        return [] if self.asker == "agent" else list(self.settings)


@dataclass
class ModelReply:
    """The reply to a request. A failure is not raised: `problem` and `explanation` describe it."""

    message: Message | None = None
    """What the model wrote, as it came, even if it is not whole."""
    usage: dict[str, int] = field(default_factory=dict)
    details: dict[str, Any] = field(default_factory=dict)
    """What came beside the message, such as `finish_reason` and `logprobs`."""
    problem: ModelProblem | None = None
    explanation: str = ""
    retry_after: float | None = None


def token_usage(read: int, written: int, thinking: int = 0) -> dict[str, int]:
    """Name a reply's token counts. `written` includes `thinking`."""
    if not read + written:
        return {}
    usage = {"input_tokens": read, "output_tokens": written, "total_tokens": read + written}
    return usage | {"reasoning_tokens": thinking} if thinking else usage
