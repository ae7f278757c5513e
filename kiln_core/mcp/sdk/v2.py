"""Version 2 of the SDK, which speaks both the handshake and the stateless protocol."""

import asyncio
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager, suppress
from importlib.metadata import version
from typing import TYPE_CHECKING, Any, Self

import anyio
import httpx2
import mcp
from httpx2 import ConnectError as ConnectError
from mcp import MCPError, types
from mcp.client.streamable_http import streamable_http_client
from mcp.server import lowlevel
from mcp.server.context import ServerRequestContext
from mcp.server.models import InitializationOptions
from mcp.server.subscriptions import InMemorySubscriptionBus, ListenHandler, ToolsListChanged
from mcp.types.version import HANDSHAKE_PROTOCOL_VERSIONS

from kiln_core.base.json_schema import argument_problem, schema_problem
from kiln_core.mcp.errors import ProtocolError

if TYPE_CHECKING:
    from kiln_core.mcp.serving.host import Host

MAX_EVENT_BYTES = 64 * 2**20

Context = ServerRequestContext[Any, Any]


@asynccontextmanager
async def dial(url: str, **http_options: Any) -> AsyncIterator[Any]:
    async with (
        httpx2.AsyncClient(**http_options) as http,
        streamable_http_client(url, http_client=http, max_sse_event_size=MAX_EVENT_BYTES) as pair,
    ):
        yield pair


class Client:
    """Results are as the specification spells them in JSON."""

    def __init__(self, transport: Any, on_tools_changed: Callable[[], None]) -> None:
        self._client = mcp.Client(transport, message_handler=self._on_message, cache=None)
        self._on_tools_changed = on_tools_changed
        self._output_schemas: dict[str, dict[str, Any] | None] = {}

    @asynccontextmanager
    async def opened(self) -> AsyncIterator[Self]:
        async with self._client, anyio.create_task_group() as tasks:
            self._client.session.validate_tool_result = self._check_output  # type: ignore[method-assign]
            tasks.start_soon(self._listen)
            yield self
            tasks.cancel_scope.cancel()

    async def list_tools(self, cursor: str | None = None) -> dict[str, Any]:
        page = await self._client.list_tools(cursor=cursor)
        for tool in page.tools:
            self._output_schemas[tool.name] = tool.output_schema
            if tool.output_schema and schema_problem(tool.output_schema):
                del self._output_schemas[tool.name]  # The SDK knows the older dialects.
        return page.model_dump(by_alias=True)

    async def call_tool(self, name: str, arguments: dict[str, Any]) -> dict[str, Any]:
        try:
            return (await self._client.call_tool(name, arguments)).model_dump(by_alias=True)
        except MCPError as error:
            raise ProtocolError(error.code, error.message) from None

    async def _check_output(self, name: str, result: types.CallToolResult) -> None:
        """In place of the SDK's check, whose import can take a second of the first call's time."""
        if name not in self._output_schemas:
            await mcp.ClientSession.validate_tool_result(self._client.session, name, result)
        elif (schema := self._output_schemas[name]) is not None and (
            problem := argument_problem(schema, result.structured_content)
        ):
            raise ValueError(f"it does not fit the tool's output schema: {problem}")

    async def _on_message(self, message: object) -> None:
        if isinstance(message, types.ToolListChangedNotification):
            self._on_tools_changed()

    async def _listen(self) -> None:
        """From protocol 2026-07-28 on, a server tells of changes only when asked to."""
        offered = self._client.server_capabilities.tools
        if offered and offered.list_changed:
            with suppress(Exception):  # An older server refuses, and tells `_on_message`.
                async with self._client.listen(tools_list_changed=True) as changes:
                    async for _ in changes:
                        self._on_tools_changed()


class Server(lowlevel.Server[None]):
    def __init__(self, host: "Host") -> None:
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
            "notifications/initialized", types.NotificationParams, self._attend
        )
        if host.service.stateful:
            self.add_request_handler("server/discover", types.RequestParams, self._discover)

    def create_initialization_options(self, *_: Any, **__: Any) -> InitializationOptions:
        options = lowlevel.NotificationOptions(tools_changed=True)
        return super().create_initialization_options(options)

    @asynccontextmanager
    async def _publishing_changes(self) -> AsyncIterator[None]:
        """For the clients of the stateless protocol, which subscribe."""
        telling = self._host.tell_of_changes(lambda: self._changes.publish(ToolsListChanged()))
        task = asyncio.create_task(telling)
        try:
            yield
        finally:
            task.cancel()

    async def _attend(self, context: Context, _: object) -> None:
        """The SDK cancels this when the client leaves."""
        await self._host.attend(_client_of(context), context.session.send_tool_list_changed)

    async def _discover(self, context: Context, params: Any) -> types.DiscoverResult:
        _require_connection(context)  # Refused, a client falls back to the handshake.
        return await self._handle_discover(context, params)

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
    """An HTTP client's session id. Standard input has only one client."""
    return context.request.headers.get("mcp-session-id") if context.request else None


def _require_connection(context: Context) -> None:
    if context.request and context.protocol_version not in HANDSHAKE_PROTOCOL_VERSIONS:
        raise MCPError(
            types.UNSUPPORTED_PROTOCOL_VERSION,
            "This server keeps state for each client, so over HTTP it needs a session: "
            "connect with the initialize handshake.",
            {"supported": list(HANDSHAKE_PROTOCOL_VERSIONS), "requested": context.protocol_version},
        )
