"""Let tests call `asyncio.run` although the kernel's own event loop is running.

This needs asyncio's private names. Without them the tests run on another thread, where they
work the same but the kernel's interrupt cannot stop them.
"""

import asyncio
from collections.abc import Iterator
from contextlib import contextmanager

from kiln_core.base.threads import running_loop

_PRIVATE_NAMES = ("_set_running_loop", "_enter_task", "_leave_task")


@contextmanager
def loop_set_aside() -> Iterator[bool]:
    """Hide the running loop, which is blocked anyway. Yield whether the thread now has none."""
    loop = running_loop()
    if loop is None or not all(hasattr(asyncio, name) for name in _PRIVATE_NAMES):
        yield loop is None
        return
    if task := asyncio.current_task():
        asyncio._leave_task(loop, task)
    asyncio._set_running_loop(None)
    asyncio.set_event_loop(None)
    try:
        yield True
    finally:
        asyncio.set_event_loop(loop)
        asyncio._set_running_loop(loop)
        if task:
            asyncio._enter_task(loop, task)
