"""The tools that an agent was offered, kept with each episode so that any row can be exported.

They are often many times the size of the transcript, so they are compressed.
"""

import base64
import json
import zlib
from collections.abc import Iterable, Iterator
from functools import lru_cache
from typing import Any

from strands.hooks import BeforeInvocationEvent, HookRegistry

from kiln_core.base.masking import masked
from kiln_core.rows.results import ScoredRow, ScoredRows
from kiln_core.rows.sinks import encode

PACKED = "packed_tools"
WORLDS_KEPT = 16


class OfferedTools:
    """A hook, since it is the agent that puts the schemas in the form that a model gets."""

    packed: str | None = None

    def register_hooks(self, registry: HookRegistry, **kwargs: Any) -> None:
        registry.add_callback(BeforeInvocationEvent, self._note)

    def _note(self, event: BeforeInvocationEvent) -> None:
        specs = event.agent.tool_registry.get_all_tools_config().values()
        functions = [
            {
                "name": s["name"],
                "description": s["description"],
                "parameters": s["inputSchema"]["json"],
            }
            for s in specs
        ]
        self.packed = _pack(encode([{"type": "function", "function": f} for f in functions]))


@lru_cache(WORLDS_KEPT)
def _pack(tools: bytes) -> str:
    return base64.b64encode(zlib.compress(encode(masked(json.loads(tools))))).decode()


@lru_cache(WORLDS_KEPT)
def unpack(packed: str) -> Any:
    return json.loads(zlib.decompress(base64.b64decode(packed)))


class RowsWithoutTools(ScoredRows):
    """What a report shows and exports as a table."""

    @classmethod
    def of(cls, rows: ScoredRows) -> "RowsWithoutTools":
        view = cls.__new__(cls)
        vars(view).update(vars(rows))
        return view

    def with_tools(self) -> Iterator[ScoredRow]:
        return super().__iter__()

    def __iter__(self) -> Iterator[ScoredRow]:
        return map(_without_tools, super().__iter__())

    def take(self, numbers: Iterable[int]) -> list[ScoredRow]:
        return list(map(_without_tools, super().take(numbers)))


def _without_tools(row: ScoredRow) -> ScoredRow:
    row.input.pop(PACKED, None)  # A row that has outputs is read as a copy.
    return row
