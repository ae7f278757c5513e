"""An HTTP client that says, for each request that fails, whether the server could have run it.

The SDK reports a failed HTTP request without its status, or ends the connection and fails every
call on it. This client hands the SDK a JSON-RPC error for that one request instead, with one of
the codes below, which lie far from those that servers use.
"""

import json
from typing import Any

from mcp.types import INTERNAL_ERROR

from kiln_core.mcp.sdk import http

NOT_CONNECTED = -1_000_001
"""No connection could be made, so the request was not sent."""
SESSION_ENDED = -1_000_002
"""The server does not know the session, so it turned the request away unread."""
NOT_AUTHORIZED = -1_000_003
OUTAGE = -1_000_004
"""The server, or a gateway in front of it, is failing or busy."""

CONNECT_ERRORS = (http.ConnectError, http.ConnectTimeout, http.ProxyError)
# The specification gives an unknown session a 404. Many servers answer 400 with one of these.
_UNKNOWN_SESSION_CODES = (-32000, -32001)
_MAX_ERROR_BYTES = 2**16


class HttpClient(http.AsyncClient):
    """A client that rewrites the failures of tool requests, but not those of the handshake."""

    def __init__(self, headers: dict[str, str]) -> None:
        # The caller's own time limit is what ends a call.
        super().__init__(headers=headers, timeout=http.Timeout(30, read=None, pool=None))
        self.error_status: int | None = None
        """The latest error status, which is often the only clue to why a server does not open."""

    async def send(self, request: Any, **options: Any) -> Any:
        try:
            response = await super().send(request, **options)
        except CONNECT_ERRORS as error:
            if (id := _tool_request_id(request)) is None:
                raise
            return _error_reply(request, id, NOT_CONNECTED, str(error) or type(error).__name__)
        if request.method != "POST" or not response.is_error:
            return response
        if (id := _tool_request_id(request)) is None:
            self.error_status = response.status_code
            return response
        code, message = _error_in(await _start_of(response))
        status, has_session = response.status_code, "mcp-session-id" in request.headers
        is_about_session = code in _UNKNOWN_SESSION_CODES or "session" in message.lower()
        if has_session and (status == 404 or (status == 400 and is_about_session)):
            code = SESSION_ENDED
        elif status in (401, 403):
            code = NOT_AUTHORIZED
        elif response.is_server_error or status in (408, 429):
            code = OUTAGE
        return _error_reply(
            request, id, code, f"HTTP {status}, {message or response.reason_phrase}"
        )


def _tool_request_id(request: Any) -> Any:
    """Return the JSON-RPC id of a request that lists or calls tools, and otherwise None."""
    message = json.loads(request.content) if request.method == "POST" else {}
    return message.get("id") if str(message.get("method")).startswith("tools/") else None


async def _start_of(response: Any) -> bytes:
    """Read the start of a response's body, and close the response."""
    body = b""
    try:
        async for chunk in response.aiter_bytes():
            if len(body := body + chunk) > _MAX_ERROR_BYTES:
                break
    finally:
        await response.aclose()
    return body


def _error_in(body: bytes) -> tuple[int, str]:
    """Return the code and message of a JSON-RPC error, or the text of a short, plain body."""
    try:
        error = json.loads(body)["error"]
        return int(error["code"]), str(error["message"])
    except (ValueError, LookupError, TypeError, RecursionError):
        is_plain = len(body) < 200 and b"<" not in body
        return INTERNAL_ERROR, body.decode(errors="replace").strip() if is_plain else ""


def _error_reply(request: Any, id: Any, code: int, message: str) -> Any:
    message = message.encode(errors="replace").decode()
    reply = {"jsonrpc": "2.0", "id": id, "error": {"code": code, "message": message}}
    return http.Response(200, json=reply, request=request)
