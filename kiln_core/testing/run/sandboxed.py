"""Run pytest inside the sandbox, over copies of the tests. The fixtures' host stays outside."""

from __future__ import annotations

import json
import os
import sys
from collections.abc import Callable
from itertools import islice
from pathlib import Path
from typing import Any

import pytest

from kiln_core.base.errors import KilnError
from kiln_core.testing.plugin.folders import Folder
from kiln_core.testing.plugin.stubs import Arguments, to_plain
from kiln_core.testing.run.harness import Harness
from kiln_core.testing.run.prepared import PREPARED
from kiln_sandbox import surface


class RemoteHost:
    """A stand-in for the fixtures' host, which it reaches over the channel for nested calls."""

    def __init__(self) -> None:
        channel = surface.use_bridge(None)
        assert channel is not None
        self._channel = channel

    def send(self, topic: str, details: Arguments) -> Any:
        return json.loads(self._channel.call(topic, (), details))

    def __call__(
        self, topic: str, details: Arguments, stubs: Callable[[str, Arguments], Any] | None = None
    ) -> Any:
        __tracebackhide__ = True
        news = self.send("ask", {"topic": topic, "details": details})
        while "stub" in news:  # The artifact is running out there, and has called a tool.
            assert stubs is not None
            try:
                reply = {"text": stubs(*news["stub"])}
            except tuple(surface.EXCEPTIONS.values()) as error:
                reply = {"error": to_plain(error)}
            news = self.send("reply", {"number": news["number"], **reply})
        if "error" in news:
            raise KilnError(news["error"])
        return news["value"]


def main(
    namespace: dict[str, Any],
    kind: str,
    home: str,
    files: dict[str, bytes],
    tests: list[str],
    cell: str | None,
    args: list[str],
    plugins: dict[str, str],
) -> dict[str, Any]:
    """Lay out `files` as in the project, and run the tests. `home` is the artifact's folder."""
    root = Path.cwd() / "project"
    _lay_out(root, files)
    os.chdir(root / home)
    sys.path.append(str(root))  # As a plain run does for a conftest there.
    outside = RemoteHost()
    prepared = PREPARED if PREPARED and PREPARED.suits(plugins, files, args) else None
    harness = prepared.harness if prepared else Harness(plugins)
    harness.take(Folder(str(root / home), kind, outside), outside.send, cell)
    targets = tests if cell is None else [harness.cell_path]
    places = [f"--rootdir={root}", f"--confcutdir={root}", f"--basetemp={root.with_name('tmp')}"]

    def run_pytest(words: list[str]) -> int:
        if prepared:
            return prepared.finish(root, targets, args)
        return pytest.main([*words, *places, *targets], [harness])

    before = len(sys.modules)
    ending = harness.run(run_pytest, args)
    # The sandbox notes what was imported, to keep it warm. Test files are of no use to it.
    for name in list(islice(reversed(sys.modules), max(len(sys.modules) - before, 0))):
        if name.partition(".")[0] == home.partition("/")[0]:
            del sys.modules[name]
    return ending


def _lay_out(root: Path, files: dict[str, bytes]) -> None:
    """Enter `root` and write the files by relative paths, as the sandbox inspects absolute ones."""
    sys.dont_write_bytecode = True
    root.mkdir()
    os.chdir(root)
    for folder in {os.path.dirname(name) for name in files} - {""}:
        os.makedirs(folder, exist_ok=True)
    for name, content in files.items():
        Path(name).write_bytes(content)
