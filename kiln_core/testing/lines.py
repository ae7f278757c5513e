"""Which lines of an artifact its tests reach."""

from __future__ import annotations

import sys
from collections.abc import Callable, Generator
from functools import partial
from typing import Any

import coverage
import pytest
from _pytest.assertion import rewrite
from coverage.python import PythonFileReporter

from kiln_core.testing.folders import KINDS

Wrapper = Generator[None, Any, Any]


def _untraced(function: Callable[..., None], *arguments: Any) -> None:
    tracer = sys.gettrace()
    sys.settrace(None)
    try:
        function(*arguments)
    finally:
        sys.settrace(tracer)


class Lines:
    """A pytest plugin. Tracing halves Python's speed, so pytest's own work is spared it."""

    def __init__(self) -> None:
        files = [f"*/{kind}.py" for kind in KINDS.values()]
        self._coverage = coverage.Coverage(data_file=None, config_file=False, include=files)
        self._coverage.set_option("run:disable_warnings", ["no-data-collected", "trace-changed"])
        self._tracer: Any = None

    def of(self, path: str) -> tuple[int, list[int]]:
        """How many statements it has, and the lines of those that never ran."""
        reporter = PythonFileReporter(path, self._coverage)
        try:
            statements = reporter.lines()
        except coverage.CoverageException:
            return 0, []
        # Straight from its collector, since storing them in SQLite takes as long as a few tests.
        ran: Any = self._coverage._collector.data if self._coverage._collector else {}
        missed = statements - reporter.translate_lines(ran.get(reporter.filename, ()))
        return len(statements), sorted(missed)

    def _measured(self, *, paused: bool) -> Wrapper:
        """A pause is for this thread only, since a fixture's threads outlive its set-up."""
        outer = sys.gettrace()
        self._coverage.start()
        # It would look for libraries each time sys.path changes, which `include` makes needless.
        vars(self._coverage._inorout)["set_matchers_depending_on_syspath"] = lambda: None
        if paused and sys.gettrace() is not outer:  # Newer Pythons measure without tracing.
            self._tracer = sys.gettrace()
            sys.settrace(None)
        try:
            return (yield)
        finally:
            if self._tracer:
                sys.settrace(self._tracer)
                self._tracer = None
            self._coverage.stop()

    def _resumed(self) -> Wrapper:
        __tracebackhide__ = True
        if self._tracer is None or sys.gettrace() is not None:  # Such as a debugger's.
            return (yield)
        sys.settrace(self._tracer)
        try:
            return (yield)
        finally:
            sys.settrace(None)

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_load_initial_conftests(self, early_config: pytest.Config) -> Wrapper:
        if early_config.known_args_namespace.noconftest:
            return (yield)
        return (yield from self._measured(paused=False))

    @pytest.hookimpl(wrapper=True)
    def pytest_collection(self) -> Wrapper:
        with pytest.MonkeyPatch.context() as patch:
            patch.setattr(rewrite, "rewrite_asserts", partial(_untraced, rewrite.rewrite_asserts))
            return (yield from self._measured(paused=True))

    @pytest.hookimpl(wrapper=True)
    def pytest_runtestloop(self) -> Wrapper:
        return (yield from self._measured(paused=True))

    @pytest.hookimpl(wrapper=True, trylast=True)
    def pytest_make_collect_report(self, collector: pytest.Collector) -> Wrapper:
        is_folder = isinstance(collector, pytest.Session | pytest.Dir)
        if is_folder and not (collector.path / "conftest.py").exists():
            return (yield)
        return (yield from self._resumed())

    @pytest.hookimpl(wrapper=True, trylast=True)
    def pytest_runtest_setup(self) -> Wrapper:
        __tracebackhide__ = True
        return (yield from self._resumed())

    pytest_runtest_call = pytest_runtest_teardown = pytest_runtest_setup
