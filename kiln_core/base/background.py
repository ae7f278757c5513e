"""An event loop in a thread of its own, for connections that many threads share."""

import asyncio
import os
import threading
from collections.abc import Coroutine
from concurrent.futures import Future, wait
from functools import cache
from typing import Any, TypeVar

T = TypeVar("T")


class BackgroundLoop:
    """An event loop that runs coroutines for other threads.

    It starts at its first use, and again after `close`.
    """

    def __init__(self, name: str) -> None:
        self._name = name
        self._lock = threading.Lock()
        self._running: tuple[asyncio.AbstractEventLoop, threading.Thread] | None = None

    def submit(self, work: Coroutine[Any, Any, T]) -> Future[T]:
        """Start the coroutine and return its future. Cancelling the future cancels the work."""
        with self._lock:
            if self._running is None:
                loop = asyncio.new_event_loop()
                thread = threading.Thread(target=_run, args=[loop], name=self._name, daemon=True)
                thread.start()
                self._running = loop, thread
            return asyncio.run_coroutine_threadsafe(work, self._running[0])

    def wait(self, work: Coroutine[Any, Any, T]) -> T:
        future = self.submit(work)
        try:
            while not future.done():
                wait([future], 0.2)  # Windows hears an interrupt only between waits.
            return future.result()
        finally:
            future.cancel()  # An interrupt must not leave it running.

    def close(self) -> None:
        """Cancel what is still running, and wait for it to end."""
        with self._lock:
            running, self._running = self._running, None
        if running:
            loop, thread = running
            loop.call_soon_threadsafe(loop.stop)
            thread.join()


def shared_loop() -> BackgroundLoop:
    """Return the loop on which all of our connections live. Nothing on it may block."""
    return _loop_of(os.getpid())  # A forked copy of this process has none of its threads.


@cache
def _loop_of(pid: int) -> BackgroundLoop:
    return BackgroundLoop("kiln-connections")


def _run(loop: asyncio.AbstractEventLoop) -> None:
    with asyncio.Runner(loop_factory=lambda: loop) as runner:
        runner.get_loop().run_forever()
