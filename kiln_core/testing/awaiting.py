"""Async tests and fixtures with no set-up, in a live kernel too."""

from __future__ import annotations

import asyncio
import inspect
from collections.abc import Awaitable, Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from typing import Any


def is_async(function: object) -> bool:
    return inspect.iscoroutinefunction(function) or inspect.isasyncgenfunction(function)


async def _awaited(awaitable: Awaitable[Any]) -> Any:
    __tracebackhide__ = True
    return await awaitable


def blocking(function: Callable[..., Any], loop: asyncio.Runner) -> Callable[..., Any]:
    """An async test or fixture as a plain one."""

    def call(*args: Any, **kwargs: Any) -> Any:
        __tracebackhide__ = True
        return loop.run(_awaited(function(*args, **kwargs)))

    def generate(*args: Any, **kwargs: Any) -> Iterator[Any]:
        __tracebackhide__ = True
        steps, end = function(*args, **kwargs), object()
        while (value := loop.run(_awaited(anext(steps, end)))) is not end:
            yield value

    return generate if inspect.isasyncgenfunction(function) else call


def wait_for(awaitable: Awaitable[Any]) -> Any:
    """Await it on a loop of its own, even from inside an async test."""
    __tracebackhide__ = True
    if asyncio._get_running_loop() is None:
        return asyncio.run(_awaited(awaitable))
    with ThreadPoolExecutor(1) as thread:
        return thread.submit(asyncio.run, _awaited(awaitable)).result()


@contextmanager
def outside_running_loop() -> Iterator[None]:
    """Set aside a loop that is blocked on us anyway, so that `asyncio.run` works.

    A thread would do that too, but the kernel's interrupt could not stop it.
    """
    loop = asyncio._get_running_loop()
    if loop is None:
        yield
        return
    if task := asyncio.current_task():
        asyncio._leave_task(loop, task)
    asyncio._set_running_loop(None)
    asyncio.set_event_loop(None)
    try:
        yield
    finally:
        asyncio.set_event_loop(loop)
        asyncio._set_running_loop(loop)
        if task:
            asyncio._enter_task(loop, task)
