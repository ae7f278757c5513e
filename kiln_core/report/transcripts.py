"""Read OpenAI-style messages leniently, since a report must show a malformed trace too."""

from collections.abc import Sequence
from typing import Any

import msgspec

from kiln_core.base.chat_messages import Message
from kiln_core.base.words import counted
from kiln_core.report.cell_values import plain, shown
from kiln_core.views.blocks import Block, Note, Text


def messages_in(value: Any) -> list[Message]:
    """Return the messages that a value holds, perhaps as JSON text, or else an empty list."""
    if isinstance(value, str) and value.startswith("["):
        try:
            value = msgspec.json.decode(value)
        except (msgspec.DecodeError, RecursionError, UnicodeError):
            return []
    if hasattr(value, "tolist"):  # As pandas reads a list from Parquet.
        value = plain(value)
    if isinstance(value, list) and all(isinstance(item, dict) and "role" in item for item in value):
        return value
    return []


def content_of(message: Message) -> str:
    content = message.get("content") or ""
    parts = content if isinstance(content, list) else [content]
    texts = [part.get("text", part) if isinstance(part, dict) else part for part in parts]
    return "\n".join(map(shown, texts))


def _call(call: Any) -> str:
    match call:
        case {"function": {"name": str(name), "arguments": str(arguments)}}:
            return f"→ {name}({arguments})"
    return f"→ {shown(call)}"


def message_blocks(messages: Sequence[Message], most: int, limit: int) -> list[Block]:
    """Make a block for each message. A long transcript keeps its start and its end."""
    if len(messages) > most:
        gap = Note(f"… {counted(len(messages) - most, 'message')} …")
        start, end = messages[: most // 2], messages[-most // 2 :]
        return [*message_blocks(start, most, limit), gap, *message_blocks(end, most, limit)]
    blocks: list[Block] = []
    for message in messages:
        calls = message.get("tool_calls")
        parts = [content_of(message), *map(_call, calls if isinstance(calls, list) else [])]
        tone = "bad" if message.get("is_error") else ""
        if thoughts := message.get("reasoning_content"):
            blocks.append(Text("reasoning", shown(thoughts), "muted", limit))
        blocks.append(Text(str(message["role"]), "\n".join(filter(None, parts)), tone, limit))
    return blocks
