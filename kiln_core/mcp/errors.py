"""The errors that calling or serving over MCP raises."""

from kiln_core.base.errors import Misconfigured, Unavailable


class BadServer(Misconfigured):
    """A server's settings cannot be used as they are."""


class ServerUnavailable(Unavailable):
    """A server could not be started, reached or asked for its tools."""


class ProtocolError(Exception):
    """A JSON-RPC error, whether a server sent it to us or we are to send it to a client."""

    def __init__(self, code: int, message: str) -> None:
        super().__init__(message)
        self.code = code
