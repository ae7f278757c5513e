"""Work that an episode has left for later, which would land in the next one's database."""

import asyncio
import threading

from anyio.to_thread import current_default_thread_limiter

POOLED = "AnyIO worker thread"
"""FastAPI runs plain `def` endpoints on these, and they stay when idle."""


def timers() -> int:
    loop = asyncio.get_running_loop()
    return sum(not timer.cancelled() for timer in loop._scheduled)  # type: ignore[attr-defined]


async def is_any_left(timers_before: int) -> bool:
    await asyncio.sleep(0)  # What has been cancelled or is due gets its last turn.
    return (
        len(asyncio.all_tasks()) > 1
        or timers() > timers_before
        or sum(thread.name != POOLED for thread in threading.enumerate()) > 1
        or current_default_thread_limiter().borrowed_tokens > 0
    )
