"""The interface between a server and what it serves, which knows nothing of the protocol."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Protocol

from kiln_core.base.errors import KilnError

if TYPE_CHECKING:
    from kiln_sandbox import Cancel


@dataclass(frozen=True)
class ServedTool:
    """A tool as clients see it listed."""

    name: str
    description: str
    parameters_schema: dict[str, Any]


@dataclass(frozen=True)
class Reply:
    """The result of a call."""

    text: str
    is_error: bool = False
    printed: str = ""
    """Text for whoever runs the server, which the client does not get."""


class UnknownTool(KilnError):
    """The client named a tool that is not served: an error of the protocol, not of a tool."""


class ServiceSession(Protocol):
    """A session answers one client's calls. Its methods may block, and calls may overlap."""

    def call(self, name: str, arguments: dict[str, Any], cancel: "Cancel") -> Reply:
        """Make a call. `cancel` is set if the client gives up. A KilnError is an error reply."""

    def close(self) -> None: ...


class Service(Protocol):
    """A service lists tools, and opens the sessions in which they are called."""

    name: str
    instructions: str | None
    stateful: bool
    """Whether each client needs a session of its own. Otherwise all share one."""

    def tools(self) -> Sequence[ServedTool]:
        """Return the tools. This is asked twice a second, and clients are told of a change."""

    def open(self) -> ServiceSession:
        """Open a session, at a client's first call. It is closed when the client leaves."""
