"""Fill a prompt template as Kiln does. This runs in the sandbox, so it imports only Jinja.

Jinja's own sandbox hides Python's internals, but bounds neither time nor memory.
"""

import json
import re
from collections.abc import Iterator
from contextlib import suppress
from functools import lru_cache
from typing import Any

from jinja2 import StrictUndefined, TemplateSyntaxError
from jinja2.sandbox import SandboxedEnvironment

MAX_PROMPT_CHARS = 10_000_000
ANSWER_TOOL = "task_response"  # How Kiln's traces carry a structured answer.
MEDIA = re.compile(r"[A-Za-z0-9+/]{2000,}=*")  # An image's base64 would only fill the context.


def render(prompt: str, values: dict[str, Any]) -> str:
    try:
        text = _compiled(prompt).render(values)
    except TemplateSyntaxError as error:
        raise ValueError(f"line {error.lineno}: {error.message}") from None
    if len(text) > MAX_PROMPT_CHARS:
        raise ValueError(f"it has {len(text):,} characters; the limit is {MAX_PROMPT_CHARS:,}")
    return text


def format_trace(trace: object) -> str:
    """Write a trace as the transcript that Kiln shows its judges, with what Kiln drops kept."""
    if not isinstance(trace, list) or not all(isinstance(m, dict) and "role" in m for m in trace):
        raise ValueError("format_trace takes a list of messages, each with a role")
    calls = [call for message in trace for call in message.get("tool_calls") or ()]
    called = {call.get("id"): call["function"]["name"] for call in reversed(calls)}
    return "\n\n".join(
        f"{label}:\n<{message['role']}_{tag}>\n{text}\n</{message['role']}_{tag}>"
        for message in trace
        for label, tag, text in _sections(message, called)
        if text
    )


def _sections(message: dict[str, Any], called: dict[str, str]) -> Iterator[tuple[str, str, Any]]:
    role = message["role"]
    reasoning = message.get("reasoning_content") or message.get("reasoning")
    content = _text(message.get("content"))
    if role == "tool":
        name = called.get(message.get("tool_call_id") or "")
        yield (
            f"tool result from {name}" if name else "tool result",
            "tool_message",
            _output(content),
        )
        return
    functions = [call["function"] for call in message.get("tool_calls") or ()]
    answers = [f["arguments"] for f in functions if f["name"] == ANSWER_TOOL]
    requests = [
        f"- Tool Name: {f['name']}\n- Arguments: {f['arguments']}"
        for f in functions
        if f["name"] != ANSWER_TOOL
    ]
    yield f"{role} reasoning", "reasoning_message", reasoning
    yield role, "message", content
    yield f"{role} refusal", "refusal", message.get("refusal")
    yield from ((role, "message", answer) for answer in answers)
    yield f"{role} requested tool calls", "requested_tool_calls", "\n\n".join(requests)


def _text(content: Any) -> str:
    """Write content of any shape as text. A part that is not text is written as JSON."""
    match content:
        case None | str():
            return content or ""
        case list():
            return "\n".join(map(_text, content))
        case {"text": str(text)}:
            return text
    return MEDIA.sub("(data left out)", json.dumps(content, ensure_ascii=False, default=str))


def _output(content: str) -> str:
    """Unwrap the {"output": ...} in which a Kiln task that is called as a tool answers."""
    with suppress(ValueError):
        match json.loads(content):
            case {"output": str(output), **rest} if output and not rest:
                return output
    return content or "(empty)"


_environment = SandboxedEnvironment(undefined=StrictUndefined, trim_blocks=True, lstrip_blocks=True)
_environment.filters.update(fromjson=lambda text: json.loads(text), format_trace=format_trace)
_compiled = lru_cache(maxsize=8)(_environment.from_string)
