"""Measure which lines of an artifact its tests reach."""

from collections.abc import Generator
from typing import Any

import coverage
import pytest

from kiln_core.testing.plugin.folders import KINDS

Wrapper = Generator[None, Any, Any]


class LineCoverage:
    """A pytest plugin that traces lines, which is slow, only while tests load and run."""

    def __init__(self) -> None:
        files = [f"*/{kind}.py" for kind in KINDS.values()]
        self._coverage = coverage.Coverage(data_file=None, config_file=False, include=files)
        self._coverage.set_option("run:disable_warnings", ["no-data-collected", "trace-changed"])

    def of(self, path: str) -> tuple[int, list[int]]:
        """Return how many statements a file has, and the lines of those that never ran."""
        try:
            _, statements, _, missed, _ = self._coverage.analysis2(path)
        except coverage.CoverageException:
            return 0, []
        return len(statements), missed

    def _measured(self) -> Wrapper:
        with self._coverage.collect():
            return (yield)

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_load_initial_conftests(self, early_config: pytest.Config) -> Wrapper:
        if early_config.known_args_namespace.noconftest:
            return (yield)
        return (yield from self._measured())

    @pytest.hookimpl(wrapper=True)
    def pytest_collection(self) -> Wrapper:
        return (yield from self._measured())

    @pytest.hookimpl(wrapper=True)
    def pytest_runtestloop(self) -> Wrapper:
        return (yield from self._measured())
