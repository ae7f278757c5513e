"""The hooks around an artifact's tests. They join a run only once it has met an artifact."""

from __future__ import annotations

import asyncio
import inspect
from collections import deque
from collections.abc import Awaitable, Callable, Generator, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import nullcontext
from typing import Any

import pytest

from kiln_core.base.threads import running_loop
from kiln_core.testing.plugin.folders import ENTRY_POINTS, KINDS, Folder, Folders
from kiln_core.testing.plugin.stubs import FakeToolBridge
from kiln_sandbox import surface


class ArtifactHooks:
    """A plugin that enters each test's folder, awaits async tests, and explains common slips."""

    def __init__(self, folders: Folders) -> None:
        self._folders = folders
        self._current: Folder | None = None
        self._loop = asyncio.Runner()

    def pytest_configure(self, config: pytest.Config) -> None:
        if not config.pluginmanager.has_plugin("asyncio"):
            config.addinivalue_line("markers", "asyncio: an async test (the mark is optional)")
        config.add_cleanup(self._loop.close)

    @pytest.hookimpl(wrapper=True)
    def pytest_runtest_protocol(self, item: pytest.Item) -> Generator[None, object, object]:
        self._current = self._folders.owner(str(item.path.parent))
        try:
            with self._current.entered() if self._current else nullcontext():
                return (yield)
        finally:
            self._current = None

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtest_setup(self) -> None:
        if self._current and self._current.seed_copy:
            self._current.seed_copy.reset()

    # Both run inside anyio's and pytest-asyncio's hooks, so they see only what those left async.
    @pytest.hookimpl(wrapper=True, trylast=True)
    def pytest_pyfunc_call(self, pyfuncitem: pytest.Function) -> Generator[None, object, object]:
        __tracebackhide__ = True
        function = pyfuncitem.obj
        if self._current and _is_async(function) and "anyio_backend" not in pyfuncitem.fixturenames:
            pyfuncitem.obj = _blocking(function, self._loop)
        stubs = surface.use_bridge(None)
        surface.use_bridge(stubs)
        refusals = stubs.refusals if isinstance(stubs, FakeToolBridge) else deque()
        refusals.clear()
        try:
            return (yield)
        except Exception as error:
            if self._current and (advice := _import_advice(error, self._current.kind)):
                error.add_note(advice)
            for refusal in dict.fromkeys(refusals):
                if refusal not in str(error):
                    error.add_note(f"Before that, a tool call was refused: {refusal}")
            raise
        finally:
            pyfuncitem.obj = function

    @pytest.hookimpl(wrapper=True, trylast=True)
    def pytest_fixture_setup(self, fixturedef: Any) -> Generator[None, object, object]:
        __tracebackhide__ = True
        function = fixturedef.func
        if self._current and _is_async(function):
            fixturedef.func = _blocking(function, self._loop)
        try:
            return (yield)
        finally:
            fixturedef.func = function


def _import_advice(error: BaseException, kind: str) -> str | None:
    """Return advice for a test that imported its artifact by the wrong name, or not at all."""
    if not isinstance(error, NameError | ModuleNotFoundError):
        return None
    if error.name in KINDS.values():
        return f"A test reaches this {kind} with `import {kind}`."
    if isinstance(error, NameError) and error.name == ENTRY_POINTS.get(kind, ""):
        return f"A test reaches it with `from {kind} import {error.name}`."
    return None


def _is_async(function: object) -> bool:
    return inspect.iscoroutinefunction(function) or inspect.isasyncgenfunction(function)


async def _awaited(awaitable: Awaitable[Any]) -> Any:
    __tracebackhide__ = True
    return await awaitable


def _blocking(function: Callable[..., Any], loop: asyncio.Runner) -> Callable[..., Any]:
    """Wrap an async test or fixture in a plain function that runs it on `loop`."""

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
    """Run an awaitable on a loop of its own, which works even from inside an async test."""
    __tracebackhide__ = True
    if running_loop() is None:
        return asyncio.run(_awaited(awaitable))
    with ThreadPoolExecutor(1) as thread:
        return thread.submit(asyncio.run, _awaited(awaitable)).result()
