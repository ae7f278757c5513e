"""Listen on a port from a thread of its own, and admit only those who have the token."""

import asyncio
import hmac
import os
import re
import secrets
import socket
import threading
from concurrent.futures import Future
from typing import Any, Self

import uvicorn

from kiln_core.base.errors import KilnError
from kiln_core.serving import TOKEN_VARIABLE

LOOPBACK = "127.0.0.1"
MAX_REQUEST_BYTES = 16 * 2**20
TOKEN = re.compile(r"[!-~]{16,}")


class ListeningServer:
    """A server that runs from `start` until `stop`. Port 0 picks a free one.

    The token is KILN_NB_TOKEN if that is set, and otherwise new for each server.
    """

    def __init__(self, port: int, require_token: bool, host: str = LOOPBACK) -> None:
        self.token = _token() if require_token else None
        self._socket = _listen(host, port)
        self.port: int = self._socket.getsockname()[1]
        self._loop = asyncio.new_event_loop()
        self._stopping = asyncio.Event()
        self._started: Future[None] = Future()
        self._stopped = threading.Event()
        self._thread = threading.Thread(target=self._run, name="kiln-serve", daemon=True)

    def start(self) -> None:
        self._thread.start()
        self._started.result()

    @property
    def headers(self) -> dict[str, str]:
        """The headers that a client must send."""
        return {"Authorization": f"Bearer {self.token}"} if self.token else {}

    def is_token(self, sent: str) -> bool:
        return hmac.compare_digest(sent.encode(errors="replace"), (self.token or "").encode())

    def admits(self, authorization: str) -> bool:
        """Return whether a request with this Authorization header may come in."""
        scheme, _, token = authorization.partition(" ")
        return not self.token or (scheme.lower() == "bearer" and self.is_token(token))

    def wait(self) -> None:
        # An interrupted `join` would mark the thread as ended. Windows hears Ctrl+C between waits.
        while not self._stopped.wait(0.2):
            pass

    def stop(self) -> None:
        """End the calls in progress, and free the port."""
        if self._thread.is_alive():
            self._loop.call_soon_threadsafe(self._stopping.set)
            self._thread.join()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.stop()

    def _run(self) -> None:
        try:
            with self._socket, asyncio.Runner(loop_factory=lambda: self._loop) as runner:
                runner.run(self._serve())
        except Exception as error:
            if self._started.done():
                raise
            self._started.set_exception(error)
        finally:
            self._stopped.set()

    async def _serve(self) -> None:
        """Make an ASGI app, and await `_serve_app` with it."""
        raise NotImplementedError

    async def _serve_app(self, app: Any, **settings: Any) -> None:
        quiet: dict[str, Any] = {"proxy_headers": False, "log_config": None, "access_log": False}
        server = uvicorn.Server(uvicorn.Config(app, interface="asgi3", **quiet, **settings))
        serving = asyncio.create_task(server.serve([self._socket]))
        self._started.set_result(None)
        await self._stopping.wait()
        server.should_exit = True
        # To an app a dropped connection is a cancellation, and so each call or session ends.
        while not serving.done():
            for connection in list(server.server_state.connections):
                connection.transport.abort()
            await asyncio.wait([serving], timeout=0.1)
        await serving


def _token() -> str:
    token = os.environ.get(TOKEN_VARIABLE) or secrets.token_urlsafe(32)
    if not TOKEN.fullmatch(token):
        raise KilnError(f"{TOKEN_VARIABLE} needs at least 16 ASCII characters, and no spaces.")
    return token


def _listen(host: str, port: int) -> socket.socket:
    try:
        listener = socket.create_server((host, port), backlog=1024)
    except (OSError, OverflowError) as error:
        flags = "--port" if host == LOOPBACK else "--port or --host"
        raise KilnError(f"Cannot listen on port {port}: {error}. Choose another {flags}.") from None
    # Inherited by each connection. Without it a reply waits 40 ms for the last one's receipt.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener
