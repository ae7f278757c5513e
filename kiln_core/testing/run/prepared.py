"""A pytest session that is started before there is anything to test.

Starting one takes longer than most artifacts' tests. The sandbox's template does it once, as it
imports this module, and every process that is forked from it finds its own unused copy.

This is the one module that uses pytest's private names. If one of them is gone, `PREPARED` is
None and each run starts a session of its own.
"""

from __future__ import annotations

import os
import re
import sys
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory

import pytest

from kiln_core.testing.plugin.folders import Folder
from kiln_core.testing.run.harness import OPTIONS, Harness
from kiln_core.testing.run.starting import SETTINGS, installed_plugins

_HOOK = re.compile(rb"\bpytest_[a-z]|import\s+\*")
_SELECTING = {"-k": "keyword", "-m": "markexpr"}
_REHEARSAL = {
    "tool.py": 'from kiln import tools\ndef run(n):\n """Ask."""\n return int(tools.ask(n=n))\n',
    "test_tool.py": """\
import pytest, tool
@pytest.mark.parametrize("n", range(4))
def test_it(kiln_tools, n):
    kiln_tools.set("ask", "1")
    assert tool.run(n=n) == 1
""",
}


class PreparedSession:
    """A run of `pytest.main` with no settings, split in two at the start of its session."""

    def __init__(self) -> None:
        from _pytest.config import _prepareconfig

        # The template has imported the plugins that its tests want, and no others.
        found = installed_plugins().items()
        self._plugins = {k: place for k, place in found if place.partition(":")[0] in sys.modules}
        self.harness = Harness(self._plugins)
        words = [*OPTIONS, "-c", os.devnull, "--noconftest", "--rootdir=.", "."]
        words += ["-o", "console_output_style=classic"]
        with self.harness.surroundings(words):
            self._config = config = _prepareconfig(words, [self.harness])
            self._session = pytest.Session.from_config(config)
            config._do_configure()
            config.hook.pytest_sessionstart(session=self._session)
        self._reporter = config.pluginmanager.getplugin("terminalreporter")
        self._rehearse()

    def _rehearse(self) -> None:
        """Run sample tests to fill the caches of pytest and coverage.py once, ahead of any fork."""
        with TemporaryDirectory() as scratch:
            root = Path(scratch).resolve()
            for name, text in _REHEARSAL.items():
                (root / name).write_text(text)
            self.harness.take(Folder(str(root), "tool", lambda *_: None), lambda *_: None, None)
            self.harness.run(lambda _: self._run(root, [str(root / "test_tool.py")]), ())
        if self._session.testsfailed:
            raise RuntimeError("An installed plugin fails every test, or needs settings.")

    def suits(
        self, plugins: Mapping[str, str], files: Mapping[str, bytes], args: Sequence[str]
    ) -> bool:
        """Tell whether these tests bring nothing that would change how a session starts."""
        named = [(name.rpartition("/")[2], content) for name, content in files.items()]
        return (
            plugins == self._plugins
            and self._options(args) is not None
            and not any(name in SETTINGS and b"pytest" in name.encode() + t for name, t in named)
            and not any(name == "conftest.py" and _HOOK.search(text) for name, text in named)
        )

    def _options(self, args: Sequence[str]) -> dict[str, object] | None:
        """Return the options that the flags set, or None if one does more than select tests."""
        options: dict[str, object] = {}
        words = iter(args)
        for word in words:
            if word == "-p":
                word += next(words, "")
            if word in _SELECTING and (expression := next(words, None)):
                options[_SELECTING[word]] = expression
            elif word == "-x":
                options["maxfail"] = 1
            elif not word.startswith("-pno:") or self._config.pluginmanager.has_plugin(word[5:]):
                return None
        return options

    def finish(self, root: Path, targets: list[str], args: Sequence[str]) -> int:
        """Run the tests as if the session had started at this root, and return the status."""
        vars(self._config.option).update(self._options(args) or {})
        self._reporter.stats.clear()  # Of the rehearsal.
        self._reporter.pytest_sessionstart(self._session)
        if status := self._run(root, targets):  # Else it would only print a summary.
            self._config.hook.pytest_sessionfinish(session=self._session, exitstatus=status)
        return status

    def _run(self, root: Path, targets: list[str]) -> int:
        config, session = self._config, self._session
        self._move_to(root)
        config.args = targets
        status = pytest.ExitCode.OK
        try:
            config.hook.pytest_collection(session=session)
            config.hook.pytest_runtestloop(session=session)
        except (session.Failed, session.Interrupted):
            status = pytest.ExitCode.TESTS_FAILED
        except (pytest.exit.Exception, KeyboardInterrupt):
            status = pytest.ExitCode.INTERRUPTED
            config.hook.pytest_keyboard_interrupt(excinfo=pytest.ExceptionInfo.from_current())
        except pytest.UsageError as error:
            status = pytest.ExitCode.USAGE_ERROR
            print(f"ERROR: {error}")
        return status

    def _move_to(self, root: Path) -> None:
        """Point each of the folders that pytest has stored at the new root."""
        config, manager = self._config, self._config.pluginmanager
        config.invocation_params = replace(config.invocation_params, dir=Path.cwd())
        change = pytest.MonkeyPatch().setattr  # Unlike assignment, it refuses a name that is gone.
        change(config, "_rootpath", root)
        change(config, "_inipath", None)
        change(manager, "_confcutdir", root)
        change(manager, "_noconftest", False)
        change(self._session, "path", root)
        change(vars(self._session)["_bestrelpathcache"], "path", root)
        change(self._reporter, "startpath", Path.cwd())
        change(vars(config)["_tmp_path_factory"], "_given_basetemp", root.with_name("tmp"))


try:
    PREPARED: PreparedSession | None = PreparedSession()
except Exception:  # A session of the tests' own meets the same error, and reports it.
    PREPARED = None
