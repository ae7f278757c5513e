"""Replies that Strands would take for something the model did not say."""

import json
from collections import Counter
from typing import Any

from strands.hooks import BeforeToolCallEvent, HookRegistry

from kiln_core.llm.providers import ModelError
from kiln_core.worlds.shown import brief

CUT_OFF = ("abort", "error", "content_filter", "insufficient_system_resource")
MALFORMED = "__malformed_arguments__"
"""Holds the text of such arguments. Servers refuse a history in which they are not an object."""


def checked_reply(reply: Any) -> Any:
    """Strands reads a reply with no message as an agent that has finished, which earns a zero."""
    choice = next(iter(getattr(reply, "choices", None) or ()), None)
    if choice is None or getattr(choice, "message", None) is None:
        body = reply.to_dict(warnings=False) if hasattr(reply, "to_dict") else reply
        raise ModelError(f"The reply is not a chat completion: {brief(str(body), 300)}")
    if choice.finish_reason in CUT_OFF:
        raise ModelError(f"The service cut its reply off, with {choice.finish_reason!r}.")
    for call in choice.message.tool_calls or ():
        if _is_malformed(text := call.function.arguments):
            call.function.arguments = json.dumps({MALFORMED: text})
    return reply


def _is_malformed(text: object) -> bool:
    if not isinstance(text, str) or not text.strip():
        return False
    try:
        return not isinstance(json.loads(text), dict)
    except (ValueError, RecursionError):
        return True


class RefuseMalformed:
    """Strands would make the call with no arguments."""

    def __init__(self) -> None:
        self.by_tool: Counter[str] = Counter()

    def register_hooks(self, registry: HookRegistry, **kwargs: Any) -> None:
        registry.add_callback(BeforeToolCallEvent, self._admit)

    def _admit(self, event: BeforeToolCallEvent) -> None:
        if isinstance(arguments := event.tool_use["input"], dict) and MALFORMED in arguments:
            event.cancel_tool = "This call was not made: its arguments are not a JSON object."
            self.by_tool[event.tool_use["name"]] += 1


def as_written(trace: list[dict[str, Any]]) -> list[dict[str, Any]]:
    """Put the model's own text back in each malformed call."""
    for message in trace:
        for call in message.get("tool_calls", ()):
            if (text := call["function"]["arguments"]).startswith(f'{{"{MALFORMED}": "'):
                call["function"]["arguments"] = json.loads(text)[MALFORMED]
    return trace
