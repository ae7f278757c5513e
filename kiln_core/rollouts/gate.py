"""With a model that takes no time, start an episode only when a core is free for it.

More would only take the cores from each other, so that each is slower and holds its memory for
longer. Episodes that wait cost nothing, so the first call of a model that waits opens the gate.
"""

import asyncio
import math
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager
from typing import Any

from strands.hooks import AfterModelCallEvent, BeforeModelCallEvent, HookRegistry

PLACES_PER_CORE = 2
START_SECONDS, STEP_SECONDS = 1.0, 0.2
"""A start, or a later step, that lasts longer is taken to be waiting, and gives up its place."""


class Ticket:
    """One episode's turn, and the hook by which it finds out that it is waiting."""

    def __init__(self, gate: "Gate", world: str) -> None:
        self._gate, self.world = gate, world
        self.is_admitted = asyncio.Event()
        self._timer: asyncio.TimerHandle | None = None

    def register_hooks(self, registry: HookRegistry, **kwargs: Any) -> None:
        # The loop runs no timer during a call of a model that does not wait.
        registry.add_callback(BeforeModelCallEvent, lambda _: self.after(0, self._gate.open))
        registry.add_callback(AfterModelCallEvent, lambda _: self.after(STEP_SECONDS, self.leave))

    def after(self, seconds: float, action: Callable[[], None]) -> None:
        self._stop_timer()
        self._timer = asyncio.get_running_loop().call_later(seconds, action)

    def leave(self) -> None:
        self._stop_timer()
        self._gate.release(self)

    def _stop_timer(self) -> None:
        if self._timer:
            self._timer.cancel()
            self._timer = None


class Gate:
    """First come, first served, but one episode of the next world goes ahead to have it loaded."""

    def __init__(self, cores: int) -> None:
        self._places: float = PLACES_PER_CORE * cores
        self._waiting: list[Ticket] = []
        self._busy: set[Ticket] = set()
        self._world = self._next_world = ""

    @asynccontextmanager
    async def passed(self, world: str) -> AsyncIterator[Ticket]:
        self._waiting.append(ticket := Ticket(self, world))
        try:
            self._admit()
            await ticket.is_admitted.wait()
            ticket.after(START_SECONDS, ticket.leave)
            yield ticket
        finally:
            ticket.leave()

    def open(self) -> None:
        self._places = math.inf
        self._admit()

    def release(self, ticket: Ticket) -> None:
        if not ticket.is_admitted.is_set():
            self._waiting.remove(ticket)
        self._busy.discard(ticket)
        self._admit()

    def _admit(self) -> None:
        while self._waiting and len(self._busy) < self._places:
            self._busy.add(first := self._waiting.pop(0))
            self._world = first.world
            first.is_admitted.set()
        ahead = next((each for each in self._waiting if each.world != self._world), None)
        if ahead and ahead.world != self._next_world:
            self._next_world = ahead.world
            self._waiting.remove(ahead)
            ahead.is_admitted.set()
