"""A Strands model that follows a script, for trying a world with no key and no network."""

import json
from collections.abc import AsyncGenerator, AsyncIterator, Iterable
from typing import Any

from strands.models import Model


class ScriptedModel(Model):
    """Each turn is a call `(name, arguments)`, a list of calls made at once, or the final text.

    A turn may also be a function that makes one of these from the messages so far.
    """

    def __init__(self, turns: Iterable[Any]) -> None:
        self._turns = iter(list(turns))
        self._calls = 0

    def update_config(self, **model_config: Any) -> None:
        """It has no settings."""

    def get_config(self) -> dict[str, Any]:
        return {"model_id": "scripted"}

    def structured_output(self, *args: Any, **kwargs: Any) -> AsyncGenerator[Any, None]:
        raise NotImplementedError("A scripted model gives only text and tool calls.")

    async def stream(self, messages: Any, *args: Any, **kwargs: Any) -> AsyncIterator[Any]:
        turn = next(self._turns, "")
        turn = turn(messages) if callable(turn) else turn
        yield {"messageStart": {"role": "assistant"}}
        if isinstance(turn, str):
            yield {"contentBlockDelta": {"delta": {"text": turn}}}
            yield {"contentBlockStop": {}}
            yield {"messageStop": {"stopReason": "end_turn"}}
            return
        for name, arguments in [turn] if isinstance(turn[0], str) else turn:
            self._calls += 1
            use = {"name": name, "toolUseId": f"call_{self._calls}"}
            yield {"contentBlockStart": {"start": {"toolUse": use}}}
            yield {"contentBlockDelta": {"delta": {"toolUse": {"input": json.dumps(arguments)}}}}
            yield {"contentBlockStop": {}}
        yield {"messageStop": {"stopReason": "tool_use"}}
