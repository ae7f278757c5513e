"""A server on version 1 of the SDK, which speaks only the handshake protocol."""

# Types are checked against version 2.
# mypy: ignore-errors

import asyncio
from contextlib import suppress
from importlib.metadata import version
from typing import Any

import anyio
from mcp import ServerSession, types
from mcp.server.models import InitializationOptions
from mcp.shared.session import RequestResponder

from kiln_core.mcp.errors import ProtocolError
from kiln_core.mcp.sdk.v1 import STREAM_ENDED
from kiln_core.serving.host import Host


class ServerV1:
    """A server that answers requests from a Host.

    The SDK's own server is not used, since its handlers cannot follow a client from start to end.
    """

    def __init__(self, host: Host) -> None:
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
                    tasks.start_soon(self._host.serve_client, client, client.send_tool_list_changed)
            tasks.cancel_scope.cancel()

    async def _answer(self, client: ServerSession, responder: RequestResponder) -> None:
        with responder, suppress(*STREAM_ENDED):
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
