"""Let a Strands model take part in our own loop, through its public `stream` method alone."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

from kiln_core.base.chat_messages import Message, arguments_to_send, text_of
from kiln_core.base.model_problems import ModelProblem, problem_of_exception, problem_of_finish
from kiln_core.llm.exchange import ModelReply, ModelRequest, token_usage


class StrandsAdapter:
    """One conversation's use of a Strands model."""

    def __init__(self, model: Any) -> None:
        self._model = model
        #: The model's own blocks for its messages, by place. They may hold signatures.
        self._written: dict[int, list[Message]] = {}

    async def reply(self, request: ModelRequest) -> ModelReply:
        system = "\n".join(text_of(each) for each in request.messages if each["role"] == "system")
        stream = _StreamedReply()
        try:
            async for event in self._model.stream(
                self._history(request.messages),
                [_spec(**tool["function"]) for tool in request.tools] or None,
                system or None,
                system_prompt_content=[{"text": system}] if system else None,
                invocation_state={"replies": sum(n < len(request.messages) for n in self._written)},
                model_state={},
            ):
                stream.take(event)
        except Exception as error:
            limits = () if request.asker == "agent" else ("max_tokens", "temperature", "top_p")
            problem = problem_of_exception(error, limits)
            return ModelReply(problem=problem, explanation=f"{type(error).__name__}: {error}")
        self._written[len(request.messages)] = stream.blocks
        return stream.reply()

    def _history(self, messages: Sequence[Message]) -> list[Message]:
        history: list[Message] = []
        for place, message in enumerate(messages):
            if message["role"] == "tool":
                status = "error" if message.get("is_error") else "success"
                result = {"toolUseId": message["tool_call_id"], "status": status}
                if messages[place - 1]["role"] != "tool":
                    history.append({"role": "user", "content": []})
                content = [{"text": message["content"]}]
                history[-1]["content"].append({"toolResult": result | {"content": content}})
            elif message["role"] != "system":
                blocks = self._written.get(place) or _blocks(message)
                history.append({"role": message["role"], "content": list(blocks)})
        return history


def _spec(name: str, description: str, parameters: dict[str, Any]) -> Message:
    return {"name": name, "description": description, "inputSchema": {"json": parameters}}


def _blocks(message: Message) -> list[Message]:
    uses = [{"toolUse": _use(call)} for call in message.get("tool_calls", ())]
    return [{"text": text}, *uses] if (text := text_of(message)) else [*uses]


def _use(call: Message) -> Message:
    name = call["function"]["name"]
    return {"toolUseId": call["id"], "name": name, "input": arguments_to_send(call)}


@dataclass
class _StreamedReply:
    """A reply built from a model's events, as Strands' blocks and as an OpenAI message."""

    blocks: list[Message] = field(default_factory=list)
    calls: list[Message] = field(default_factory=list)
    stop_reason: str = ""
    usage: dict[str, int] = field(default_factory=dict)
    _open: dict[str, Any] = field(default_factory=dict)

    def take(self, event: Message) -> None:
        match event:
            case {"contentBlockStart": {"start": {"toolUse": dict(use)}}}:
                self._open |= use
            case {"contentBlockDelta": {"delta": {"reasoningContent": dict(parts)}}}:
                for name, part in parts.items():
                    self._add("thinking" if name == "text" else name, part)
            case {"contentBlockDelta": {"delta": {"toolUse": dict(use)}}}:
                self._add("input", use.get("input") or "")
                self._open = use | self._open
            case {"contentBlockDelta": {"delta": {"text": str(text)}}}:
                self._add("text", text)
            case {"contentBlockStop": _}:
                self._close_block()
            case {"messageStop": {"stopReason": str(reason)}}:
                self.stop_reason = reason
            case {"metadata": {"usage": dict(usage)}}:
                self.usage = token_usage(usage.get("inputTokens", 0), usage.get("outputTokens", 0))

    def _add(self, name: str, part: Any) -> None:
        goes_on = name in self._open and isinstance(part, str | bytes)
        self._open[name] = self._open[name] + part if goes_on else part

    def _close_block(self) -> None:
        parts, self._open = self._open, {}
        carried = {name: parts[name] for name in ("providerData",) if name in parts}
        if parts.get("thinking") or "signature" in parts:
            thought = {"text": parts.get("thinking", "")}
            thought |= {name: parts[name] for name in ("signature",) if name in parts}
            self.blocks.append({"reasoningContent": {"reasoningText": thought} | carried})
        elif redacted := parts.get("redactedContent"):
            self.blocks.append({"reasoningContent": {"redactedContent": redacted} | carried})
        if parts.get("text"):
            self.blocks.append({"text": parts["text"]})
        if "name" in parts:
            function = {"name": parts["name"] or "", "arguments": parts.get("input", "")}
            id = parts.get("toolUseId") or f"call_{len(self.calls)}"
            self.calls.append({"id": id, "type": "function", "function": function})
            signed = {name: parts[name] for name in ("reasoningSignature",) if name in parts}
            self.blocks.append({"toolUse": _use(self.calls[-1]) | signed})

    def reply(self) -> ModelReply:
        self._close_block()
        text = "".join(block.get("text", "") for block in self.blocks)
        message: Message = {"role": "assistant", "content": text or None}
        thoughts = (block.get("reasoningContent", {}).get("reasoningText") for block in self.blocks)
        if thinking := "".join(thought["text"] for thought in thoughts if thought):
            message["reasoning_content"] = thinking
        if self.calls:
            message["tool_calls"] = self.calls
        reply = ModelReply(message, self.usage, {"finish_reason": self.stop_reason})
        if problem := problem_of_finish(self.stop_reason):
            reply.problem = problem
            reply.explanation = f"The model's answer was cut short ({self.stop_reason})."
        elif not (self.stop_reason or self.blocks):
            reply.problem, reply.explanation = ModelProblem.DOWN, "The model's reply is empty."
        return reply
