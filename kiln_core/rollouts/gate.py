"""Start an episode only when a core has time for it.

Episodes that wait for a model cost nothing, so many can be open. Those that do not wait only take
the cores from each other, and each is slower and holds its memory for longer.
"""

import asyncio
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager
from typing import Any

from strands.hooks import AfterModelCallEvent, BeforeModelCallEvent, HookRegistry

PLACES_PER_CORE = 2
START_SECONDS, STEP_SECONDS = 1.0, 0.2
"""A start, or a later step, that lasts longer is taken to be waiting for something."""


class Ticket:
    """A hook. Its episode has a place until the first time that it waits."""

    def __init__(self, world: str, leave: Callable[["Ticket"], None]) -> None:
        self.world, self._leave = world, leave
        self.is_admitted = asyncio.Event()
        self._timer: asyncio.TimerHandle | None = None

    def register_hooks(self, registry: HookRegistry, **kwargs: Any) -> None:
        # The loop runs no timer during a call of a model that does not wait.
        registry.add_callback(BeforeModelCallEvent, lambda _: self.leave_in(0))
        registry.add_callback(AfterModelCallEvent, lambda _: self.leave_in(STEP_SECONDS))

    def leave_in(self, seconds: float | None) -> None:
        if self._timer:
            self._timer.cancel()
            self._timer = None
        if seconds is None:
            self._leave(self)
        else:
            self._timer = asyncio.get_running_loop().call_later(seconds, self._leave, self)


class Gate:
    """First come, first served, but one episode of the next world goes ahead to have it loaded."""

    def __init__(self, cores: int) -> None:
        self._places = PLACES_PER_CORE * cores
        self._waiting: list[Ticket] = []
        self._busy: set[Ticket] = set()
        self._world = self._next_world = ""

    @asynccontextmanager
    async def passed(self, world: str) -> AsyncIterator[Ticket]:
        self._waiting.append(ticket := Ticket(world, self._leave))
        try:
            self._admit()
            await ticket.is_admitted.wait()
            ticket.leave_in(START_SECONDS)
            yield ticket
        finally:
            ticket.leave_in(None)

    def _leave(self, ticket: Ticket) -> None:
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
