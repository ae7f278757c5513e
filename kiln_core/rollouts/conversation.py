"""The agent loop: ask a model, make the calls that it asks for, and ask again."""

from collections import Counter
from collections.abc import Callable, Sequence
from concurrent.futures import CancelledError
from dataclasses import dataclass, field, replace
from enum import StrEnum, auto
from typing import Any, NamedTuple, Protocol

from kiln_core.base.chat_messages import Message, arguments_of, text_of, without_thinking
from kiln_core.base.errors import KilnError, Misconfigured, Unavailable
from kiln_core.base.faults import RECORDED_AS, Asker, Fault, fault_of_exception, fault_of_request
from kiln_core.base.model_problems import ModelProblem
from kiln_core.calls.results import CallResult
from kiln_core.llm.exchange import ModelReply
from kiln_core.rollouts.user import User
from kiln_core.rows.results import RowError
from kiln_core.worlds.settings import TurnLimits
from kiln_sandbox import Cancel

Ask = Callable[[Sequence[Message], Sequence[Message], Asker], ModelReply]
"""A function that gets a model's reply to the messages so far, given the tools' definitions."""
NEEDS_A_USER = "This task has only an instruction for a simulated user. Give user= (--user)."


class Speakers(NamedTuple):
    """The agent and the user of a conversation. With no user, the first answer ends it."""

    ask: Ask
    user: User | None = None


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
    USER_STOPPED = auto()
    MAX_TURNS_REACHED = auto()
    ENDING_TOOL_CALLED = auto()


ENDINGS_IN_WORDS: dict[str, str] = {
    Ending.TASK_COMPLETE: "the model answered",
    Ending.MAX_TOKENS_REACHED: "its reply was cut off at max_tokens",
    Ending.CONTEXT_WINDOW_OVERFLOW: "it ran out of context",
    Ending.MAX_TOOL_ITERATIONS_REACHED: "it reached the limit on rounds of tool calls",
    Ending.MAX_TOOL_CALLS_REACHED: "it reached the limit on tool calls",
    Ending.MAX_MESSAGES_REACHED: "it reached the limit on messages",
    Ending.UNREADABLE_TOOL_CALL: "the server could not read its tool call",
    Ending.MODEL_REFUSED: "it refused to answer",
    Ending.REQUEST_REFUSED: "the server refused a later turn",
    Ending.WORLD_STOPPED: "its call crashed or hung the world",
    Ending.USER_STOPPED: "the user ended the conversation",
    Ending.MAX_TURNS_REACHED: "it reached the limit on the user's turns",
    Ending.ENDING_TOOL_CALLED: "it called a tool that ends the conversation",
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
    """The failure of a service or of our machinery, which ends the conversation with no score."""
    used: tuple[str, ...] = ()
    """The models, servers and libraries that the call used, which a resume compares."""
    result: CallResult | None = None
    """The whole result, if a code tool was called."""
    ends: bool = False
    """Whether the conversation ends once this turn's results are in."""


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
    user: User | None = None
    said: list[str] = field(default_factory=list)
    """The messages with which the agent ended its turns, without its thinking."""

    @property
    def answer(self) -> str:
        """The model's final answer without its thinking, or "" if it did not get that far."""
        last = self.messages[-1] if self.messages else {"role": "user"}
        if self.said and (last["role"] != "assistant" or last.get("tool_calls")):
            return self.said[-1]
        is_unfinished = self.ended is Ending.UNREADABLE_TOOL_CALL or last.get("tool_calls")
        if not self.replies or last["role"] != "assistant" or is_unfinished:
            return ""
        return without_thinking(text_of(last)) or str(last.get("refusal") or "")

    def run(self, speakers: Speakers, cancel: Cancel) -> None:
        """Go on until the last answer, or something ends it. `cancel` raises CancelledError."""
        self.user = speakers.user
        if user := self.user:
            self._hear(lambda: user.open(self.messages))
        elif all(each["role"] == "system" for each in self.messages):
            raise KilnError(NEEDS_A_USER)
        while not (self.ended or self.error):
            asker: Asker = "agent" if self.replies else "opening"
            self._take(speakers.ask(self.messages, self.toolbox.definitions, asker), asker)
            if self.ended or self.error:
                return
            if calls := self.messages[-1].get("tool_calls"):
                self._make_calls(calls, cancel)
                self.ended = None if self.error else self._ending_after(len(calls))
            else:
                self._end_turn()

    def go_on(self, text: str, speakers: Speakers, cancel: Cancel) -> None:
        """Add a message that a person wrote as the user, and let the agent take its turn."""
        self.messages.append({"role": "user", "content": text})
        self.ended = self.error = self.culprit = None
        self.explanation = ""
        self.run(speakers, cancel)

    def _ending_after(self, new_calls: int) -> Ending | None:
        if any(answer.ends for _, answer in self.calls[-new_calls:]):
            return Ending.ENDING_TOOL_CALLED
        limits, exchanges = self.limits, len(self.said)
        if limits.max_messages is not None:
            limits = replace(limits, max_messages=limits.max_messages - 2 * exchanges)
        reached = limits.first_reached(len(self.replies) - exchanges, len(self.calls))
        return Ending(reached) if reached else None

    def _end_turn(self) -> None:
        self.said.append(said := self.answer)
        most = self.limits.max_messages
        if not (user := self.user):
            self.ended = Ending.TASK_COMPLETE
        elif most is not None and 2 * len(self.replies) >= most:
            self.ended = Ending.MAX_MESSAGES_REACHED
        elif not self._hear(lambda: user.reply_to(said)) and not self.error:
            self.ended = Ending.MAX_TURNS_REACHED if user.is_out_of_turns else Ending.USER_STOPPED

    def _hear(self, speak: Callable[[], str | None]) -> bool:
        """Add the user's next message, and return whether there was one."""
        try:
            text = speak()
        except (Misconfigured, Unavailable) as error:
            self.error = RowError("", *RECORDED_AS[fault_of_exception(error)], str(error))
            self.culprit = "user"
            return False
        if text is not None:
            self.messages.append({"role": "user", "content": text})
        return text is not None

    def _take(self, reply: ModelReply, asker: Asker) -> None:
        self.usage.update(reply.usage)
        fault = reply.problem and fault_of_request(reply.problem, asker)
        if fault is Fault.DATA:
            self.error = RowError("", "input", "TooLong", reply.explanation)
            self.culprit = "too_long"
            return
        if fault and fault.is_outside:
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

    def _make_calls(self, calls: list[Message], cancel: Cancel) -> None:
        """Make a turn's calls one by one, in order, so that their effect is repeatable."""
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
