"""Run one pytest session over a copy of an artifact, in a Jupyter kernel or in the sandbox."""

from __future__ import annotations

import ast
import io
import linecache
import os
import re
import sys
import warnings
from collections.abc import Callable, Generator, Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, redirect_stderr, redirect_stdout
from importlib import import_module
from pathlib import Path
from types import ModuleType
from typing import Any

import pytest

from kiln_core.testing.plugin.folders import Folder, Folders, modules_replaced
from kiln_core.testing.plugin.hooks import FOLDERS
from kiln_core.testing.run.line_coverage import LineCoverage

CELL = "cell"
MOST_CHARS = 20_000
# Faults and unraisable errors belong to the whole process, and looking for them is slow.
_OFF = ("cacheprovider", "faulthandler", "unraisableexception", "junitxml", "pastebin")
OPTIONS = [
    *("-q", "--tb=short", "--color=no", "--capture=sys", "--import-mode=importlib"),
    *("-o", "addopts=", "-o", "required_plugins=", *(f"-pno:{name}" for name in _OFF)),
]
_BAD_ARGUMENTS = re.compile(r"ERROR: usage: .*\n.*: error: (.*)")
_UNFINISHED = (pytest.ExitCode.INTERNAL_ERROR, pytest.ExitCode.USAGE_ERROR)
Tell = Callable[[str, dict[str, Any]], object]


class Harness:
    """A pytest plugin, which loads the installed `plugins` and reports on one artifact's tests."""

    def __init__(self, plugins: Mapping[str, str]) -> None:
        self._plugins = dict(plugins)
        self._log = io.StringIO()
        self._folders = Folders()
        self._case: dict[str, Any] = {}
        self._warnings: dict[str, None] = {}
        self._was_interrupted = self._was_stopped = False
        self._lines = LineCoverage()

    def take(
        self, folder: Folder, tell: Tell, cell: str | None, names: Mapping[str, Any] | None = None
    ) -> None:
        """Set the folder to test. `tell` hears each "start" and "case" at once, before any crash.

        `cell` is test code without a file, and `names` the globals that it starts with.
        """
        self._folder, self._tell, self._cell = folder, tell, cell
        self._folders.add(folder)
        self._log.seek(0)
        self._log.truncate()
        self.module = ModuleType("kiln_test_cell")
        vars(self.module).update(names or {})
        self.cell_path = os.path.join(folder.path, f"test_{CELL}.py")
        if cell is not None:
            Path(self.cell_path).write_bytes(cell.encode())

    @contextmanager
    def surroundings(self, args: Sequence[str]) -> Iterator[None]:
        """Set the environment variables that pytest runs with, and capture what it prints."""
        with ExitStack() as stack:
            patch = stack.enter_context(pytest.MonkeyPatch.context())
            patch.setenv("PYTEST_DISABLE_PLUGIN_AUTOLOAD", "1")
            patch.setenv("PYTEST_VERSION", pytest.__version__)
            patch.setenv("COLUMNS", "100")
            patch.setenv("PY_COLORS", "0")  # ipykernel sets FORCE_COLOR.
            for variable in ("PYTEST_ADDOPTS", "PYTEST_PLUGINS"):
                patch.delenv(variable, raising=False)
            if not {"--pdb", "--trace"} & set(args):
                stack.enter_context(redirect_stdout(self._log))
                stack.enter_context(redirect_stderr(self._log))
            yield

    def run(self, main: Callable[[list[str]], int], args: Sequence[str]) -> dict[str, Any]:
        """Run `main`, which must start pytest with the arguments it gets and with this plugin."""
        cell_module = modules_replaced({self.module.__name__: self.module})
        with self.surroundings(args), self._folder.entered(), cell_module:
            status = int(main([*OPTIONS, *args]))
        if self._was_interrupted:
            raise KeyboardInterrupt
        statements, missed = self._lines.of(self._folder.code_path)
        for path in (self.cell_path, self._folder.code_path):
            linecache.cache.pop(path, None)
        text = problem = self._tidy(self._log.getvalue())
        if refused := status == pytest.ExitCode.USAGE_ERROR and _BAD_ARGUMENTS.search(text):
            text = problem = f"pytest refused its arguments: {refused[1]}"
        elif status not in _UNFINISHED and not self._was_stopped:
            problem = ""
        return {
            "problem": problem,
            "args_refused": bool(refused),
            "log": text,
            "warnings": list(self._warnings)[:20],
            "statements": statements,
            "missed": missed,
        }

    def _tidy(self, text: str) -> str:
        """Shorten pytest's text, and call files by their own names and not their copies' paths."""
        text = (
            re.sub(r"[^\s'\"]*kiln-call-\w+[/\\]files-\w+[/\\]", "", text)
            if "kiln-call-" in text
            else text
        )
        inside = os.path.basename(self._folder.path) + os.sep
        text = text.replace(self._folder.path + os.sep, "").strip("\n")
        if inside in text:
            text = re.sub(rf"(?<![^\s'\"])[^\s'\"]*{re.escape(inside)}", "", text)
        if self._cell is not None:
            text = text.replace(f"test_{CELL}.py", CELL)
        if len(text) > MOST_CHARS:
            text = f"{text[: MOST_CHARS // 2]}\n[...]\n{text[-MOST_CHARS // 2 :]}"
        return text.encode("utf-8", "replace").decode()

    def pytest_addoption(self, pluginmanager: pytest.PytestPluginManager) -> None:
        pluginmanager.register(self._lines, "kiln_nb_lines")
        while self._plugins:
            name, place = self._plugins.popitem()
            module, _, attribute = place.partition(":")
            try:
                plugin = import_module(module)
            except Exception as error:
                self._warnings[f"The pytest plugin {name} does not load: {error}"] = None
            else:
                pluginmanager.register(getattr(plugin, attribute) if attribute else plugin, name)

    @pytest.hookimpl(tryfirst=True)
    def pytest_configure(self, config: pytest.Config) -> None:
        if getattr(config.option, "numprocesses", None):
            raise pytest.UsageError("-n works with plain pytest only.")

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_load_initial_conftests(
        self, early_config: pytest.Config
    ) -> Generator[None, Any, Any]:
        early_config.stash[FOLDERS] = self._folders
        early_config.add_cleanup(self._folders.close)
        return (yield)

    def pytest_pycollect_makemodule(
        self, module_path: Path, parent: pytest.Collector
    ) -> pytest.Module | None:
        if self._cell is None or str(module_path) != self.cell_path:
            return None
        collector = _Cell.from_parent(parent, path=module_path)
        collector.obj = self.module
        return collector

    def _new_case(self, nodeid: str) -> dict[str, Any]:
        file, _, name = nodeid.partition("::")
        file = self._tidy(file.rpartition(os.path.basename(self._folder.path) + "/")[2])
        return {"file": file, "name": name or file, "outcome": "passed", "seconds": 0.0}

    def pytest_collectreport(self, report: pytest.CollectReport) -> None:
        if not report.passed:
            outcome = "error" if report.failed else "skipped"
            ending = {"outcome": outcome, "detail": self._detail(report)}
            self._tell("case", self._new_case(report.nodeid) | ending)

    def pytest_runtest_logstart(self, nodeid: str) -> None:
        self._case = self._new_case(nodeid)
        self._tell("start", self._case)

    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        case = self._case
        case["seconds"] += report.duration
        case["printed"] = self._tidy(report.capstdout + report.capstderr + report.caplog)
        if not report.passed:
            case["detail"] = f"{case.get('detail', '')}\n\n{self._detail(report)}".strip("\n")
            if report.failed and case["outcome"] != "failed":
                case["outcome"] = "failed" if report.when == "call" else "error"
            elif case["outcome"] == "passed":
                case["outcome"] = "xfailed" if hasattr(report, "wasxfail") else "skipped"

    def pytest_runtest_logfinish(self) -> None:
        self._tell("case", self._case)

    def _detail(self, report: pytest.TestReport | pytest.CollectReport) -> str:
        if isinstance(report.longrepr, tuple):
            return report.longrepr[2].removeprefix("Skipped: ")
        return self._tidy(getattr(report, "wasxfail", report.longreprtext))

    def pytest_warning_recorded(self, warning_message: Any) -> None:
        place = f"{warning_message.filename}:{warning_message.lineno}"
        if self._folders.owner(os.path.dirname(warning_message.filename)):
            text = f"{place}: {warning_message.category.__name__}: {warning_message.message}"
            self._warnings[self._tidy(text)] = None

    def pytest_keyboard_interrupt(self, excinfo: pytest.ExceptionInfo[BaseException]) -> None:
        self._was_interrupted = excinfo.type is KeyboardInterrupt
        self._was_stopped = excinfo.errisinstance(pytest.exit.Exception)


