"""Serve on this process's standard input and output."""

import asyncio
import os
import signal
import stat
import sys
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import Any

import anyio
from mcp import stdio_server

from kiln_core.mcp.serving.protocol import ServiceServer
from kiln_core.mcp.serving.service import Service

MAX_MESSAGE_BYTES = 64 * 2**20


def serve_stdio(service: Service) -> None:
    """Return when the client closes standard input, or at SIGTERM."""
    anyio.run(_serve, ServiceServer(service))


async def _serve(server: ServiceServer) -> None:
    with anyio.CancelScope() as scope:
        async with _transport(scope) as (read, write):
            await server.run(read, write, server.create_initialization_options())


@asynccontextmanager
async def _transport(scope: anyio.CancelScope) -> AsyncIterator[Any]:
    """The SDK's own streams pass through a thread three times a call. Pipes need not."""
    if not _has_own_pipes():
        async with stdio_server() as streams:
            yield streams
        return
    loop = asyncio.get_running_loop()
    loop.add_signal_handler(signal.SIGTERM, scope.cancel)
    incoming, outgoing = os.fdopen(os.dup(0), "rb", 0), os.fdopen(os.dup(1), "wb", 0)
    # From here on nothing else in this process, or started by it, can touch the protocol.
    with open(os.devnull) as nothing:
        os.dup2(nothing.fileno(), 0)
    os.dup2(2, 1)

    reader = asyncio.StreamReader(MAX_MESSAGE_BYTES)
    await loop.connect_read_pipe(lambda: asyncio.StreamReaderProtocol(reader), incoming)
    pipe, flow = await loop.connect_write_pipe(asyncio.streams.FlowControlMixin, outgoing)
    pipe.set_write_buffer_limits(0)  # So that a flush leaves nothing to lose at exit.
    pipes: Any = _Pipes(reader, asyncio.StreamWriter(pipe, flow, None, loop), scope)
    async with stdio_server(pipes, pipes) as streams:
        yield streams


def _has_own_pipes() -> bool:
    modes = [os.fstat(descriptor).st_mode for descriptor in (0, 1)]
    return (
        sys.platform != "win32"
        and all(stat.S_ISFIFO(mode) or stat.S_ISSOCK(mode) for mode in modes)
        # asyncio would take input on a shared socket for the end of the output.
        and not os.path.sameopenfile(0, 1)
    )


class _Pipes:
    """As much of an asynchronous text file as `stdio_server` uses."""

    def __init__(
        self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter, scope: anyio.CancelScope
    ) -> None:
        self._reader, self._writer, self._scope = reader, writer, scope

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
