"""Write requests and read replies in OpenAI's Chat Completions API, as many servers speak it."""

import json
import secrets
from typing import Any

from kiln_core.base.chat_messages import Message, arguments_of, arguments_to_send, text_of
from kiln_core.base.model_problems import ModelProblem, problem_of_finish
from kiln_core.llm.exchange import ModelReply, ModelRequest, token_usage
from kiln_core.llm.json_answers import is_strict
from kiln_core.llm.providers import Endpoint

PATH = "/chat/completions"
# A provider needs its own reasoning fields back, and a strict one refuses any field that it does
# not know. So each of these goes back only if it came, and nothing else goes back.
SENT_BACK = {
    *("role", "content", "name", "tool_call_id", "refusal", "extra_content", "thinking_blocks"),
    *("reasoning", "reasoning_content", "reasoning_details"),
}


def headers(endpoint: Endpoint) -> dict[str, str]:
    return {"Authorization": f"Bearer {endpoint.key}"} if endpoint.key else {}


def write(endpoint: Endpoint, model: str, request: ModelRequest) -> dict[str, Any]:
    body = {"model": model, "messages": [_to_send(each) for each in request.messages]}
    body |= request.settings
    if endpoint.provider in ("openai", "azure_openai") and "max_tokens" in body:
        body["max_completion_tokens"] = body.pop("max_tokens")  # Newer models refuse the old name.
    if request.tools:
        body["tools"] = request.tools
    if schema := request.schema:
        wanted = {"name": "answer", "schema": schema, "strict": is_strict(schema)}
        return body | {"response_format": {"type": "json_schema", "json_schema": wanted}}
    return body


def _to_send(message: Message) -> Message:
    sent = {key: value for key, value in message.items() if key in SENT_BACK and value is not None}
    if calls := message.get("tool_calls"):
        sent["tool_calls"] = [_call_to_send(call) for call in calls]
    sent.setdefault("content", None if calls else "")  # Only beside calls may it be null.
    return sent


def _call_to_send(call: Message) -> Message:
    function = call["function"]
    if arguments_of(call) is None or not function["arguments"].strip():
        function = function | {"arguments": json.dumps(arguments_to_send(call))}
    return {key: value for key, value in call.items() if key != "index"} | {"function": function}


def read(body: Any) -> ModelReply:
    """Read a reply that has status 200. An unexpected shape may raise any exception."""
    details = dict(body["choices"][0])
    details.pop("index", None)
    reasons = (details.get(name) for name in ("finish_reason", "native_finish_reason"))
    reason = ", ".join(dict.fromkeys(str(each) for each in reasons if each))
    problem = problem_of_finish(reason)
    written = details.pop("message", None) or ({} if problem else body["message"])
    message = {"role": "assistant", "content": None}
    message |= {key: value for key, value in written.items() if value not in (None, [])}
    reply = ModelReply(message, _usage(body.get("usage") or {}))
    if calls := written.get("tool_calls"):
        reply.message = message | {"tool_calls": _calls(calls)}
    reply.details = {key: value for key, value in details.items() if value is not None}
    if problem:
        reply.problem, reply.explanation = problem, f"the answer was cut short ({reason})"
    elif refusal := message.get("refusal"):
        reply.problem, reply.explanation = ModelProblem.DECLINED, f"the model refused: {refusal}"
    elif not (reason or reply.usage or calls or text_of(message)):
        reply.problem, reply.explanation = ModelProblem.DOWN, "its reply is empty"
    return reply


def _calls(calls: list[Message]) -> list[Message]:
    """Give each call the id, the type and the arguments as text that some servers leave out."""
    whole: dict[str, Message] = {}
    for call in calls:
        function = call["function"]
        if not isinstance(arguments := function.get("arguments"), str):
            arguments = "" if arguments is None else json.dumps(arguments, ensure_ascii=False)
        id = str(call.get("id") or "")
        if not id or id in whole:
            id = secrets.token_hex(5)[:9]  # Mistral's templates take only nine letters and digits.
        function = function | {"name": str(function.get("name") or ""), "arguments": arguments}
        whole[id] = call | {"id": id, "type": "function", "function": function}
    return list(whole.values())


def _usage(usage: dict[str, Any]) -> dict[str, int]:
    read, written, total = (
        int(usage.get(f"{name}_tokens") or 0) for name in ("prompt", "completion", "total")
    )
    read = read or max(0, total - written)
    unlisted = max(0, total - read - written)  # Gemini counts thinking only in the total.
    thinking = (usage.get("completion_tokens_details") or {}).get("reasoning_tokens")
    return token_usage(read, written + unlisted, int(thinking or (unlisted if written else 0)))
