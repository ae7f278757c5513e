"""Any Service as an MCP server, for clients of both the handshake and the stateless protocol."""

import asyncio
import time
from collections.abc import AsyncIterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import asynccontextmanager, suppress
from importlib.metadata import version
from typing import Any

from mcp import MCPError, types
from mcp.server.context import ServerRequestContext
from mcp.server.lowlevel import NotificationOptions, Server
from mcp.server.models import InitializationOptions
from mcp.server.subscriptions import InMemorySubscriptionBus, ListenHandler, ToolsListChanged
from mcp.types.version import HANDSHAKE_PROTOCOL_VERSIONS

from kiln_core.errors import KilnError
from kiln_core.mcp.serving.service import Reply, ServedTool, Service, Session, UnknownTool
from kiln_sandbox import Cancel
from kiln_sandbox.secrets import mask

MAX_CALLS_AT_ONCE = 64
POLL_SECONDS = 0.5

Context = ServerRequestContext[Any, Any]


class ServiceServer(Server[None]):
    def __init__(self, service: Service) -> None:
        self._service = service
        self._changes = InMemorySubscriptionBus()

        self._workers = ThreadPoolExecutor(MAX_CALLS_AT_ONCE, "kiln-serve")
        self._sessions: dict[str | None, Future[Session]] = {}
        self._attended: set[str | None] = set()
        super().__init__(
            service.name,
            version=version("kiln-nb"),
            instructions=service.instructions,
            lifespan=lambda _: self._running(),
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
        if service.stateful:
            self.add_request_handler("server/discover", types.RequestParams, self._discover)

    def create_initialization_options(self, *_: Any, **__: Any) -> InitializationOptions:
        return super().create_initialization_options(NotificationOptions(tools_changed=True))

    @asynccontextmanager
    async def _running(self) -> AsyncIterator[None]:
        watcher = asyncio.create_task(self._watch(self._service.tools()))
        try:
            yield
        finally:
            watcher.cancel()
            for client in list(self._sessions):
                self._close_session(client)
            self._workers.shutdown()

    async def _watch(self, known: Sequence[ServedTool]) -> None:
        """Polling sees a save by any process, on any file system."""
        pause = POLL_SECONDS
        while True:
            await asyncio.sleep(pause)
            started = time.monotonic()
            with suppress(KilnError, OSError):  # A listing will say what is wrong.
                current = await asyncio.to_thread(self._service.tools)
                if current != known:
                    known = current
                    await self._changes.publish(ToolsListChanged())
            pause = max(POLL_SECONDS, 20 * (time.monotonic() - started))

    async def _attend(self, context: Context, _: object) -> None:
        """Stay with a client from its handshake on. The SDK cancels this when it leaves."""
        client = _client_of(context)
        if client in self._attended:
            return
        self._attended.add(client)
        changed = asyncio.Event()
        unsubscribe = self._changes.subscribe(lambda _: changed.set())
        try:
            while await changed.wait():
                changed.clear()
                await context.session.send_tool_list_changed()
        finally:
            unsubscribe()
            self._attended.discard(client)
            if self._service.stateful:
                self._close_session(client)

    async def _discover(self, context: Context, params: Any) -> types.DiscoverResult:
        _require_connection(context)  # Refused, a client falls back to the handshake.
        return await self._handle_discover(context, params)

    async def _list_tools(self, _: Context, __: object) -> types.ListToolsResult:
        tools = await asyncio.to_thread(self._service.tools)
        return types.ListToolsResult(
            tools=[
                types.Tool(name=t.name, description=t.description, input_schema=t.parameters_schema)
                for t in tools
            ]
        )

    async def _call_tool(
        self, context: Context, params: types.CallToolRequestParams
    ) -> types.CallToolResult:
        session, cancel = self._session_for(context), Cancel()

        def call() -> Reply:
            return session.result().call(params.name, params.arguments or {}, cancel)

        try:
            reply = await asyncio.get_running_loop().run_in_executor(self._workers, call)
        except asyncio.CancelledError:
            cancel.set()
            raise
        except UnknownTool as error:
            raise MCPError(types.INVALID_PARAMS, str(error)) from None
        except KilnError as error:
            reply = Reply(mask(str(error)), is_error=True)
        # A lone surrogate cannot be written as UTF-8, and would end the connection.
        text = reply.text.encode(errors="backslashreplace").decode()
        return types.CallToolResult(content=[types.TextContent(text=text)], is_error=reply.is_error)

    def _session_for(self, context: Context) -> Future[Session]:
        client = None
        if self._service.stateful:
            _require_connection(context)
            client = _client_of(context)
            if client and client not in self._attended:  # Nothing would close its session.
                raise MCPError(types.INVALID_REQUEST, "Send notifications/initialized first.")
        session = self._sessions.get(client)
        if session is None or (session.done() and session.exception()):
            session = self._sessions[client] = self._workers.submit(self._service.open)
        return session

    def _close_session(self, client: str | None) -> None:
        if session := self._sessions.pop(client, None):
            self._workers.submit(lambda: session.result().close())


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
