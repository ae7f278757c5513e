"""Read OpenAI-style messages, which is the form that every transcript has."""

import json
from typing import Any

Message = dict[str, Any]


def text_of(message: Message) -> str:
    """Return a message's text, whether its content is a string or a list of parts."""
    content = message.get("content") or ""
    if not isinstance(content, list):
        return str(content)
    texts = (part.get("text") if isinstance(part, dict) else part for part in content)
    return "".join(text for text in texts if isinstance(text, str))


def without_thinking(text: str) -> str:
    """Drop the thinking that local models leave in their text.

    The opening tag may be missing, because some chat templates write it into the prompt. Thinking
    that is never closed leaves no answer.
    """
    if "</think>" in text:
        text = text.rpartition("</think>")[2].lstrip()
    return "" if text.lstrip().startswith("<think>") else text


def arguments_of(call: Message) -> dict[str, Any] | None:
    """Parse a tool call's arguments, or return None if they are not a JSON object."""
    try:
        arguments = json.loads(call["function"]["arguments"].strip() or "{}")
    except (ValueError, RecursionError):
        return None
    return arguments if isinstance(arguments, dict) else None


def arguments_to_send(call: Message) -> dict[str, Any]:
    """Return a call's arguments for a history, which servers refuse unless they are an object."""
    arguments = arguments_of(call)
    written = call["function"]["arguments"]
    return {"__malformed_arguments__": written} if arguments is None else arguments
