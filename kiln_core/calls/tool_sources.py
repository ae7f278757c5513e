"""What the catalog needs from a supplier of tools, such as MCP servers or models."""

import threading
from collections.abc import Callable, Iterable
from typing import Any, Generic, Protocol, TypeVar

from kiln_core.calls.nested_tools import NestedTool


class ToolSource(Protocol):
    """A supplier of the tools whose ids are of one kind. The defaults suit a fixed list."""

    def choices(self) -> list[NestedTool]:
        """List the tools that are known without starting or asking anything."""

    def close(self) -> None:
        """End every connection."""

    def by_id(self, tool_id: str) -> NestedTool | None:
        """Find a tool without starting or asking anything."""
        return next((tool for tool in self.choices() if tool.id == tool_id), None)

    def describe(self, tool_id: str, from_disk: bool) -> NestedTool | None:
        """Find a tool with its real description and schema, connecting if that is needed."""
        return self.by_id(tool_id)

    def id_for(self, name: str) -> str | None:
        """Find the id for a name that a draft uses, connecting if that is needed."""
        return next((tool.id for tool in self.choices() if tool.name == name), None)

    def called_as(self, name: str) -> str | None:
        """Return what code calls a tool by, if `name` is this source's longer form of it."""
        return None

    def identify(self, name: str) -> dict[str, str]:
        """Say what a model's or server's name stands for now, under a title for messages.

        A resume compares this, so it leaves out keys, which may be replaced. It starts nothing.
        """
        return {}

    def pack(self, tool_ids: Iterable[str]) -> Any:
        """Collect what another machine needs to offer these tools. It may hold secrets."""
        return None

    def unpack(self, packed: Any) -> None:
        """Take in what `pack` gave on another machine."""
        return


S_co = TypeVar("S_co", bound=ToolSource, covariant=True)


class LazySource(Generic[S_co]):
    """A holder that makes its source at first use, because the imports would slow every start."""

    def __init__(self, make: Callable[[], S_co]) -> None:
        self._make = make
        self._made: S_co | None = None
        self._lock = threading.Lock()

    def get(self) -> S_co:
        with self._lock:
            self._made = self._made or self._make()
            return self._made

    def close(self) -> None:
        with self._lock:
            made, self._made = self._made, None
        if made:
            made.close()
