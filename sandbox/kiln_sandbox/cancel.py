"""Stop calls from another thread."""

import threading
from collections.abc import Callable


class Cancel:
    """A stop signal for any number of calls. `set()` ends them, and any that are given it later."""

    def __init__(self) -> None:
        self._lock = threading.RLock()
        self._set = False
        self._callbacks: set[Callable[[], object]] = set()

    def is_set(self) -> bool:
        return self._set

    def set(self) -> None:
        with self._lock:
            self._set = True
            while self._callbacks:
                self._callbacks.pop()()

    def attach(self, callback: Callable[[], object]) -> None:
        with self._lock:
            self._callbacks.add(callback)
            if self._set:
                self.set()

    def detach(self, callback: Callable[[], object]) -> None:
        """Remove a callback. Once this returns, the callback is not running and never will."""
        with self._lock:
            self._callbacks.discard(callback)
