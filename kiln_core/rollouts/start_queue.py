"""Start episodes no faster than the machine plays them."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager

from kiln_sandbox import Cancel

LONGEST_GAP_SECONDS = 0.1
"""Starts that sleep or hang hold up each later one for no longer than this."""


class StartQueue:
    """A queue that lets `at_once` episodes start at a time, and limits nothing else.

    A start shares the cores with the episodes that are computing, so few pile up behind a quick
    model, while any number can wait for a slow one. Few episodes at once take less memory, and
    with `reuse` they find a process that is free.
    """

    def __init__(self, at_once: int) -> None:
        self._places = threading.Semaphore(at_once)
        self._head = threading.Lock()
        self._worlds: set[str] = set()

    @contextmanager
    def turn(self, world: str, cancel: Cancel) -> Iterator[None]:
        """Wait for a turn. A world's first episode goes at once, so that the world loads early."""
        has_place = False
        if world in self._worlds:
            with self._head:
                patience = 0 if cancel.is_set() else LONGEST_GAP_SECONDS
                has_place = self._places.acquire(timeout=patience)
        self._worlds.add(world)
        try:
            yield
        finally:
            if has_place:
                self._places.release()
