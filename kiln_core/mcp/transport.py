"""The SDK's two client transports, watched for what it does not report."""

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

from kiln_core.mcp.sdk import ConnectError, dial
from kiln_core.mcp.target import Address, Launch

KEPT_STDERR_BYTES = 2**16


class Transport:
    """`on_close` tells of a server that goes away between calls, so the next need not fail."""

    def __init__(self, target: Launch | Address, on_close: Callable[[], None]) -> None:
        self.stderr = b""
        """The end of what a local server printed. It may hold secrets, so no file has it."""
        self.refusal: int | None = None
        """The latest HTTP error status, which is often the only clue."""
        self.outages = 0
        """How many requests got a status that means that the server is down or busy."""
        self.session_expired = False
        self._target = target
        self._on_close = on_close

    @asynccontextmanager
    async def open(self) -> AsyncIterator[Any]:
        async with AsyncExitStack() as stack:
            if isinstance(self._target, Launch):
                read, write = await self._launch(self._target, stack)
            else:
                read, write = await self._dial(self._target, stack)
            yield _Watched(read, self._on_close), write

    def advice(self, error: BaseException | None) -> str:
        """The way out of the common reasons why a server does not open."""
        if isinstance(self._target, Address):
            if self.refusal in (401, 403):
                return "Send its token in a header, such as Authorization. OAuth is not supported."
            if self.refusal in (404, 405):
                return "Its path is often /mcp. The old SSE transport is not supported."
            if isinstance(error, ConnectError):
                return "Check the address, and that the server is running."
        elif isinstance(error, FileNotFoundError) and " " in self._target.command:
            return "Give the command and its arguments as separate words."
        elif isinstance(error, FileNotFoundError):
            return "Install it, or give its whole path."
        elif isinstance(error, OSError):
            return "If it is a script, put its interpreter first, as in `python server.py`."
        elif re.search(rb"No such file|No module named|Cannot find module", self.stderr):
            return "It starts in an empty folder: name files that exist, and install its modules."
        return ""

    async def _launch(self, target: Launch, stack: AsyncExitStack) -> Any:
        # An empty folder, so that `python -m name` cannot pick up a project's or notebook's file.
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

    async def _dial(self, target: Address, stack: AsyncExitStack) -> Any:
        # Connect, read, write and pool. The caller's own time limit is what ends a call.
        timeout = (30, None, 30, None)
        hooks = {"response": [self._note_status]}
        return await stack.enter_async_context(
            dial(target.url, headers=target.headers, timeout=timeout, event_hooks=hooks)
        )

    async def _note_status(self, response: Any) -> None:
        if response.request.method == "POST" and response.is_error:
            self.refusal = response.status_code
            self.outages += response.is_server_error or self.refusal in (408, 429)
            if self.refusal == 404 and "mcp-session-id" in response.request.headers:
                self.session_expired = True


class _Watched(anyio.abc.ObjectReceiveStream[Any]):
    def __init__(self, stream: Any, on_close: Callable[[], None]) -> None:
        self._stream = stream
        self._on_close = on_close

    async def receive(self) -> Any:
        return await self._stream.receive()

    async def aclose(self) -> None:
        self._on_close()
        await self._stream.aclose()
