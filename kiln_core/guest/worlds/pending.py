"""Find work that an episode left for later, which would land in the next one's database."""

import asyncio
import threading
import weakref
from typing import Any

from anyio.to_thread import current_default_thread_limiter

POOLED = "AnyIO worker thread"
"""The name of the threads that run plain `def` endpoints, which stay alive when idle."""


class Timers:
    """A record of the timers set on the running loop, since asyncio has no public list of them."""

    def __init__(self) -> None:
        self._handles: weakref.WeakValueDictionary[int, asyncio.TimerHandle] = (
            weakref.WeakValueDictionary()
        )
        self._loop: asyncio.AbstractEventLoop | None = None

    def watch(self) -> None:
        if (loop := asyncio.get_running_loop()) is self._loop:
            return
        self._loop, call_at = loop, loop.call_at

        def noted(*given: Any, **named: Any) -> asyncio.TimerHandle:
            handle = call_at(*given, **named)
            if loop.is_running():  # The sandbox sets a timer of its own before each request.
                self._handles[id(handle)] = handle
            return handle

        loop.call_at = noted  # type: ignore[method-assign, assignment]

    def any_after(self, moment: float) -> bool:
        return any(not each.cancelled() and each.when() > moment for each in self._handles.values())


async def is_any_left(timers: Timers) -> bool:
    """Return whether a task, a timer or a thread of the episode has yet to finish."""
    now = asyncio.get_running_loop().time()
    for _ in range(2):  # What has been cancelled or is due gets its last turn.
        await asyncio.sleep(0)
    return (
        len(asyncio.all_tasks()) > 1
        or timers.any_after(now)
        or sum(thread.name != POOLED for thread in threading.enumerate()) > 1
        or current_default_thread_limiter().borrowed_tokens > 0
    )
