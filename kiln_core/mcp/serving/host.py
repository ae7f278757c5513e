"""A service at work on an event loop: its calls, its clients' sessions, and news of its tools.

Results are as the specification spells them in JSON.
"""

import asyncio
import time
from collections.abc import Awaitable, Callable, Hashable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from typing import Any, Self

from mcp.types import INVALID_PARAMS, INVALID_REQUEST

from kiln_core.base.errors import KilnError
from kiln_core.mcp.errors import ProtocolError
from kiln_core.mcp.serving.service import Reply, ServedTool, Service, Session, UnknownTool
from kiln_sandbox import Cancel
from kiln_sandbox.secrets import mask

MAX_CALLS_AT_ONCE = 64
POLL_SECONDS = 0.5

Tell = Callable[[], Awaitable[None]]


class Host:
    """A `client` is whatever tells one from another, and None where all share one session."""

    def __init__(self, service: Service) -> None:
        self.service = service
        self._workers = ThreadPoolExecutor(MAX_CALLS_AT_ONCE, "kiln-serve")
        self._sessions: dict[Hashable, Future[Session]] = {}
        self._attended: set[Hashable] = set()
        self._listeners: set[asyncio.Event] = set()

    async def __aenter__(self) -> Self:
        self._watcher = asyncio.create_task(self._watch(self.service.tools()))
        return self

    async def __aexit__(self, *_: object) -> None:
        self._watcher.cancel()
        for client in list(self._sessions):
            self._close_session(client)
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
        try:
            reply = await asyncio.get_running_loop().run_in_executor(
                self._workers, lambda: session.result().call(name, arguments or {}, cancel)
            )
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

    async def attend(self, client: Hashable, tell: Tell) -> None:
        """Stay with a client from its handshake on. Cancel this when it leaves."""
        if client in self._attended:
            return
        self._attended.add(client)
        try:
            await self.tell_of_changes(tell)
        finally:
            self._attended.discard(client)
            if self.service.stateful:
                self._close_session(client)

    async def tell_of_changes(self, tell: Tell) -> None:
        self._listeners.add(changed := asyncio.Event())
        try:
            while await changed.wait():
                changed.clear()
                await tell()
        finally:
            self._listeners.discard(changed)

    async def _watch(self, known: Sequence[ServedTool]) -> None:
        """Polling sees a save by any process, on any file system, for a twentieth of a core."""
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

    def _session_for(self, client: Hashable) -> Future[Session]:
        if client is not None and client not in self._attended:  # Nothing would close it.
            raise ProtocolError(INVALID_REQUEST, "Send notifications/initialized first.")
        session = self._sessions.get(client)
        if session is None or (session.done() and session.exception()):
            session = self._sessions[client] = self._workers.submit(self.service.open)
        return session

    def _close_session(self, client: Hashable) -> None:
        if session := self._sessions.pop(client, None):
            self._workers.submit(lambda: session.result().close())
