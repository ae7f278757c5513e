"""Start a local server or reach a remote one, and note what the SDK does not report about it."""

import os
import re
import shutil
import sysconfig
import tempfile
import threading
from collections.abc import AsyncIterator, Callable
from contextlib import AsyncExitStack, asynccontextmanager
from typing import Any

import anyio.abc
from mcp import StdioServerParameters, stdio_client

from kiln_core.base.state import state_folder
from kiln_core.mcp.http_client import CONNECT_ERRORS, HttpClient
from kiln_core.mcp.sdk import open_streams
from kiln_core.mcp.target import Address, Launch

KEPT_STDERR_BYTES = 2**16


class Transport:
    """The streams to one server. `on_close` is called when the server goes away."""

    def __init__(self, target: Launch | Address, on_close: Callable[[], None]) -> None:
        self.stderr = b""
        """The end of what a local server printed. It may hold secrets, so no file has it."""
        self._http: HttpClient | None = None
        self._target = target
        self._on_close = on_close

    @property
    def error_status(self) -> int | None:
        """The latest HTTP error status that the handshake got."""
        return self._http.error_status if self._http else None

    @asynccontextmanager
    async def open(self) -> AsyncIterator[Any]:
        async with AsyncExitStack() as stack:
            if isinstance(self._target, Launch):
                read, write = await self._launch(self._target, stack)
            else:
                self._http = await stack.enter_async_context(HttpClient(self._target.headers))
                streams = open_streams(self._target.url, self._http)
                read, write = await stack.enter_async_context(streams)
            yield _WatchedStream(read, self._on_close), write

    def advice(self, error: BaseException | None) -> str:
        """Return what to do about a server that did not open, if the reason is a common one."""
        if isinstance(self._target, Address):
            if self.error_status in (401, 403):
                return "Send its token in a header, such as Authorization. OAuth is not supported."
            if self.error_status in (404, 405):
                return "Its path is often /mcp. The old SSE transport is not supported."
            if isinstance(error, CONNECT_ERRORS):
                return "Check the address, and that the server is running."
        elif isinstance(error, FileNotFoundError) and " " in self._target.command:
            return "Give the command and its arguments as separate words."
        elif isinstance(error, FileNotFoundError):
            return "Install it, or give its whole path."
        elif isinstance(error, OSError):
            return "If it is a script, put its interpreter first, as in `python server.py`."
        elif re.search(rb"No such file|No module named|Cannot find module", self.stderr):
            return (
                "It starts in a folder of its own: name files that exist, and install its modules."
            )
        return ""

    async def _launch(self, target: Launch, stack: AsyncExitStack) -> Any:
        # In a folder of its own, `python -m name` cannot pick up a project's or notebook's file.
        if target.folder_name:
            folder = str(state_folder("servers", target.folder_name))
        else:
            folder = stack.enter_context(tempfile.TemporaryDirectory(ignore_cleanup_errors=True))
        # So that `python`, and servers installed with pip, mean those of this environment.
        path = os.pathsep.join([sysconfig.get_path("scripts"), os.environ.get("PATH", os.defpath)])
        variables = {"PATH": path} | target.env
        parameters = StdioServerParameters(
            # Windows would look for it on our PATH, and not on the server's.
            command=shutil.which(target.command, path=variables["PATH"]) or target.command,
            args=target.args,
            env=variables,
            cwd=folder,
            encoding_error_handler="replace",
        )
        read_end, write_end = os.pipe()
        reader = threading.Thread(target=self._keep_stderr, args=[read_end], daemon=True)
        reader.start()
        stack.callback(reader.join, 0.5)  # At once, unless the server left a child behind.
        with open(write_end, "w") as errlog:
            return await stack.enter_async_context(stdio_client(parameters, errlog))

    def _keep_stderr(self, descriptor: int) -> None:
        with open(descriptor, "rb", buffering=0) as pipe:
            while printed := pipe.read(KEPT_STDERR_BYTES):
                self.stderr = (self.stderr + printed)[-KEPT_STDERR_BYTES:]


class _WatchedStream(anyio.abc.ObjectReceiveStream[Any]):
    """A stream of messages that calls `on_close` when it is closed."""

    def __init__(self, stream: Any, on_close: Callable[[], None]) -> None:
        self._stream = stream
        self._on_close = on_close

    async def receive(self) -> Any:
        return await self._stream.receive()

    async def aclose(self) -> None:
        self._on_close()
        await self._stream.aclose()