class _Cell(pytest.Module):
    """A collector that runs the cell, so that its errors are reported as a file's would be."""

    def collect(self) -> Iterable[pytest.Item | pytest.Collector]:
        __tracebackhide__ = True
        module, folder = self.obj, [str(self.path.parent)]
        # pytest's own finder comes first, and its loader rewrites the asserts.
        specs = (finder.find_spec(self.path.stem, folder) for finder in sys.meta_path)
        module.__spec__ = spec = next(filter(None, specs))
        module.__file__ = str(self.path)
        assert spec.loader is not None
        try:
            for line, text in _redefined_tests(ast.parse(self.path.read_text("utf-8"), self.path)):
                warnings.warn_explicit(text, pytest.PytestCollectionWarning, str(self.path), line)
            spec.loader.exec_module(module)
        except (Exception, SystemExit) as error:
            raise self.CollectError(self._described(error)) from None
        return super().collect()

    def _described(self, error: BaseException) -> str:
        info = pytest.ExceptionInfo.from_exception(error)
        own = info.traceback.filter(lambda entry: str(entry.path).startswith(str(self.path.parent)))
        if not own:
            return info.exconly()
        info.traceback = own
        return str(info.getrepr(style="short", tbfilter=False))


def _redefined_tests(scope: ast.Module | ast.ClassDef) -> Iterator[tuple[int, str]]:
    """Yield a line and a warning for each test defined twice, as pytest runs only the last."""
    lines: dict[str, int] = {}
    for node in scope.body:
        if isinstance(node, ast.ClassDef):
            yield from _redefined_tests(node)
        if isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef | ast.ClassDef):
            if node.name in lines and node.name.startswith(("test", "Test")):
                earlier = f"the one on line {lines[node.name]} never runs"
                yield node.lineno, f"{node.name} is defined again, so {earlier}. Rename one."
            lines[node.name] = node.lineno
