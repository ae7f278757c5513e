"""Limit how many calls run at once, in such a way that no client can keep the others waiting."""

import asyncio
from collections import Counter, deque
from collections.abc import Hashable

SHARED_SLOTS = 64
RESERVED_SLOTS = 64
"""Further slots, each for a client that has no call running."""


class Slots:
    """The slots for calls. A freed one goes to the waiting client with the fewest running."""

    def __init__(self) -> None:
        self._running: Counter[Hashable] = Counter()
        self._waiting: dict[Hashable, deque[asyncio.Future[None]]] = {}

    async def take(self, client: Hashable) -> None:
        """Wait for a slot, which the caller must then `release`."""
        turn: asyncio.Future[None] = asyncio.get_running_loop().create_future()
        self._waiting.setdefault(client, deque()).append(turn)
        self._hand_out()
        try:
            await turn
        except asyncio.CancelledError:
            if not turn.cancelled():  # It was given a slot in the same turn of the loop.
                self.release(client)
            raise

    def release(self, client: Hashable) -> None:
        self._running -= Counter([client])
        self._hand_out()

    def _hand_out(self) -> None:
        while self._waiting:
            client = min(self._waiting, key=self._running.__getitem__)
            limit = SHARED_SLOTS if self._running[client] else SHARED_SLOTS + RESERVED_SLOTS
            if self._running.total() >= limit:
                return
            queue = self._waiting.pop(client)
            if not (turn := queue.popleft()).cancelled():
                self._running[client] += 1
                turn.set_result(None)
            if queue:  # It now comes last among clients with as many calls running.
                self._waiting[client] = queue
