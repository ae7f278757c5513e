"""Run a service on an event loop: make its calls, keep its sessions and watch its tools.

Results are dicts, spelled as in the MCP specification.
"""

import asyncio
import sys
import time
from collections.abc import Awaitable, Callable, Hashable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from typing import Any, Self

from mcp.types import INVALID_PARAMS, INVALID_REQUEST

from kiln_core.base.errors import KilnError
from kiln_core.mcp.errors import ProtocolError
from kiln_core.serving.service import Reply, ServedTool, Service, ServiceSession, UnknownTool
from kiln_core.serving.slots import RESERVED_SLOTS, SHARED_SLOTS, Slots
from kiln_sandbox import Cancel
from kiln_sandbox.secrets import mask

POLL_SECONDS = 0.5

Notify = Callable[[], Awaitable[None]]


class Host:
    """A host serves one service to any number of clients.

    A `client` is any value that tells one from another. It is None for those that have no session.
    """

    def __init__(self, service: Service) -> None:
        self.service = service
        self._workers = ThreadPoolExecutor(SHARED_SLOTS + RESERVED_SLOTS, "kiln-serve")
        self._session_workers = ThreadPoolExecutor(SHARED_SLOTS, "kiln-session")
        self._slots = Slots()
        self._sessions: dict[Hashable, Future[ServiceSession]] = {}
        self._connected: set[Hashable] = set()
        self._listeners: set[asyncio.Event] = set()

    async def __aenter__(self) -> Self:
        self._watcher = asyncio.create_task(self._watch(self.service.tools()))
        return self

    async def __aexit__(self, *_: object) -> None:
        self._watcher.cancel()
        for client in list(self._sessions):
            self._close_session(client)
        self._session_workers.shutdown()
        self._workers.shutdown()

    async def list_tools(self) -> dict[str, Any]:
        return {
            "tools": [
                {"name": t.name, "description": t.description, "inputSchema": t.parameters_schema}
                for t in await asyncio.to_thread(self.service.tools)
            ]
        }

    async def call_tool(
        self, client: Hashable, name: str, arguments: dict[str, Any] | None
    ) -> dict[str, Any]:
        session, cancel = self._session_for(client if self.service.stateful else None), Cancel()

        def call() -> Reply:
            reply = session.result().call(name, arguments or {}, cancel)
            _log(reply.printed)
            return reply

        await self._slots.take(client)
        running = asyncio.get_running_loop().run_in_executor(self._workers, call)
        # A cancelled call keeps its slot until its thread is free again.
        running.add_done_callback(lambda _: self._slots.release(client))
        try:
            reply = await asyncio.shield(running)
        except asyncio.CancelledError:
            cancel.set()
            raise
        except UnknownTool as error:
            raise ProtocolError(INVALID_PARAMS, str(error)) from None
        except KilnError as error:
            reply = Reply(mask(str(error)), is_error=True)
        # A lone surrogate cannot be written as UTF-8, and would end the connection.
        text = reply.text.encode(errors="backslashreplace").decode()
        return {"content": [{"type": "text", "text": text}], "isError": reply.is_error}

    async def serve_client(self, client: Hashable, notify: Notify) -> None:
        """Keep a client's session from its handshake on. Cancel this when the client leaves."""
        if client in self._connected:
            return
        self._connected.add(client)
        try:
            await self.notify_of_changes(notify)
        finally:
            self._connected.discard(client)
            if self.service.stateful:
                self._close_session(client)

    async def notify_of_changes(self, notify: Notify) -> None:
        """Call `notify` whenever the tools change, until this is cancelled."""
        self._listeners.add(changed := asyncio.Event())
        try:
            while await changed.wait():
                changed.clear()
                await notify()
        finally:
            self._listeners.discard(changed)

    async def _watch(self, known: Sequence[ServedTool]) -> None:
        """Poll the tools, to see a save by any process, using at most a twentieth of a core."""
        pause = POLL_SECONDS
        while True:
            await asyncio.sleep(pause)
            started = time.monotonic()
            with suppress(KilnError, OSError):  # A listing will say what is wrong.
                current = await asyncio.to_thread(self.service.tools)
                if current != known:
                    known = current
                    for changed in self._listeners:
                        changed.set()
            pause = max(POLL_SECONDS, 20 * (time.monotonic() - started))

    def _session_for(self, client: Hashable) -> Future[ServiceSession]:
        if client is not None and client not in self._connected:  # Nothing would close it.
            raise ProtocolError(INVALID_REQUEST, "Send notifications/initialized first.")
        session = self._sessions.get(client)
        if session is None or (session.done() and session.exception()):
            session = self._sessions[client] = self._session_workers.submit(self.service.open)
        return session

    def _close_session(self, client: Hashable) -> None:
        if session := self._sessions.pop(client, None):
            self._session_workers.submit(lambda: session.result().close())


def _log(printed: str) -> None:
    """Write what a call printed to the server's standard error, unless that has been closed."""
    if printed:
        text = mask(printed).encode(errors="backslashreplace").decode().removesuffix("\n")
        with suppress(OSError, ValueError):
            sys.stderr.write(f"{text}\n")
            sys.stderr.flush()
