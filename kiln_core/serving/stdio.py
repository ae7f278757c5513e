"""Serve on this process's standard input and output."""

import asyncio
import os
import signal
import stat
import sys
from collections.abc import AsyncIterable, AsyncIterator, Awaitable, Callable
from typing import Any

import anyio
from mcp import stdio_server
from mcp.types import INVALID_REQUEST

from kiln_core.serving.host import Host
from kiln_core.serving.screening import BadMessage, request_id
from kiln_core.serving.sdk import Server
from kiln_core.serving.service import Service

MAX_MESSAGE_BYTES = 64 * 2**20
LAST_ANSWERS_SECONDS = 5
"""How long requests may still take once the input has ended, as when it is piped from a file."""
_RESPONSE_START = '{"jsonrpc":"2.0","id":'

Send = Callable[[bytes], Awaitable[None]]


def serve_stdio(service: Service) -> None:
    """Serve until the client closes standard input, or until SIGTERM."""
    anyio.run(_serve, Host(service))


async def _serve(host: Host) -> None:
    server = Server(host)
    with anyio.CancelScope() as scope:
        channel: Any = _Channel(*await _take_over_streams(scope), on_gone=scope.cancel)
        async with host, stdio_server(channel, channel) as (read, write):
            await server.run(read, write, server.create_initialization_options())


class _Channel:
    """A stand-in for the files of `stdio_server`, which answers lines that the SDK cannot read."""

    def __init__(
        self, lines: AsyncIterable[bytes], send: Send, on_gone: Callable[[], None]
    ) -> None:
        self._lines, self._send, self._on_gone = lines, send, on_gone
        self._sending = asyncio.Lock()
        self._unanswered = 0
        self._all_answered = asyncio.Event()

    async def __aiter__(self) -> AsyncIterator[bytes]:
        try:
            async for line in self._lines:
                if (line := line.removeprefix(b"\xef\xbb\xbf")).strip() and await self._admit(line):
                    yield line
        except ValueError:
            # Its id is unknown, so only closing the connection ends the client's wait.
            problem = f"A message is over {MAX_MESSAGE_BYTES >> 20} MB; stopping."
            print(problem, file=sys.stderr)
            await self._write_line(BadMessage(None, INVALID_REQUEST, problem).reply + "\n")
        if self._unanswered:
            self._all_answered.clear()
            with anyio.move_on_after(LAST_ANSWERS_SECONDS):
                await self._all_answered.wait()

    async def _admit(self, line: bytes) -> bool:
        try:
            if request_id(line) is not None:
                self._unanswered += 1
        except BadMessage as error:
            await self._write_line(error.reply + "\n")
            return False
        return True

    async def write(self, text: str) -> None:
        await self._write_line(text)
        if text.startswith(_RESPONSE_START):
            self._unanswered -= 1
            if not self._unanswered:
                self._all_answered.set()

    async def flush(self) -> None:
        """Do nothing, since `write` leaves nothing buffered."""

    async def _write_line(self, text: str) -> None:
        try:
            async with self._sending:
                await self._send(text.encode())
        except ConnectionError:
            self._on_gone()


async def _take_over_streams(scope: anyio.CancelScope) -> tuple[AsyncIterable[bytes], Send]:
    """Return the lines of standard input, and a function that writes to standard output.

    From here on nothing else in this process, or started by it, can touch the protocol.
    """
    are_pipes = _has_own_pipes()
    incoming, outgoing = os.dup(0), os.dup(1)
    with open(os.devnull) as nothing:
        os.dup2(nothing.fileno(), 0)
    os.dup2(2, 1)
    if are_pipes:
        asyncio.get_running_loop().add_signal_handler(signal.SIGTERM, scope.cancel)
        return await _open_pipes(incoming, outgoing)
    output = await anyio.open_file(outgoing, "wb")

    async def send(data: bytes) -> None:
        await output.write(data)
        await output.flush()

    return await anyio.open_file(incoming, "rb"), send


def _has_own_pipes() -> bool:
    modes = [os.fstat(descriptor).st_mode for descriptor in (0, 1)]
    return (
        sys.platform != "win32"
        and all(stat.S_ISFIFO(mode) or stat.S_ISSOCK(mode) for mode in modes)
        # asyncio would take input on a shared socket for the end of the output.
        and not os.path.sameopenfile(0, 1)
    )


async def _open_pipes(incoming: int, outgoing: int) -> tuple[AsyncIterable[bytes], Send]:
    """Read and write on the event loop itself, where anyio's files take three threads a call."""
    loop = asyncio.get_running_loop()
    reader = asyncio.StreamReader(MAX_MESSAGE_BYTES)
    await loop.connect_read_pipe(
        lambda: asyncio.StreamReaderProtocol(reader), os.fdopen(incoming, "rb", 0)
    )
    pipe, protocol = await loop.connect_write_pipe(
        lambda: asyncio.StreamReaderProtocol(asyncio.StreamReader()), os.fdopen(outgoing, "wb", 0)
    )
    pipe.set_write_buffer_limits(0)  # So that `drain` leaves nothing to lose at exit.
    writer = asyncio.StreamWriter(pipe, protocol, None, loop)

    async def send(data: bytes) -> None:
        writer.write(data)
        await writer.drain()

    return reader, send
