"""Put one question to a model, with tools, and show the conversation."""

from collections.abc import Iterator, Mapping
from concurrent.futures import CancelledError
from contextlib import suppress
from typing import Any

from kiln_core.base.chat_messages import Message, text_of
from kiln_core.base.errors import KilnError
from kiln_core.base.faults import Fault, fault_of
from kiln_core.base.masking import masked
from kiln_core.base.words import counted
from kiln_core.calls.engine import Engine
from kiln_core.calls.results import CallResult
from kiln_core.llm.client import RETRIES
from kiln_core.llm.providers import ModelError
from kiln_core.rollouts.conversation import ENDINGS_IN_WORDS, Conversation, Ending, ToolAnswer
from kiln_core.rollouts.models import agent_model
from kiln_core.rollouts.questions import QuestionTasks
from kiln_core.rollouts.toolbox import ChosenTools
from kiln_core.views.blocks import Block, Card, Cell, Fold, Note, Text
from kiln_core.views.view import View
from kiln_core.worlds.settings import checked_settings
from kiln_core.worlds.shown import call_block
from kiln_sandbox import Cancel

TEXT_CHARS = 8000


class Transcript(View):
    """One conversation. `output` is the model's answer, and `trace` has every message."""

    def __init__(self, model: str, conversation: Conversation) -> None:
        self.model, self._conversation = model, conversation
        self.output: str = masked(conversation.answer)
        self.trace: list[Message] = masked(conversation.messages)
        self.ended, self.usage = conversation.ended, dict(conversation.usage)
        self.error = conversation.error.message if conversation.error else None

    @property
    def calls(self) -> list[CallResult | None]:
        """The result of each call in order, or None for one that reached no code tool."""
        return [answer.result for _, answer in self._conversation.calls]

    def call(self, number: int) -> CallResult:
        """Return the result of the call that is shown with this number, counting from 1."""
        if not self.calls:
            raise KilnError("No tool was run in this conversation.")
        if not 1 <= number <= len(self.calls):
            raise KilnError(f"There is no call {number}: the model made {len(self.calls)}.")
        if (result := self.calls[number - 1]) is None:
            raise KilnError(f"Call {number} reached no code tool, so there is nothing to repeat.")
        return result

    def as_row(self) -> dict[str, Any]:
        """Return a scorer's arguments, as in `scorer(**transcript.as_row())`."""
        asked = next((text_of(each) for each in self.trace if each["role"] == "user"), "")
        return {"output": self.output, "trace": self.trace, "task_input": asked}

    def blocks(self) -> Iterator[Block]:
        conversation = self._conversation
        answers = {id(call): (n, answer) for n, (call, answer) in enumerate(conversation.calls, 1)}
        body: list[Block] = []
        for message in conversation.messages:
            if thinking := message.get("reasoning_content") or message.get("reasoning"):
                body.append(Fold("thinking", (), thinking, [Text("", thinking, limit=TEXT_CHARS)]))
            if message["role"] != "tool" and (text := text_of(message) or message.get("refusal")):
                body.append(Text(message["role"], text, limit=TEXT_CHARS))
            body += [
                _call(call, *answers.get(id(call), ())) for call in message.get("tool_calls", ())
            ]
        if problem := self.error or conversation.explanation:
            body.append(Text("", problem, "bad"))
        elif (
            self.ended is Ending.TASK_COMPLETE
            and conversation.toolbox.definitions
            and not self.calls
        ):
            body.append(Note("The model called no tool.", "warning"))
        badges = []
        if self.ended is not Ending.TASK_COMPLETE:
            badges.append(Cell(ENDINGS_IN_WORDS.get(self.ended or "", "not finished"), "warn"))
        aside = counted(len(conversation.calls), "tool call")
        if tokens := self.usage.get("total_tokens"):
            aside += f", {counted(tokens, 'token')}"
        yield Card(self.model, badges, aside, body)


def _call(call: Message, number: int = 0, answer: ToolAnswer | None = None) -> Block:
    spelled = "{name}({arguments})".format_map(call["function"])
    if answer is None:
        return call_block(spelled, "(no result)", True, None)
    failure = answer.result and answer.result.failure
    is_in_code = failure and fault_of(failure) is Fault.CODE
    traceback = failure.traceback if failure and is_in_code else None
    return call_block(
        f"{number}. {spelled}", answer.text, answer.is_error, traceback, answer.printed
    )


def ask(
    runner: Engine,
    model: Any,
    question: str,
    *,
    tools: Any = None,
    params: Mapping[str, Any] | None = None,
    cancel: Cancel | None = None,
    **settings: Any,
) -> Transcript:
    """Hold one conversation. The arguments are those of `rollout`.

    If the model cannot be asked at all, that is raised. A later failure is in the transcript,
    and `cancel` gives the transcript so far.
    """
    if not isinstance(question, str):
        raise KilnError(f"The question is text, not {type(question).__name__}.")
    row, cancel = {"task_input": question}, cancel or Cancel()
    agent = agent_model(model, params, RETRIES, lambda: row)
    tasks = QuestionTasks(checked_settings(settings), ChosenTools.of(runner, tools))
    conversation = tasks.conversation(tasks.toolbox(runner), question)
    with agent.open() as begin, suppress(CancelledError):
        conversation.run(begin(row, cancel), cancel)
    if conversation.error and not conversation.replies:
        raise ModelError(conversation.error.message)
    return Transcript(agent.name, conversation)
