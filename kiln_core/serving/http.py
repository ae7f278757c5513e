"""Serve over streamable HTTP on the loopback interface, from a thread of its own."""

import asyncio
import hmac
import json
import os
import re
import secrets
import socket
import textwrap
import threading
from concurrent.futures import Future
from typing import Any, Self

import uvicorn
from mcp.server.streamable_http_manager import StreamableHTTPSessionManager
from mcp.server.transport_security import TransportSecuritySettings
from starlette.datastructures import Headers
from starlette.responses import JSONResponse
from starlette.types import Receive, Scope, Send

from kiln_core.base.errors import KilnError
from kiln_core.serving import TOKEN_VARIABLE
from kiln_core.serving.host import Host
from kiln_core.serving.sdk import Server
from kiln_core.serving.service import Service

PATH = "/mcp"
MAX_REQUEST_BYTES = 16 * 2**20
MAX_SESSIONS = 1000
TOKEN = re.compile(r"[!-~]{16,}")


class HttpServer:
    """A server that runs from its creation until `stop`. Port 0 picks a free one.

    The token is KILN_NB_TOKEN if that is set, and otherwise new for each server.
    """

    def __init__(self, service: Service, port: int = 0, *, require_token: bool = True) -> None:
        self.service = service
        self.token = _token() if require_token else None
        self._socket = _listen(port)
        self.port: int = self._socket.getsockname()[1]
        self.url = f"http://127.0.0.1:{self.port}{PATH}"
        self._loop = asyncio.new_event_loop()
        self._stopping = asyncio.Event()
        self._started: Future[None] = Future()
        self._stopped = threading.Event()
        self._thread = threading.Thread(target=self._run, name="kiln-serve", daemon=True)
        self._thread.start()
        self._started.result()

    @property
    def headers(self) -> dict[str, str]:
        """The headers that a client must send."""
        return {"Authorization": f"Bearer {self.token}"} if self.token else {}

    def settings(self, *, reveal_token: bool = True) -> dict[str, Any]:
        """Return the `mcpServers` JSON for a client."""
        entry: dict[str, Any] = {"type": "http", "url": self.url}
        if self.token:
            placeholder = {"Authorization": f"Bearer ${{{TOKEN_VARIABLE}}}"}
            entry["headers"] = self.headers if reveal_token else placeholder
        return {"mcpServers": {self.service.name: entry}}

    def wait(self) -> None:
        # An interrupted `join` would mark the thread as ended. Windows hears Ctrl+C between waits.
        while not self._stopped.wait(0.2):
            pass

    def stop(self) -> None:
        """End the calls in progress, and free the port."""
        if self._thread.is_alive():
            self._loop.call_soon_threadsafe(self._stopping.set)
            self._thread.join()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.stop()

    def __repr__(self) -> str:
        """Describe the server without its token, since a notebook saves what it shows."""
        if not self._thread.is_alive():
            return f"The MCP server at {self.url} has stopped."
        names = ", ".join(tool.name for tool in self.service.tools()) or "no tools yet"
        names = textwrap.shorten(names, 1000, placeholder=" and more")
        settings = json.dumps(self.settings(reveal_token=False), indent=2)
        token = "\n`.token` is the token, and `.settings()` has it filled in." if self.token else ""
        return f"Serving {names}. The settings for a client:\n{settings}{token}"

    def _run(self) -> None:
        try:
            with self._socket, asyncio.Runner(loop_factory=lambda: self._loop) as runner:
                runner.run(self._serve())
        except Exception as error:
            if self._started.done():
                raise
            self._started.set_exception(error)
        finally:
            self._stopped.set()

    async def _serve(self) -> None:
        ours = [f"127.0.0.1:{self.port}", f"localhost:{self.port}"]
        host = Host(self.service)
        manager = StreamableHTTPSessionManager(
            Server(host),
            max_request_body_size=MAX_REQUEST_BYTES,
            max_sessions=MAX_SESSIONS,
            security_settings=TransportSecuritySettings(
                allowed_hosts=ours, allowed_origins=[f"http://{address}" for address in ours]
            ),
        )

        async def app(scope: Scope, receive: Receive, send: Send) -> None:
            await (self._refusal(scope) or manager.handle_request)(scope, receive, send)

        server = uvicorn.Server(
            uvicorn.Config(
                app,
                lifespan="off",
                ws="none",
                proxy_headers=False,
                log_config=None,
                access_log=False,
            )
        )
        async with host, manager.run():
            serving = asyncio.create_task(server.serve([self._socket]))
            self._started.set_result(None)
            await self._stopping.wait()
            server.should_exit = True
            # To the SDK a dropped connection is a cancellation, and so each call ends.
            while not serving.done():
                for connection in list(server.server_state.connections):
                    connection.transport.abort()
                await asyncio.wait([serving], timeout=0.1)
            await serving

    def _refusal(self, scope: Scope) -> JSONResponse | None:
        sent = Headers(scope=scope).get("authorization", "")
        scheme, _, token = sent.partition(" ")
        if self.token and not (
            scheme.lower() == "bearer" and hmac.compare_digest(token.encode(), self.token.encode())
        ):
            message = "Send this server's token in the header `Authorization: Bearer TOKEN`."
            return JSONResponse({"error": message}, 401, {"WWW-Authenticate": "Bearer"})
        if scope["path"].rstrip("/") != PATH:
            return JSONResponse({"error": f"The server is at {PATH}."}, 404)
        return None


def _token() -> str:
    token = os.environ.get(TOKEN_VARIABLE) or secrets.token_urlsafe(32)
    if not TOKEN.fullmatch(token):
        raise KilnError(f"{TOKEN_VARIABLE} needs at least 16 ASCII characters, and no spaces.")
    return token


def _listen(port: int) -> socket.socket:
    try:
        listener = socket.create_server(("127.0.0.1", port), backlog=1024)
    except (OSError, OverflowError) as error:
        raise KilnError(f"Cannot listen on port {port}: {error}. Choose another --port.") from None
    # Inherited by each connection. Without it a reply waits 40 ms for the last one's receipt.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener
