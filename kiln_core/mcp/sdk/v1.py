"""A client on version 1 of the SDK, which speaks only the handshake protocol."""

# Types are checked against version 2.
# mypy: ignore-errors

import asyncio
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager, suppress
from contextvars import ContextVar
from typing import Any, Self

import anyio.abc
import httpx
from mcp import ClientSession, McpError, types
from mcp.client.streamable_http import streamable_http_client

from kiln_core.mcp.errors import ProtocolError

CANCEL_SECONDS = 5
STREAM_ENDED = (anyio.EndOfStream, anyio.BrokenResourceError, anyio.ClosedResourceError)

http = httpx
_last_request_id: ContextVar[int | str | None] = ContextVar("last_request_id", default=None)


@asynccontextmanager
async def open_streams(url: str, client: httpx.AsyncClient) -> AsyncIterator[Any]:
    """Give the streams from and to a remote server."""
    async with streamable_http_client(url, http_client=client) as (read, write, _):

        async def watch(response: httpx.Response) -> None:
            if response.request.method == "POST":
                response.stream = _WatchedBody(response.stream, on_break=write.close)

        client.event_hooks["response"].append(watch)
        yield read, write


class _WatchedBody(httpx.AsyncByteStream):
    """A reply's body that calls `on_break` if it breaks off, where the SDK would wait for ever."""

    def __init__(self, stream: httpx.AsyncByteStream, on_break: Callable[[], None]) -> None:
        self._stream, self._on_break, self.aclose = stream, on_break, stream.aclose

    async def __aiter__(self) -> AsyncIterator[bytes]:
        try:
            async for chunk in self._stream:
                yield chunk
        except httpx.TransportError:
            self._on_break()
            raise


class _NotingIds(anyio.abc.ObjectSendStream):
    """A stream that notes each request's id, so that the task which sent it can cancel it."""

    def __init__(self, stream: anyio.abc.ObjectSendStream) -> None:
        self._stream = stream

    async def send(self, item: Any) -> None:
        if isinstance(request := item.message.root, types.JSONRPCRequest):
            _last_request_id.set(request.id)
        await self._stream.send(item)

    async def aclose(self) -> None:
        await self._stream.aclose()


class ClientV1:
    """A client that lists and calls a server's tools. Results are the specification's dicts."""

    def __init__(self, transport: Any, on_tools_changed: Callable[[], None]) -> None:
        self._transport = transport
        self._on_tools_changed = on_tools_changed
        self._waiting: set[anyio.CancelScope] = set()

    @asynccontextmanager
    async def opened(self) -> AsyncIterator[Self]:
        async with (
            self._transport as (read, write),
            ClientSession(read, _NotingIds(write), message_handler=self._on_message) as session,
        ):
            self._session = session
            try:
                await session.initialize()
                yield self
            finally:  # The SDK would leave the requests in progress waiting for ever.
                for scope in self._waiting:
                    scope.cancel()

    async def list_tools(self, cursor: str | None = None) -> dict[str, Any]:
        params = types.PaginatedRequestParams(cursor=cursor)
        return await self._result_of(self._session.list_tools(params=params))

    async def call_tool(self, name: str, arguments: dict[str, Any]) -> dict[str, Any]:
        try:
            return await self._result_of(self._session.call_tool(name, arguments))
        except asyncio.CancelledError:  # The SDK does not tell the server.
            params = types.CancelledNotificationParams(requestId=_last_request_id.get())
            cancelled = types.ClientNotification(types.CancelledNotification(params=params))
            with suppress(*STREAM_ENDED), anyio.move_on_after(CANCEL_SECONDS):
                await self._session.send_notification(cancelled)
            raise

    async def _result_of(self, request: Awaitable[types.Result]) -> dict[str, Any]:
        with anyio.CancelScope() as scope, suppress(*STREAM_ENDED):
            self._waiting.add(scope)
            try:
                return (await request).model_dump(by_alias=True)
            except McpError as error:
                raise ProtocolError(error.error.code, str(error)) from None
            finally:
                self._waiting.discard(scope)
        raise ProtocolError(types.CONNECTION_CLOSED, "Connection closed")

    async def _on_message(self, message: object) -> None:
        if isinstance(getattr(message, "root", None), types.ToolListChangedNotification):
            self._on_tools_changed()
