"""Serve MCP over streamable HTTP on the loopback interface."""

import json
import textwrap
from typing import Any

from mcp.server.streamable_http_manager import StreamableHTTPSessionManager
from mcp.server.transport_security import TransportSecuritySettings
from starlette.datastructures import Headers
from starlette.responses import JSONResponse
from starlette.types import Receive, Scope, Send

from kiln_core.serving import TOKEN_VARIABLE
from kiln_core.serving.host import Host
from kiln_core.serving.listening import MAX_REQUEST_BYTES, ListeningServer
from kiln_core.serving.sdk import Server
from kiln_core.serving.service import Service

PATH = "/mcp"
MAX_SESSIONS = 1000


class HttpServer(ListeningServer):
    """An MCP server that runs from its creation until `stop`."""

    def __init__(self, service: Service, port: int = 0, *, require_token: bool = True) -> None:
        super().__init__(port, require_token)
        self.service = service
        self.url = f"http://127.0.0.1:{self.port}{PATH}"
        self.start()

    def settings(self, *, reveal_token: bool = True) -> dict[str, Any]:
        """Return the `mcpServers` JSON for a client."""
        entry: dict[str, Any] = {"type": "http", "url": self.url}
        if self.token:
            placeholder = {"Authorization": f"Bearer ${{{TOKEN_VARIABLE}}}"}
            entry["headers"] = self.headers if reveal_token else placeholder
        return {"mcpServers": {self.service.name: entry}}

    def __repr__(self) -> str:
        """Describe the server without its token, since a notebook saves what it shows."""
        if not self._thread.is_alive():
            return f"The MCP server at {self.url} has stopped."
        names = ", ".join(tool.name for tool in self.service.tools()) or "no tools yet"
        names = textwrap.shorten(names, 1000, placeholder=" and more")
        settings = json.dumps(self.settings(reveal_token=False), indent=2)
        token = "\n`.token` is the token, and `.settings()` has it filled in." if self.token else ""
        return f"Serving {names}. The settings for a client:\n{settings}{token}"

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

        async with host, manager.run():
            await self._serve_app(app, lifespan="off", ws="none")

    def _refusal(self, scope: Scope) -> JSONResponse | None:
        if not self.admits(Headers(scope=scope).get("authorization", "")):
            message = "Send this server's token in the header `Authorization: Bearer TOKEN`."
            return JSONResponse({"error": message}, 401, {"WWW-Authenticate": "Bearer"})
        if scope["path"].rstrip("/") != PATH:
            return JSONResponse({"error": f"The server is at {PATH}."}, 404)
        return None
