"""A client on version 2 of the SDK, which speaks both the handshake and the stateless protocol."""

from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager, suppress
from typing import Any, Self

import anyio
import httpx2
import mcp
from mcp import MCPError, types
from mcp.client.streamable_http import streamable_http_client

from kiln_core.base.json_schema import argument_problem, schema_problem
from kiln_core.mcp.errors import ProtocolError

MAX_EVENT_BYTES = 64 * 2**20

http = httpx2


def open_streams(url: str, client: httpx2.AsyncClient) -> Any:
    """Return a context manager that gives the streams from and to a remote server."""
    return streamable_http_client(url, http_client=client, max_sse_event_size=MAX_EVENT_BYTES)


class ClientV2:
    """A client that lists and calls a server's tools. Results are the specification's dicts."""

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
        try:
            page = await self._client.list_tools(cursor=cursor)
        except MCPError as error:
            raise ProtocolError(error.code, error.message) from None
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
        """Check a result against its output schema. The SDK's check can take a second to import."""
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
        """Subscribe to changes of the tools, as protocol 2026-07-28 requires a client to."""
        offered = self._client.server_capabilities.tools
        if offered and offered.list_changed:
            with suppress(Exception):  # An older server refuses, and tells `_on_message`.
                async with self._client.listen(tools_list_changed=True) as changes:
                    async for _ in changes:
                        self._on_tools_changed()
