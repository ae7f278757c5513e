"""What `v2` offers, on version 1 of the SDK, which speaks only the handshake protocol."""

# Types are checked against version 2.
# mypy: ignore-errors

import asyncio
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager, suppress
from importlib.metadata import version
from typing import TYPE_CHECKING, Any, Self

import anyio
import httpx
from httpx import ConnectError as ConnectError
from mcp import ClientSession, McpError, ServerSession, types
from mcp.client.streamable_http import streamable_http_client
from mcp.server.models import InitializationOptions
from mcp.shared.session import RequestResponder

from kiln_core.mcp.errors import ProtocolError

if TYPE_CHECKING:
    from kiln_core.mcp.serving.host import Host

SESSION_ENDED = 32600  # The SDK means INVALID_REQUEST, and leaves out the minus sign.
CANCEL_SECONDS = 5
GONE = (anyio.EndOfStream, anyio.BrokenResourceError, anyio.ClosedResourceError)


@asynccontextmanager
async def dial(url: str, **http_options: Any) -> AsyncIterator[Any]:
    async with (
        httpx.AsyncClient(**http_options) as http,
        streamable_http_client(url, http_client=http) as (read, write, _),
    ):

        async def watch(response: httpx.Response) -> None:
            if response.request.method == "POST":
                response.stream = _Reply(response.stream, on_break=write.close)

        http.event_hooks["response"].append(watch)
        yield read, write


class _Reply(httpx.AsyncByteStream):
    """When a reply breaks off, the SDK waits on for ever. Closing its connection ends that."""

    def __init__(self, stream: httpx.AsyncByteStream, on_break: Callable[[], None]) -> None:
        self._stream, self._on_break, self.aclose = stream, on_break, stream.aclose

    async def __aiter__(self) -> AsyncIterator[bytes]:
        try:
            async for chunk in self._stream:
                yield chunk
        except httpx.TransportError:
            self._on_break()
            raise


class Client:
    def __init__(self, transport: Any, on_tools_changed: Callable[[], None]) -> None:
        self._transport = transport
        self._on_tools_changed = on_tools_changed

    @asynccontextmanager
    async def opened(self) -> AsyncIterator[Self]:
        async with (
            self._transport as streams,
            ClientSession(*streams, message_handler=self._on_message) as self._session,
        ):
            try:
                await self._session.initialize()
                yield self
            finally:  # The SDK would leave the calls in progress waiting for ever.
                for waiting in list(self._session._response_streams.values()):
                    waiting.close()

    async def list_tools(self, cursor: str | None = None) -> dict[str, Any]:
        params = types.PaginatedRequestParams(cursor=cursor)
        return (await self._session.list_tools(params=params)).model_dump(by_alias=True)

    async def call_tool(self, name: str, arguments: dict[str, Any]) -> dict[str, Any]:
        this_request = types.CancelledNotificationParams(requestId=self._session._request_id)
        try:
            return (await self._session.call_tool(name, arguments)).model_dump(by_alias=True)
        except asyncio.CancelledError:  # The SDK does not tell the server.
            cancelled = types.ClientNotification(types.CancelledNotification(params=this_request))
            with suppress(*GONE), anyio.move_on_after(CANCEL_SECONDS):
                await self._session.send_notification(cancelled)
            raise
        except GONE:
            raise ProtocolError(types.CONNECTION_CLOSED, "Connection closed") from None
        except McpError as error:
            code = types.INVALID_REQUEST if error.error.code == SESSION_ENDED else error.error.code
            raise ProtocolError(code, str(error)) from None

    async def _on_message(self, message: object) -> None:
        if isinstance(getattr(message, "root", None), types.ToolListChangedNotification):
            self._on_tools_changed()


class Server:
    """The SDK's own server gives a handler no way to follow one client from start to end."""

    def __init__(self, host: "Host") -> None:
        self._host = host

    def create_initialization_options(self) -> InitializationOptions:
        return InitializationOptions(
            server_name=self._host.service.name,
            server_version=version("kiln-nb"),
            instructions=self._host.service.instructions,
            capabilities=types.ServerCapabilities(tools=types.ToolsCapability(listChanged=True)),
        )

    async def run(self, read: Any, write: Any, options: InitializationOptions, **_: Any) -> None:
        """Serve one client."""
        async with (
            ServerSession(read, write, options) as client,
            anyio.create_task_group() as tasks,
        ):
            async for message in client.incoming_messages:
                if isinstance(message, RequestResponder):
                    tasks.start_soon(self._answer, client, message)
                elif isinstance(getattr(message, "root", None), types.InitializedNotification):
                    tasks.start_soon(self._host.attend, client, client.send_tool_list_changed)
            tasks.cancel_scope.cancel()

    async def _answer(self, client: ServerSession, responder: RequestResponder) -> None:
        with responder, suppress(*GONE):
            try:
                answer = await self._result(client, responder.request.root)
            except asyncio.CancelledError:
                if responder.cancelled:  # By the client, whom the SDK has answered.
                    return
                raise
            except Exception as error:
                code = error.code if isinstance(error, ProtocolError) else types.INTERNAL_ERROR
                answer = types.ErrorData(code=code, message=str(error))
            await responder.respond(answer)

    async def _result(self, client: ServerSession, request: object) -> types.Result:
        match request:
            case types.CallToolRequest(params=params):
                result = await self._host.call_tool(client, params.name, params.arguments)
                return types.CallToolResult(**result)
            case types.ListToolsRequest():
                return types.ListToolsResult(**await self._host.list_tools())
            case types.PingRequest():
                return types.EmptyResult()
        raise ProtocolError(types.METHOD_NOT_FOUND, "Method not found")
