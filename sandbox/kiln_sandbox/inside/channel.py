"""The process's end of its conversation with the caller."""

from __future__ import annotations

import marshal
import os
from _socket import MSG_WAITALL
from _thread import allocate_lock

from kiln_sandbox import surface, wire
from kiln_sandbox.inside.result_text import dumps

TYPE_CHECKING = False
if TYPE_CHECKING:
    from _socket import socket
    from _thread import LockType
    from concurrent.futures import Executor
    from typing import Any

ASYNC_CALLS_AT_ONCE = 64


class Channel:
    """A channel on which any thread may ask. One waiting thread reads, and wakes the others."""

    connection: socket
    pid = 0  # Until it is open.

    def __init__(self) -> None:
        self._sending = allocate_lock()
        self._state = allocate_lock()
        self._reading = False
        self._waiting: list[LockType] = []
        self._inbox: dict[int, Any] = {}
        self._asked = wire.MAIN
        self._threads: Executor | None = None

    def open(self, connection: socket) -> None:
        self.connection = connection
        self.pid = os.getpid()
        self.send(wire.HELLO, str(self.pid))

    def send(self, kind: int, text: str) -> None:
        data = wire.frame(kind, text.encode("utf-8", "surrogatepass"))
        with self._sending:
            try:
                self.connection.sendall(data)
            except OSError:
                os._exit(wire.LOST_CHANNEL)

    def receive(self, number: int) -> Any:
        while True:
            turn = None
            with self._state:
                if number in self._inbox:
                    return self._inbox.pop(number)
                if self._reading:
                    turn = allocate_lock()
                    turn.acquire()
                    self._waiting.append(turn)
                self._reading = True
            if turn:
                turn.acquire()
                continue
            try:
                size = wire.HEADER.unpack(self._read(wire.HEADER.size))[2]
                answered, value = marshal.loads(self._read(size))
                self._inbox[answered] = value
            finally:
                with self._state:
                    self._reading = False
                    while self._waiting:
                        self._waiting.pop().release()

    def _read(self, size: int) -> bytes:
        parts = []
        while size:
            if not (part := self.connection.recv(size, MSG_WAITALL)):
                os._exit(0)  # The caller has gone.
            parts.append(part)
            size -= len(part)
        return b"".join(parts)

    def ask(self, topic: str, name: str = "", detail: str = "null") -> Any:
        if os.getpid() != self.pid:
            raise surface.ToolCallError(name, "A forked process cannot call tools. Use threads.")
        with self._state:
            self._asked = number = self._asked + 1
        self.send(wire.ASK, f'[{number}, "{topic}", {dumps(name)}, {detail}]')
        error, value = self.receive(number)
        if error:
            raise surface.EXCEPTIONS[error](*value)
        return value

    def call(self, name: str, args: tuple[Any, ...], kwargs: dict[str, Any]) -> str:
        arguments = surface.check_json(name, kwargs)
        return self.ask("positional" if args else "call", name, arguments)  # type: ignore[no-any-return]

    async def acall(self, name: str, args: tuple[Any, ...], kwargs: dict[str, Any]) -> str:
        import asyncio
        from concurrent.futures import ThreadPoolExecutor

        self._threads = self._threads or ThreadPoolExecutor(ASYNC_CALLS_AT_ONCE)
        loop = asyncio.get_running_loop()
        return await loop.run_in_executor(self._threads, self.call, name, args, kwargs)

    def list_tools(self) -> list[dict[str, Any]]:
        return self.ask("list")  # type: ignore[no-any-return]
