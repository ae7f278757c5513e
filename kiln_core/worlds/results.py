"""The result of a rollout in AgentWorldModelEnv, and its messages in OpenAI's form."""

import json
from collections.abc import Iterator
from enum import StrEnum, auto
from typing import Any

from pydantic import BaseModel, Field, InstanceOf

from kiln_core.base.chat_messages import Message, without_thinking
from kiln_core.base.words import counted
from kiln_core.views.blocks import Block, Card, Fold, Note, Text
from kiln_core.views.view import View
from kiln_core.worlds.changes import Changes
from kiln_core.worlds.shown import (
    TRACEBACK_CHARS,
    badge,
    call_block,
    returned_block,
    spelled_call,
)
from kiln_core.worlds.verdict import reward_label
from kiln_sandbox import Failure

TEXT_CHARS = 8000


class TerminationReason(StrEnum):
    """Why the agent's loop ended. TASK_COMPLETE means that it stopped, not that it was right."""

    NOT_TERMINATED = auto()
    TASK_COMPLETE = auto()
    MAX_TOKENS_REACHED = auto()
    CONTEXT_WINDOW_OVERFLOW = auto()
    MAX_TOOL_ITERATIONS_REACHED = auto()
    MAX_TOOL_CALLS_REACHED = auto()
    MAX_MESSAGES_REACHED = auto()
    RECURSION_DEPTH_EXCEEDED = auto()
    TIMEOUT = auto()
    CONNECTION_ERROR = auto()
    AUTH_ERROR = auto()
    THROTTLED = auto()
    UNCLASSIFIED_ERROR = auto()


class RewardResult(BaseModel):
    reward: float
    info: dict[str, Any] = Field(default_factory=dict)


class RolloutResult(View, BaseModel):
    """The result of one rollout.

    `messages` are the new ones, in Strands' form. `trace` has all of them, in OpenAI's.
    """

    messages: list[Message] = Field(default_factory=list)
    metrics: dict[str, Any] = Field(default_factory=dict)
    reward_result: RewardResult | None = None
    termination_reason: TerminationReason = TerminationReason.NOT_TERMINATED
    rollout: Any = None
    """The tokens, from a model that records them."""
    scenario: str = ""
    system_prompt: str | None = None
    conversation_history: list[Message] = Field(default_factory=list)
    changes: InstanceOf[Changes] | None = Field(default=None, exclude=True)
    error: str | None = None
    """What the model or the loop raised, unless it was one of the loop's limits."""
    world_failure: Failure | None = None
    """What stopped the world before the agent had finished: a crash, a hang or our machinery."""
    tool_failures: dict[str, str] = Field(default_factory=dict)
    """The tracebacks of endpoints that raised, by the call's id. The agent saw status 500."""

    @property
    def final_response(self) -> str | None:
        return self.get_final_response()

    def get_final_response(self, *, raw: bool = False) -> str | None:
        """Return the last text if it is the agent's, without its thinking unless `raw`."""
        for message in reversed(self.messages):
            if (text := "".join(_texts(message)[-1:])).strip():
                text = text if raw else without_thinking(text)
                return text or None if message.get("role") == "assistant" else None
        return None

    @property
    def trace(self) -> list[Message]:
        system = [{"role": "system", "content": self.system_prompt}] if self.system_prompt else []
        return [*system, *as_openai_messages([*self.conversation_history, *self.messages])]

    def as_row(self) -> dict[str, Any]:
        """Return a scorer's arguments: `scorer(**result.as_row())`, or a row for `score_rows`."""
        asked = "\n".join(_texts(self.messages[0])) if self.messages else ""
        return {"output": self.final_response or "", "trace": self.trace, "task_input": asked}

    @property
    def label(self) -> str:
        if self.reward_result is None:
            return "not verified"
        if self.reward_result.info.get("status") == "error":
            return "verifier failed"
        return reward_label(self.reward_result.reward)

    @property
    def summary(self) -> str:
        calls = counted(self.metrics.get("tool_calls", 0), "tool call")
        reward = f"reward {self.reward_result.reward:g}, " if self.reward_result else ""
        return f"{reward}{calls}, ended by {self.termination_reason}"

    def _conversation(self) -> Iterator[Block]:
        """Show what was said, and each call with its result."""
        messages = [*self.conversation_history, *self.messages]
        blocks = [(m["role"], block) for m in messages for block in m.get("content", ())]
        for place, (role, block) in enumerate(blocks):
            if use := block.get("toolUse"):
                later = (blocks[n][1].get("toolResult", {}) for n in range(place, len(blocks)))
                result = next((r for r in later if r.get("toolUseId") == use["toolUseId"]), None)
                yield call_block(
                    spelled_call(use["name"], use["input"]),
                    _output(result) if result else "(no result)",
                    result is not None and result.get("status") == "error",
                    self.tool_failures.get(use["toolUseId"]),
                )
            elif text := block.get("text"):
                yield Text(role, text, limit=TEXT_CHARS)
            elif thought := _thought(block):
                yield Fold("thinking", (), thought, [Text("", thought, limit=TEXT_CHARS)])

    def __repr__(self) -> str:
        return f"<rollout in {self.scenario}: {self.label}, {self.summary}>"

    def blocks(self) -> Iterator[Block]:
        body = list(self._conversation())
        if self.error:
            body.append(Text("", self.error, "bad", TRACEBACK_CHARS))
        if self.world_failure:
            doubt = (
                "The world stopped during this episode, so the reward may not be the agent's doing."
            )
            body += [Note(doubt, "warning"), Text("", self.world_failure.traceback, "bad")]
        if self.changes is not None:
            body += self.changes.blocks()
        info = self.reward_result.info if self.reward_result else {}
        if "error" in info:
            body.append(Text("", info.get("traceback", info["error"]), "bad", TRACEBACK_CHARS))
        elif "verification_result" in info:
            body.append(returned_block(info["verification_result"]))
        yield Card(f"Rollout in {self.scenario}", [badge(self.label)], self.summary, body)


def _texts(message: Message) -> list[str]:
    return [block["text"] for block in message.get("content") or () if "text" in block]


def _thought(block: Message) -> str:
    return str(block.get("reasoningContent", {}).get("reasoningText", {}).get("text", ""))


def _output(result: Message) -> str:
    parts = result.get("content", ())
    return "\n".join(p["text"] if "text" in p else json.dumps(p.get("json")) for p in parts)


def as_openai_messages(messages: list[Message]) -> list[Message]:
    """Convert Strands' messages to OpenAI's."""
    return [converted for each in messages for converted in _as_openai(each)]


def _as_written(arguments: Any) -> str:
    """Spell a call's arguments. Those of a call that was cut off are text already."""
    return arguments if isinstance(arguments, str) else json.dumps(arguments, ensure_ascii=False)


def _as_openai(message: Message) -> list[Message]:
    blocks = message.get("content") or ()
    converted: list[Message] = [
        {"role": "tool", "tool_call_id": result["toolUseId"], "content": _output(result)}
        for block in blocks
        if (result := block.get("toolResult"))
    ]
    own: Message = {"role": message["role"], "content": "\n".join(_texts(message)) or None}
    if thought := "".join(map(_thought, blocks)):
        own["reasoning_content"] = thought
    if uses := [block["toolUse"] for block in blocks if "toolUse" in block]:
        own["tool_calls"] = [
            {
                "id": use["toolUseId"],
                "type": "function",
                "function": {
                    "name": use["name"],
                    "arguments": _as_written(use["input"]),
                },
            }
            for use in uses
        ]
    return [*converted, own] if own["content"] or uses or thought else converted
