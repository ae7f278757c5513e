"""The agent loop: ask a model, make the calls that it asks for, and ask again."""

from collections import Counter
from collections.abc import Callable, Sequence
from concurrent.futures import CancelledError
from dataclasses import dataclass, field
from enum import StrEnum, auto
from typing import Any, Protocol

from kiln_core.base.chat_messages import Message, arguments_of, text_of, without_thinking
from kiln_core.base.faults import RECORDED_AS, Asker, fault_of_request
from kiln_core.base.model_problems import ModelProblem
from kiln_core.calls.results import CallResult
from kiln_core.llm.exchange import ModelReply
from kiln_core.rows.results import RowError
from kiln_core.worlds.settings import TurnLimits
from kiln_sandbox import Cancel

Ask = Callable[[Sequence[Message], Sequence[Message], Asker], ModelReply]
"""Gets a model's reply to the messages so far, given the tools' definitions."""


class Ending(StrEnum):
    """How a conversation ended, where that was the agent's own doing."""

    TASK_COMPLETE = auto()
    MAX_TOKENS_REACHED = auto()
    CONTEXT_WINDOW_OVERFLOW = auto()
    MAX_TOOL_ITERATIONS_REACHED = auto()
    MAX_TOOL_CALLS_REACHED = auto()
    MAX_MESSAGES_REACHED = auto()
    UNREADABLE_TOOL_CALL = auto()
    MODEL_REFUSED = auto()
    REQUEST_REFUSED = auto()
    WORLD_STOPPED = auto()


ENDINGS_IN_WORDS: dict[str, str] = {
    Ending.TASK_COMPLETE: "the model answered",
    Ending.MAX_TOKENS_REACHED: "its reply was cut off at max_tokens",
    Ending.CONTEXT_WINDOW_OVERFLOW: "it ran out of context",
    Ending.MAX_TOOL_ITERATIONS_REACHED: "it reached max_tool_iters",
    Ending.MAX_TOOL_CALLS_REACHED: "it reached max_tool_calls",
    Ending.MAX_MESSAGES_REACHED: "it reached max_messages",
    Ending.UNREADABLE_TOOL_CALL: "the server could not read its tool call",
    Ending.MODEL_REFUSED: "it refused to answer",
    Ending.REQUEST_REFUSED: "the server refused a later turn",
    Ending.WORLD_STOPPED: "its call crashed or hung the world",
}
_ENDING_OF = {
    ModelProblem.CUT_OFF: Ending.MAX_TOKENS_REACHED,
    ModelProblem.CONTEXT_FULL: Ending.CONTEXT_WINDOW_OVERFLOW,
    ModelProblem.TOO_LONG: Ending.CONTEXT_WINDOW_OVERFLOW,
    ModelProblem.UNREADABLE: Ending.UNREADABLE_TOOL_CALL,
    ModelProblem.DECLINED: Ending.MODEL_REFUSED,
    ModelProblem.BAD_REQUEST: Ending.REQUEST_REFUSED,
}


@dataclass
class ToolAnswer:
    """What the agent is told of one call, and what became of that call."""

    text: str
    is_error: bool = False
    has_bad_arguments: bool = False
    printed: str = ""
    outside_error: RowError | None = None
    """Set if a service or our machinery failed, which ends the conversation with no score."""
    used: tuple[str, ...] = ()
    """The models, servers and libraries that the call used, which a resume compares."""
    result: CallResult | None = None
    """The whole result, if a code tool was called."""


class Toolbox(Protocol):
    """The tools of one conversation."""

    @property
    def definitions(self) -> Sequence[Message]:
        """The tools as OpenAI's API declares them."""

    def call(self, name: str, arguments: dict[str, Any], cancel: Cancel) -> ToolAnswer:
        """Call a tool that is among the definitions."""


def definition_of(name: str, description: str, parameters: dict[str, Any]) -> Message:
    """Declare a tool as OpenAI's API does."""
    function = {"name": name, "description": description, "parameters": parameters}
    return {"type": "function", "function": function}


@dataclass
class Conversation:
    """One agent's messages, which hold what it wrote and what it was sent, and nothing else."""

    messages: list[Message]
    toolbox: Toolbox
    limits: TurnLimits
    replies: list[dict[str, Any]] = field(default_factory=list)
    """For each message of the model's, its `finish_reason`, `usage` and any `logprobs`."""
    calls: list[tuple[Message, ToolAnswer]] = field(default_factory=list)
    usage: Counter[str] = field(default_factory=Counter)
    ended: Ending | None = None
    explanation: str = ""
    """The server's words, if it refused a request through the agent's doing."""
    error: RowError | None = None
    """The failure of a service or of our machinery that cut the conversation short."""
    culprit: str | None = None

    @property
    def answer(self) -> str:
        """The model's last word without its thinking, or nothing if it had not got that far."""
        last = self.messages[-1]
        is_unfinished = self.ended is Ending.UNREADABLE_TOOL_CALL or last.get("tool_calls")
        if not self.replies or last["role"] != "assistant" or is_unfinished:
            return ""
        return without_thinking(text_of(last)) or str(last.get("refusal") or "")

    def run(self, ask: Ask, cancel: Cancel) -> None:
        """Go on until the model answers or something ends it. `cancel` raises CancelledError."""
        while not (self.ended or self.error):
            asker: Asker = "agent" if self.replies else "opening"
            self._take(ask(self.messages, self.toolbox.definitions, asker), asker)
            if not (self.ended or self.error):
                self._make_calls(self.messages[-1]["tool_calls"], cancel)
                reached = self.limits.first_reached(len(self.replies), len(self.calls))
                self.ended = Ending(reached) if reached and not self.error else None

    def _take(self, reply: ModelReply, asker: Asker) -> None:
        self.usage.update(reply.usage)
        if reply.problem and (fault := fault_of_request(reply.problem, asker)).is_outside:
            self.error = RowError("", *RECORDED_AS[fault], reply.explanation)
            self.culprit = "model"
            return
        if reply.message is None:
            self.explanation = reply.explanation
        else:
            self.messages.append(reply.message)
            self.replies.append(reply.details | {"usage": reply.usage})
        if reply.problem:
            self.ended = _ENDING_OF[reply.problem]
        elif not self.messages[-1].get("tool_calls"):
            self.ended = Ending.TASK_COMPLETE

    def _make_calls(self, calls: list[Message], cancel: Cancel) -> None:
        """Make a turn's calls in the order asked for, so that a turn always has one effect."""
        for place, call in enumerate(calls):
            answer = self._answer(call, place, cancel)
            if cancel.is_set():
                raise CancelledError
            if answer.outside_error:
                self.error, self.culprit = answer.outside_error, "tool"
                return
            self.calls.append((call, answer))
            message = {"role": "tool", "tool_call_id": call["id"], "content": answer.text}
            self.messages.append(message | {"is_error": True} if answer.is_error else message)

    def _answer(self, call: Message, place: int, cancel: Cancel) -> ToolAnswer:
        name = call["function"]["name"]
        if refusal := self.limits.refusal_of(place):
            return ToolAnswer(refusal, True)
        if all(tool["function"]["name"] != name for tool in self.toolbox.definitions):
            return ToolAnswer(f"Unknown tool: {name}", True)
        if (arguments := arguments_of(call)) is None:
            refusal = "This call was not made: its arguments are not a JSON object."
            return ToolAnswer(refusal, True, has_bad_arguments=True)
        return self.toolbox.call(name, arguments, cancel)
