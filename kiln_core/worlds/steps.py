"""Describe one call of an episode, and write calls as a conversation."""

import json
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from kiln_core.base.chat_messages import Message
from kiln_core.views.blocks import Block
from kiln_core.views.view import View
from kiln_core.worlds.shown import brief, call_block, spelled_call
from kiln_sandbox import Failure
from kiln_sandbox.remedies import Remedy

UNPROCESSABLE = 422


@dataclass(repr=False)
class Step(View):
    """A call and its result. `output` is the exact text that an agent gets, for an error too.

    `failure` is there when the world's code raised, hung or crashed.
    """

    name: str
    arguments: dict[str, Any]
    output: str
    is_error: bool = False
    status: int | None = None
    failure: Failure | None = None
    stdout: str = ""
    seconds: float = 0.0
    remedies: tuple[Remedy, ...] = ()
    """The grants that would allow what the sandbox refused this call."""

    @property
    def value(self) -> Any:
        """The output, parsed if it is JSON."""
        try:
            return json.loads(self.output)
        except ValueError:
            return self.output

    @property
    def is_refusal(self) -> bool:
        """Whether an endpoint understood the call and turned it down."""
        return 400 <= (self.status or 0) < 500 and self.status != UNPROCESSABLE

    @property
    def spelled(self) -> str:
        return spelled_call(self.name, self.arguments)

    def as_messages(self, number: int) -> list[Message]:
        """Write the call and its result as OpenAI-style messages, with `number` in their id."""
        function = {"name": self.name, "arguments": json.dumps(self.arguments)}
        call = {"id": f"call_{number}", "type": "function", "function": function}
        result: Message = {"role": "tool", "tool_call_id": call["id"], "content": self.output}
        return [
            {"role": "assistant", "content": None, "tool_calls": [call]},
            result | {"is_error": True} if self.is_error else result,
        ]

    def __repr__(self) -> str:
        return f"{self.spelled} -> {brief(self.output)}"

    def blocks(self, is_open: bool = True) -> Iterator[Block]:
        traceback = self.failure.traceback if self.failure else None
        yield call_block(self.spelled, self.output, self.is_error, traceback, self.stdout, is_open)


def as_trace(asked: str, steps: Sequence[Step], answer: str) -> list[Message]:
    """Write calls that no model made as the OpenAI-style conversation of one that did."""
    trace: list[Message] = [{"role": "user", "content": asked}]
    for number, step in enumerate(steps, 1):
        trace += step.as_messages(number)
    return [*trace, {"role": "assistant", "content": answer}]
