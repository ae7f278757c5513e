"""Serve an ASGI app with WebSockets to those who have the token, and to no web page."""

import asyncio
from urllib.parse import quote

from starlette.datastructures import Headers
from starlette.responses import JSONResponse
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from kiln_core.base.errors import KilnError
from kiln_core.serving.listening import LOOPBACK, MAX_REQUEST_BYTES, ListeningServer

IDLE_SECONDS = 600
GOING_AWAY = 1001


class GuardedServer(ListeningServer):
    """Runs from its creation until `stop`. A WebSocket that is silent for too long is closed.

    `url` holds the token, for clients that can send no header.
    """

    def __init__(
        self,
        app: ASGIApp,
        port: int = 0,
        *,
        host: str = LOOPBACK,
        require_token: bool = True,
        idle_seconds: float = IDLE_SECONDS,
    ) -> None:
        if host != LOOPBACK and not require_token:
            raise KilnError("A server on another --host needs its token. Drop --no-token.")
        super().__init__(port, require_token, host)
        self._app, self._idle_seconds = app, idle_seconds
        self.address = f"http://{host}:{self.port}"
        self.url = f"{self.address}/{quote(self.token, safe='')}" if self.token else self.address
        self.start()

    def __repr__(self) -> str:
        return f"<server at {self.address}>"

    async def _serve(self) -> None:
        # No pings: a trainer that blocks its event loop while it generates cannot answer them.
        await self._serve_app(
            self._guard,
            ws_max_size=MAX_REQUEST_BYTES,
            ws_ping_interval=None,
            ws_per_message_deflate=False,
        )

    async def _guard(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] == "lifespan":
            return await self._app(scope, receive, send)
        path, end = scope["path"], len(self.token or "") + 1
        is_in_path = bool(self.token) and self.is_token(path[1:end])
        if refusal := self._refusal(Headers(scope=scope), is_in_path):
            if scope["type"] == "websocket":
                return await send({"type": "websocket.close"})  # The client gets a 403.
            return await JSONResponse({"error": refusal[1]}, refusal[0])(scope, receive, send)
        if is_in_path:
            scope = {**scope, "path": path[end:] or "/", "raw_path": None}
        if scope["type"] == "websocket":
            return await self._until_idle(scope, receive, send)
        return await self._app(scope, receive, send)

    def _refusal(self, headers: Headers, has_token: bool) -> tuple[int, str] | None:
        ours = (f"{LOOPBACK}:{self.port}", f"localhost:{self.port}")
        # A page that has pointed its own name at this machine sends no Origin with a GET.
        if "origin" in headers or not (self.token or headers.get("host") in ours):
            return 403, "This server does not answer web pages."
        if not (has_token or self.admits(headers.get("authorization", ""))):
            return 401, "Use the address that the server printed, which holds its token."
        if "transfer-encoding" in headers:
            return 411, "A request must state its length."
        if int(headers.get("content-length", 0)) > MAX_REQUEST_BYTES:
            return 413, f"A request may have {MAX_REQUEST_BYTES:,} bytes."
        return None

    async def _until_idle(self, scope: Scope, receive: Receive, send: Send) -> None:
        async def receive_in_time() -> Message:
            try:
                async with asyncio.timeout(self._idle_seconds):
                    return await receive()
            except TimeoutError:
                reason = f"The session was idle for {self._idle_seconds:g} s."
                await send({"type": "websocket.close", "code": GOING_AWAY, "reason": reason})
                return {"type": "websocket.disconnect", "code": GOING_AWAY}

        await self._app(scope, receive_in_time, send)
