"""Write requests and read replies in Anthropic's Messages API."""

import json
import re
from typing import Any

from kiln_core.base.chat_messages import Message, arguments_to_send, text_of
from kiln_core.base.model_problems import problem_of_finish
from kiln_core.llm.exchange import ModelReply, ModelRequest, token_usage
from kiln_core.llm.json_answers import closed
from kiln_core.llm.providers import Endpoint

PATH = "/v1/messages"
MAX_TOKENS = 16_000  # The API has no default.
BLOCKS = "content_blocks"
"""The key for a reply's own blocks if it has thinking, which must go back signed and in order."""


def headers(endpoint: Endpoint) -> dict[str, str]:
    return {"x-api-key": endpoint.key, "anthropic-version": "2023-06-01"}


def write(endpoint: Endpoint, model: str, request: ModelRequest) -> dict[str, Any]:
    turns: list[Message] = []
    body = {"model": model, "max_tokens": MAX_TOKENS, "messages": turns, **request.settings}
    system = []
    for message in request.messages:
        role = "assistant" if message["role"] == "assistant" else "user"
        if message["role"] == "system":
            system.append(text_of(message))
        elif turns and turns[-1]["role"] == role:  # One turn holds the results of all its calls.
            turns[-1]["content"] += _blocks(message)
        elif blocks := _blocks(message):  # The API refuses an empty turn, even one that it wrote.
            turns.append({"role": role, "content": blocks})
    if system:
        body["system"] = "\n\n".join(system)
    if request.tools:
        body["tools"] = [_tool(**tool["function"]) for tool in request.tools]
    if request.schema and (schema := closed(request.schema)):
        body["output_config"] = {"format": {"type": "json_schema", "schema": schema}}
    return body


def _tool(name: str, description: str, parameters: dict[str, Any]) -> Message:
    return {"name": name, "description": description, "input_schema": parameters}


def _blocks(message: Message) -> list[Message]:
    if message["role"] == "tool":
        result = {"type": "tool_result", "tool_use_id": message["tool_call_id"]}
        return [result | {"content": text_of(message), "is_error": bool(message.get("is_error"))}]
    if BLOCKS in message:
        return list(message[BLOCKS])
    content = message.get("content")
    parts = content if isinstance(content, list) else [text_of(message)]
    blocks = [block for block in map(_block, parts) if block.get("text") != ""]
    for call in message.get("tool_calls", ()):
        use = {"type": "tool_use", "id": call["id"], "name": call["function"]["name"]}
        blocks.append(use | {"input": arguments_to_send(call)})
    return blocks


def _block(part: Any) -> Message:
    """Turn a part of a message into a block. One of an unknown kind is left to the API to judge."""
    match part:
        case str(text) | {"text": str(text)}:
            return {"type": "text", "text": text if text.strip() else ""}
        case {"image_url": {"url": str(url)} | str(url)}:
            if inline := re.fullmatch("data:([^;,]+);base64,(.*)", url, re.DOTALL):
                source = {"type": "base64", "media_type": inline[1], "data": inline[2]}
                return {"type": "image", "source": source}
            return {"type": "image", "source": {"type": "url", "url": url}}
    return part if isinstance(part, dict) else {"type": "text", "text": str(part)}


def read(body: Any) -> ModelReply:
    """Read a reply that has status 200. An unexpected shape may raise any exception."""
    blocks = body["content"]
    text, thinking = (
        "".join(block[kind] for block in blocks if block["type"] == kind)
        for kind in ("text", "thinking")
    )
    message: Message = {"role": "assistant", "content": text or None}
    if calls := [_call(block) for block in blocks if block["type"] == "tool_use"]:
        message["tool_calls"] = calls
    if thinking:
        message["reasoning_content"] = thinking
    if any(block["type"] not in ("text", "tool_use") for block in blocks):
        message[BLOCKS] = blocks
    reason = body.get("stop_reason") or ""
    reply = ModelReply(message, _usage(body.get("usage") or {}), {"finish_reason": reason})
    if problem := problem_of_finish(reason):
        reply.problem, reply.explanation = problem, f"the answer was cut short ({reason})"
    return reply


def _call(block: Message) -> Message:
    function = {"name": block["name"], "arguments": json.dumps(block["input"], ensure_ascii=False)}
    return {"id": block["id"], "type": "function", "function": function}


def _usage(usage: dict[str, Any]) -> dict[str, int]:
    inputs = ("input_tokens", "cache_creation_input_tokens", "cache_read_input_tokens")
    thinking = (usage.get("output_tokens_details") or {}).get("thinking_tokens") or 0
    read = sum(usage.get(name) or 0 for name in inputs)
    return token_usage(read, usage.get("output_tokens") or 0, thinking)
