"""Await blocking work, and leave none of it running when the task is cancelled."""

import asyncio
import os
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from typing import TypeVar

from kiln_sandbox import Cancel

T = TypeVar("T")
MOST_THREADS = 1024
"""Threads are made only as needed. A slow world must not keep the others waiting for one."""


@cache
def _threads(pid: int) -> ThreadPoolExecutor:
    return ThreadPoolExecutor(MOST_THREADS, "kiln-episode")


async def in_thread(work: Callable[[Cancel], T]) -> T:
    """`work` always runs, and has ended when this does, however often the task is cancelled."""
    cancel = Cancel()
    running = asyncio.wrap_future(_threads(os.getpid()).submit(work, cancel))
    try:
        return await asyncio.shield(running)
    except asyncio.CancelledError:
        cancel.set()
        while not running.done():
            try:
                await asyncio.wait([running])
            except asyncio.CancelledError:
                continue
        running.exception()  # Taken, so that the loop does not log it.
        raise
