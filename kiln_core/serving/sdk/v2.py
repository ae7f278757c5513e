"""A server on version 2 of the SDK, which speaks both the handshake and the stateless protocol."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from importlib.metadata import version
from typing import Any

from mcp import MCPError, types
from mcp.server import lowlevel
from mcp.server.context import ServerRequestContext
from mcp.server.models import InitializationOptions
from mcp.server.subscriptions import InMemorySubscriptionBus, ListenHandler, ToolsListChanged
from mcp.types.version import HANDSHAKE_PROTOCOL_VERSIONS

from kiln_core.mcp.errors import ProtocolError
from kiln_core.serving.host import Host

Context = ServerRequestContext[Any, Any]


class ServerV2(lowlevel.Server[None]):
    """A server that answers requests from a Host."""

    def __init__(self, host: Host) -> None:
        self._host = host
        self._changes = InMemorySubscriptionBus()
        super().__init__(
            host.service.name,
            version=version("kiln-nb"),
            instructions=host.service.instructions,
            lifespan=lambda _: self._publishing_changes(),
            # No tool takes arguments from headers; saying so spares a listing on each call.
            get_tool_input_schema=lambda _: None,
            on_list_tools=self._list_tools,
            on_call_tool=self._call_tool,
            on_subscriptions_listen=ListenHandler(self._changes),
        )
        self.middleware.clear()  # Tracing, which nothing here collects.
        self.add_notification_handler(
            "notifications/initialized", types.NotificationParams, self._on_initialized
        )
        self._usual_discover = self.get_request_handler("server/discover")
        if host.service.stateful:
            self.add_request_handler("server/discover", types.RequestParams, self._discover)

    def create_initialization_options(self, *_: Any, **__: Any) -> InitializationOptions:
        options = lowlevel.NotificationOptions(tools_changed=True)
        return super().create_initialization_options(options)

    @asynccontextmanager
    async def _publishing_changes(self) -> AsyncIterator[None]:
        """Publish changes of the tools to clients of the stateless protocol, which subscribe."""
        publishing = self._host.notify_of_changes(lambda: self._changes.publish(ToolsListChanged()))
        task = asyncio.create_task(publishing)
        try:
            yield
        finally:
            task.cancel()

    async def _on_initialized(self, context: Context, _: object) -> None:
        """Serve a client until it leaves, which is when the SDK cancels this handler."""
        await self._host.serve_client(_client_of(context), context.session.send_tool_list_changed)

    async def _discover(self, context: Context, params: Any) -> Any:
        _require_connection(context)  # Refused, a client falls back to the handshake.
        assert self._usual_discover
        return await self._usual_discover.handler(context, params)

    async def _list_tools(self, _: Context, __: object) -> types.ListToolsResult:
        return types.ListToolsResult.model_validate(await self._host.list_tools())

    async def _call_tool(
        self, context: Context, params: types.CallToolRequestParams
    ) -> types.CallToolResult:
        if self._host.service.stateful:
            _require_connection(context)
        try:
            result = await self._host.call_tool(_client_of(context), params.name, params.arguments)
        except ProtocolError as error:
            raise MCPError(error.code, str(error)) from None
        return types.CallToolResult.model_validate(result)


def _client_of(context: Context) -> str | None:
    """Return an HTTP client's session id, or None on standard input, which has only one client."""
    return context.request.headers.get("mcp-session-id") if context.request else None


def _require_connection(context: Context) -> None:
    if context.request and context.protocol_version not in HANDSHAKE_PROTOCOL_VERSIONS:
        raise MCPError(
            types.UNSUPPORTED_PROTOCOL_VERSION,
            "This server keeps state for each client, so over HTTP it needs a session: "
            "connect with the initialize handshake.",
            {"supported": list(HANDSHAKE_PROTOCOL_VERSIONS), "requested": context.protocol_version},
        )
