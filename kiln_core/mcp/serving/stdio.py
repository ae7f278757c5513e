"""Serve on this process's standard input and output."""

import asyncio
import os
import signal
import stat
import sys
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from dataclasses import dataclass
from typing import Any, Self

import anyio
from mcp import stdio_server

from kiln_core.mcp.sdk import Server
from kiln_core.mcp.serving.host import Host
from kiln_core.mcp.serving.service import Service

MAX_MESSAGE_BYTES = 64 * 2**20


def serve_stdio(service: Service) -> None:
    """Return when the client closes standard input, or at SIGTERM."""
    anyio.run(_serve, Host(service))


async def _serve(host: Host) -> None:
    server = Server(host)
    with anyio.CancelScope() as scope:
        async with host, _transport(scope) as (read, write):
            await server.run(read, write, server.create_initialization_options())


@asynccontextmanager
async def _transport(scope: anyio.CancelScope) -> AsyncIterator[Any]:
    are_pipes = _has_own_pipes()
    incoming, outgoing = os.dup(0), os.dup(1)
    # From here on nothing else in this process, or started by it, can touch the protocol.
    with open(os.devnull) as nothing:
        os.dup2(nothing.fileno(), 0)
    os.dup2(2, 1)
    files: Any
    if are_pipes:
        files = [await _Pipes.connect(incoming, outgoing, scope)] * 2
    else:
        files = (
            await anyio.open_file(incoming, encoding="utf-8", errors="replace"),
            await anyio.open_file(outgoing, "w", encoding="utf-8"),
        )
    async with stdio_server(*files) as streams:
        yield streams


def _has_own_pipes() -> bool:
    modes = [os.fstat(descriptor).st_mode for descriptor in (0, 1)]
    return (
        sys.platform != "win32"
        and all(stat.S_ISFIFO(mode) or stat.S_ISSOCK(mode) for mode in modes)
        # asyncio would take input on a shared socket for the end of the output.
        and not os.path.sameopenfile(0, 1)
    )


@dataclass
class _Pipes:
    """As much of a text file as `stdio_server` uses, without anyio's three threads a call."""

    _reader: asyncio.StreamReader
    _writer: asyncio.StreamWriter
    _scope: anyio.CancelScope

    @classmethod
    async def connect(cls, incoming: int, outgoing: int, scope: anyio.CancelScope) -> Self:
        loop = asyncio.get_running_loop()
        loop.add_signal_handler(signal.SIGTERM, scope.cancel)
        reader = asyncio.StreamReader(MAX_MESSAGE_BYTES)
        await loop.connect_read_pipe(
            lambda: asyncio.StreamReaderProtocol(reader), os.fdopen(incoming, "rb", 0)
        )
        pipe, flow = await loop.connect_write_pipe(
            asyncio.streams.FlowControlMixin, os.fdopen(outgoing, "wb", 0)
        )
        pipe.set_write_buffer_limits(0)  # So that a flush leaves nothing to lose at exit.
        return cls(reader, asyncio.StreamWriter(pipe, flow, None, loop), scope)

    async def __aiter__(self) -> AsyncIterator[bytes]:
        try:
            async for line in self._reader:
                yield line
        except ValueError:
            # Its id is unknown, so only closing the connection tells the client.
            print(f"A message is over {MAX_MESSAGE_BYTES >> 20} MB; stopping.", file=sys.stderr)

    async def write(self, text: str) -> None:
        self._writer.write(text.encode())

    async def flush(self) -> None:
        try:
            await self._writer.drain()
        except ConnectionError:  # The client has gone.
            self._scope.cancel()
