"""Enforce the limits that span a call's processes, from outside both the caller and the call.

Resource limits bind one process at a time, and the one on processes does not bind root. So the
warden samples each call that lasts, and kills one that is over. When the caller has gone, however
it went, the warden also cleans up.
"""

from __future__ import annotations

import contextlib
import os
import threading
import time

TYPE_CHECKING = False
if TYPE_CHECKING:
    from _socket import socket
    from collections.abc import Callable, Iterable
    from typing import Any

INTERVAL = 0.02
THREADS_PER_PROCESS = 16
LEAST_THREADS = 1024
WATCH, WATCH_TEMPLATE = b"w", b"t"
_ORDER_SIZE = 11


class WardenLink:
    """The caller's link to a warden, which reports a verdict before it kills so none is missed."""

    def __init__(self, connection: socket) -> None:
        self.connection = connection
        self._lock = threading.Lock()
        self._verdicts: dict[int, str] = {}
        connection.setblocking(False)

    def send(self, order: bytes, pid: int) -> None:
        with contextlib.suppress(OSError):
            self.connection.send(b"%b%10d" % (order, pid))

    def verdict(self, pid: int) -> str | None:
        """Return the limit that this process was killed for, if it was."""
        with self._lock, contextlib.suppress(OSError):
            for line in self.connection.recv(1 << 20).decode().splitlines():
                killed, limit = line.split()
                self._verdicts[int(killed)] = limit
        return self._verdicts.pop(pid, None)


def read_orders(connection: socket) -> list[tuple[bytes, int]]:
    """Return the orders that are waiting, or none when the caller has gone."""
    try:
        data = connection.recv(_ORDER_SIZE * 1024)
    except OSError:
        return []
    orders = (data[start : start + _ORDER_SIZE] for start in range(0, len(data), _ORDER_SIZE))
    return [(order[:1], int(order[1:])) for order in orders]


class Sampler:
    """A thread that checks watched calls until they have no processes, and sleeps otherwise."""

    def __init__(
        self,
        settings: dict[str, Any],
        caller: socket,
        members: Callable[[Iterable[int]], dict[int, list[int]]],
        kill: Callable[[int], None],
    ) -> None:
        self.settings, self.caller, self.members, self.kill = settings, caller, members, kill
        self.watched: set[int] = set()
        self._wanted = threading.Event()
        threading.Thread(target=self._run, daemon=True).start()

    def watch(self, leader: int) -> None:
        self.watched.add(leader)
        self._wanted.set()

    def _run(self) -> None:
        while self._wanted.wait():
            started = time.thread_time()
            self._wanted.clear()
            leaders = self.watched.copy()
            members = self.members(leaders)
            for leader in leaders:
                if leader not in members:
                    self.watched.discard(leader)
                elif limit := self._broken_limit(members[leader]):
                    with contextlib.suppress(OSError):
                        self.caller.sendall(f"{leader} {limit}\n".encode())
                    self.kill(leader)
                    self.watched.discard(leader)
            if self.watched:
                self._wanted.set()
            # Sampling takes a fiftieth of a core at most, unless that would leave long gaps.
            time.sleep(min(0.25, max(INTERVAL, (time.thread_time() - started) * 50)))

    def _broken_limit(self, pids: list[int]) -> str | None:
        if len(pids) > self.settings["processes"]:
            return "processes"
        sizes = [_size(pid) for pid in pids]
        most_threads = max(LEAST_THREADS, THREADS_PER_PROCESS * self.settings["processes"])
        if sum(threads for threads, _ in sizes) > most_threads:
            return "threads"
        most = self.settings["memory_bytes"]
        # Resident sizes count shared pages many times. The fair measure is slow, so it is second.
        if sum(resident for _, resident in sizes) > most and sum(map(_fair_share, pids)) > most:
            return "memory"
        return None


def _size(pid: int) -> tuple[int, int]:
    """Return a process's number of threads and its resident bytes."""
    with contextlib.suppress(OSError), open(f"/proc/{pid}/stat", "rb") as file:
        # Several times quicker than psutil, which a warden on Linux then seldom has to load.
        fields = file.read().rpartition(b")")[2].split()
        return int(fields[17]), int(fields[21]) * os.sysconf("SC_PAGESIZE")
    import psutil

    try:
        process = psutil.Process(pid)
        return process.num_threads(), process.memory_info().rss
    except psutil.Error:
        return 0, 0


def _fair_share(pid: int) -> int:
    import psutil

    try:
        memory = psutil.Process(pid).memory_full_info()
    except psutil.Error:
        return _size(pid)[1]
    return int(getattr(memory, "pss", memory.uss))
