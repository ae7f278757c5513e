"""A Strands model that follows a script, for trying a world with no key and no network."""

import json
import re
from collections.abc import AsyncGenerator, AsyncIterator, Iterable
from typing import Any

from strands.models import Model


class ScriptedModel(Model):
    """Each turn is a call `(name, arguments)`, a list of calls made at once, or a text.

    A turn may also be a function that makes one of these from the messages so far. The
    conversation says which turn is next, so one model can serve many rollouts, even at once.
    With a simulated user, the script goes on after a text.
    """

    def __init__(self, turns: Iterable[Any]) -> None:
        self.turns = [turns] if isinstance(turns, str) else list(turns)
        for turn in self.turns:
            if not (callable(turn) or isinstance(turn, str)):
                _calls_in(turn)

    def update_config(self, **model_config: Any) -> None:
        """Do nothing, since a scripted model has no settings."""

    def get_config(self) -> dict[str, Any]:
        return {"model_id": "scripted"}

    def structured_output(self, *args: Any, **kwargs: Any) -> AsyncGenerator[Any, None]:
        raise NotImplementedError("A scripted model gives only text and tool calls.")

    async def stream(self, messages: Any, *args: Any, **kwargs: Any) -> AsyncIterator[Any]:
        taken = (kwargs.get("invocation_state") or {}).get("replies") or _turns_taken(messages)
        turn = self.turns[taken] if taken < len(self.turns) else ""
        turn = turn(messages) if callable(turn) else turn
        yield {"messageStart": {"role": "assistant"}}
        if isinstance(turn, str):
            yield {"contentBlockDelta": {"delta": {"text": turn}}}
            yield {"contentBlockStop": {}}
            yield {"messageStop": {"stopReason": "end_turn"}}
            return
        for number, (name, arguments) in enumerate(_calls_in(turn), 1):
            use = {"name": name, "toolUseId": f"call_{taken + 1}_{number}"}
            yield {"contentBlockStart": {"start": {"toolUse": use}}}
            yield {"contentBlockDelta": {"delta": {"toolUse": {"input": json.dumps(arguments)}}}}
            yield {"contentBlockStop": {}}
        yield {"messageStop": {"stopReason": "tool_use"}}


def _calls_in(turn: Any) -> list[Any]:
    match turn:
        case [str(), _]:
            return [turn]
        case [[str(), _], *others] if all(map(_calls_in, others)):
            return list(turn)
    raise ValueError(
        f"A turn is text, a call such as ('lend', {{'book_id': 1}}), or a list of calls: {turn!r} "
        "is none of these."
    )


def _turns_taken(messages: Any) -> int:
    """Count the turns by the last result's id, which holds even if messages have been dropped."""
    for block in messages[-1]["content"] if messages else ():
        if found := re.match(r"call_(\d+)_", block.get("toolResult", {}).get("toolUseId", "")):
            return int(found[1])
    return 0
