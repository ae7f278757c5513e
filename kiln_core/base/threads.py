"""Await blocking work, and leave none of it running when the task is cancelled."""

import asyncio
import os
from collections.abc import Callable
from concurrent.futures import Executor, ThreadPoolExecutor
from contextlib import suppress
from functools import cache
from typing import TypeVar

from kiln_sandbox import Cancel

T = TypeVar("T")
MOST_THREADS = 1024
"""Threads are made only as needed. A slow world must not keep the others waiting for one."""


def running_loop() -> asyncio.AbstractEventLoop | None:
    """Return this thread's running event loop, if it has one."""
    try:
        return asyncio.get_running_loop()
    except RuntimeError:
        return None


@cache
def _threads(pid: int) -> ThreadPoolExecutor:
    return ThreadPoolExecutor(MOST_THREADS, "kiln-episode")


async def in_thread(
    work: Callable[[Cancel], T], cancel: Cancel | None = None, queue: Executor | None = None
) -> T:
    """Run `work` in a thread, and end only once it has, however often the task is cancelled.

    The work always runs, unless it is cancelled while still waiting its turn in a `queue`.
    """
    cancel = cancel or Cancel()
    submitted = (queue or _threads(os.getpid())).submit(work, cancel)
    running = asyncio.wrap_future(submitted)
    try:
        return await asyncio.shield(running)
    except asyncio.CancelledError:
        cancel.set()
        if queue and submitted.cancel():
            raise
        while not running.done():
            with suppress(asyncio.CancelledError):
                await asyncio.wait([running])
        running.exception()  # Taken, so that the loop does not log it.
        raise
