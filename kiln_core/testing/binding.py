"""The hooks around an artifact's tests. They join a run only once it has met an artifact."""

from __future__ import annotations

import asyncio
from collections import deque
from collections.abc import Generator
from contextlib import nullcontext
from typing import Any

import pytest

from kiln_core.testing.awaiting import blocking, is_async
from kiln_core.testing.folders import Folder, Folders
from kiln_core.testing.stubs import FakeToolBridge
from kiln_core.testing.wording import import_advice
from kiln_sandbox import surface


class Binding:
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

    # Both run inside anyio's and pytest-asyncio's hooks, so they see only what those left async.
    @pytest.hookimpl(wrapper=True, trylast=True)
    def pytest_pyfunc_call(self, pyfuncitem: pytest.Function) -> Generator[None, object, object]:
        __tracebackhide__ = True
        function = pyfuncitem.obj
        if self._current and is_async(function) and "anyio_backend" not in pyfuncitem.fixturenames:
            pyfuncitem.obj = blocking(function, self._loop)
        stubs = surface.use_bridge(None)
        surface.use_bridge(stubs)
        refusals = stubs.refusals if isinstance(stubs, FakeToolBridge) else deque()
        refusals.clear()
        try:
            return (yield)
        except Exception as error:
            if self._current and (advice := import_advice(error, self._current.kind)):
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
        if self._current and is_async(function):
            fixturedef.func = blocking(function, self._loop)
        try:
            return (yield)
        finally:
            fixturedef.func = function
