"""The caller's end of the channel to a process, which may send anything or nothing."""

import marshal
import re
import socket
import threading
import time

from kiln_sandbox import wire


class ChannelBroken(Exception):
    """The channel is unusable. The message is "closed", "unread", "junk", "large" or "stuck"."""


def encode(number: int, value: object) -> bytes:
    return wire.frame(0, marshal.dumps((number, value)))  # type: ignore[arg-type]


class ProcessLink:
    def __init__(self, connection: socket.socket, largest_frame: int) -> None:
        self._connection = connection
        self._largest_frame = largest_frame
        self._buffer = bytearray()
        self._sending = threading.Lock()
        connection.setblocking(False)

    def send(self, data: bytes, deadline: float) -> None:
        with self._sending:
            try:
                try:
                    sent = self._connection.send(data)
                except BlockingIOError:
                    sent = 0
                if sent < len(data):
                    self._send_rest(memoryview(data)[sent:], deadline)
            except TimeoutError:
                raise ChannelBroken("stuck") from None
            except OSError:
                raise ChannelBroken("unread") from None

    def _send_rest(self, data: memoryview, deadline: float) -> None:
        # A copy of the socket, so that a timeout here does not apply to the thread that reads.
        with self._connection.dup() as connection:
            connection.settimeout(max(deadline - time.monotonic(), 0.001))
            connection.sendall(data)

    def fill(self) -> None:
        """Read what is waiting."""
        try:
            data = self._connection.recv(1 << 20 if self._buffer else 16_384)
        except BlockingIOError:
            return
        except OSError:
            raise ChannelBroken(
                "unread"
            ) from None  # Linux's word that it died with our data unread.
        if not data:
            raise ChannelBroken("closed")
        self._buffer += data

    def next_frame(self) -> tuple[int, str] | None:
        buffer = self._buffer
        if len(buffer) < wire.HEADER.size:
            return None
        magic, kind, size = wire.HEADER.unpack_from(buffer)
        if magic != wire.MAGIC:
            raise ChannelBroken("junk")
        if size > self._largest_frame:
            raise ChannelBroken("large")
        if len(buffer) < (end := wire.HEADER.size + size):
            return None
        payload = buffer[wire.HEADER.size : end]
        del buffer[:end]
        try:
            return kind, payload.decode()
        except UnicodeDecodeError:
            # Half a surrogate pair, which no file or socket further on could take.
            return kind, re.sub(rb"\xed[\xa0-\xbf].", b"\xff", payload).decode(errors="replace")

    def close(self) -> None:
        """Close the channel once no thread is sending, so none writes to a reused descriptor."""
        with self._sending:
            self._connection.close()
