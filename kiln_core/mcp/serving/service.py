"""What a server offers, with no word of the protocol or its transports."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Protocol

from kiln_core.base.errors import KilnError

if TYPE_CHECKING:
    from kiln_sandbox import Cancel


@dataclass(frozen=True)
class ServedTool:
    name: str
    description: str
    parameters_schema: dict[str, Any]


@dataclass(frozen=True)
class Reply:
    text: str
    is_error: bool = False


class UnknownTool(KilnError):
    """The client named a tool that is not served: an error of the protocol, not of a tool."""


class Session(Protocol):
    """What one client talks to. Its methods may block, and calls may overlap."""

    def call(self, name: str, arguments: dict[str, Any], cancel: "Cancel") -> Reply:
        """`cancel` is set when the client gives up. A KilnError becomes an error reply."""

    def close(self) -> None: ...


class Service(Protocol):
    name: str
    instructions: str | None
    stateful: bool
    """Whether each client needs a session of its own. Otherwise all share one."""

    def tools(self) -> Sequence[ServedTool]:
        """Asked about twice a second; clients are told when the answer changes."""

    def open(self) -> Session:
        """Called at a client's first call. The session is closed when the client leaves."""
