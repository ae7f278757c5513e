"""Listening sockets for `multiprocessing` that only the processes of one call can reach.

A listener is a socket pair, and a client connects by sending one end of a new pair down it. The
call's processes find listeners in a directory: one message that waits in a pair they all inherit,
with the addresses as its text and the listeners' sending ends attached.
"""

import errno
import fcntl
import marshal
import os
import socket
import threading
from array import array
from collections.abc import Iterator
from contextlib import contextmanager
from multiprocessing import connection
from typing import Any

_MOST = 250  # Linux attaches no more to one message.
_directory: list[socket.socket] = []
_lock = threading.RLock()


def _renew_lock() -> None:
    global _lock
    _lock = threading.RLock()


os.register_at_fork(after_in_child=_renew_lock)


def _pair() -> tuple[socket.socket, socket.socket]:
    ends = socket.socketpair(socket.AF_UNIX, socket.SOCK_SEQPACKET)
    for end in ends:
        end.setblocking(True)
    return ends


def directory() -> list[socket.socket]:
    """Return the directory's two ends, making it if this process has inherited none."""
    with _lock:
        if not _directory:
            _directory.extend(_pair())
            _directory[0].send(marshal.dumps([]))
    return _directory


def adopt(descriptors: list[int]) -> None:
    """Use the directory that a parent has passed on."""
    _directory[:] = [socket.socket(fileno=fd) for fd in descriptors]


def _receive(end: socket.socket, flags: int = 0) -> tuple[bytes, list[int]]:
    space = socket.CMSG_SPACE(_MOST * 4)
    text, attached, _, _ = end.recvmsg(65_536, space, flags | socket.MSG_CMSG_CLOEXEC)
    return text, [fd for _, _, data in attached for fd in array("i", data)]


@contextmanager
def _listeners() -> Iterator[dict[Any, int]]:
    """Yield the sending end of each listener by its address, and store any change to that dict."""
    sending, waiting = directory()
    with _lock:
        fcntl.lockf(sending, fcntl.LOCK_EX)
        text, fds = _receive(waiting, socket.MSG_PEEK)
        try:
            stored = dict(zip(marshal.loads(text), fds, strict=True))
            yield (found := dict(stored))
            if found != stored:
                socket.send_fds(sending, [marshal.dumps(list(found))], found.values())
                waiting.recv(1)  # The old one goes last, so that there is never none.
        finally:
            fcntl.lockf(sending, fcntl.LOCK_UN)
            for fd in fds:
                os.close(fd)


def _has_closed(fd: int) -> bool:
    return bool(connection.wait([fd], 0))  # Nothing is ever sent to a sending end.


class PairListener:
    """A stand-in for `multiprocessing.connection.SocketListener`."""

    def __init__(self, address: Any) -> None:
        self._address, self._last_accepted = address, ""
        sending, self._socket = _pair()
        with sending, _listeners() as listeners:
            for closed in [other for other, fd in listeners.items() if _has_closed(fd)]:
                del listeners[closed]
            if address in listeners:
                raise OSError(errno.EADDRINUSE, os.strerror(errno.EADDRINUSE))
            listeners[address] = sending.fileno()

    def accept(self) -> "connection.Connection":
        return connection.Connection(_receive(self._socket)[1][0])

    def close(self) -> None:
        self._socket.close()


def connect(address: Any) -> "connection.Connection":
    """Return a connection to the listener of this call that has the address."""
    with _listeners() as listeners:
        if address not in listeners or _has_closed(listeners[address]):
            raise ConnectionRefusedError(errno.ECONNREFUSED, "Nothing in this call listens there")
        sending = socket.socket(fileno=os.dup(listeners[address]))
    ours, theirs = connection.Pipe()
    with sending, theirs:
        socket.send_fds(sending, [b"."], [theirs.fileno()])
    return ours
