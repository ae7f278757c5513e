"""Runs in the sandbox: one pytest session, which collects and runs again for each artifact."""

from __future__ import annotations

import os
import shutil
import sys
import threading
from pathlib import Path
from typing import Any

import pytest
from _pytest.config import _prepareconfig

from kiln_core.testing.folders import Folder
from kiln_core.testing.harness import OPTIONS, Harness
from kiln_core.testing.inside import Outside, lay_out, places
from kiln_core.testing.plugin import folders_of


class _Session:
    """pytest.main, taken apart, since each turn is a call with a time limit of its own."""

    def __init__(self, files: dict[str, bytes], args: list[str], plugins: dict[str, str]) -> None:
        self.root = Path.cwd() / "project"
        lay_out(self.root, files)
        sys.path.append(str(self.root))
        self.outside = Outside()
        nobodys = Folder(str(self.root.with_name("none")), "tool", self.outside)
        self.harness = Harness(nobodys, plugins, self.outside.send)
        # A failure is run again alone, so nothing here has to explain one.
        words = [*OPTIONS, *["--assert=plain"] * __debug__, *args, *places(self.root), "."]
        with self.harness.surroundings(args):
            self.config = _prepareconfig(words, [self.harness])
            self.session = pytest.Session.from_config(self.config)
            self.config._do_configure()
            self.config.hook.pytest_sessionstart(session=self.session)

    def turn(self, kind: str, home: str, files: dict[str, bytes], tests: list[str]) -> Any:
        path, variables, threads = self.root / home, dict(os.environ), threading.active_count()
        lay_out(self.root, files)
        os.chdir(path)
        folder = Folder(str(path), kind, self.outside)
        folders_of(self.config).add(folder)
        self.harness.turn_to(folder)
        self.config.args = [str(path / name) for name in tests]
        ending = self.harness.run(self._collect_and_run, ())
        os.chdir(self.root)
        shutil.rmtree(home)
        for name in os.environ.keys() - variables:
            del os.environ[name]
        os.environ.update(variables)
        return ending | {"left_threads": threading.active_count() > threads}

    def _collect_and_run(self, words: list[str]) -> int:
        self.config.hook.pytest_collection(session=self.session)
        self.config.hook.pytest_runtestloop(session=self.session)
        return 0


def take_turn(
    namespace: dict[str, Any],
    kind: str,
    home: str,
    files: dict[str, bytes],
    tests: list[str],
    args: list[str],
    plugins: dict[str, str],
) -> Any:
    if "session" not in namespace:
        common = {name: content for name, content in files.items() if "/" not in name}
        namespace["session"] = _Session(common, args, plugins)
    return namespace["session"].turn(kind, home, files, tests)
