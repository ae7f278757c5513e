"""Run tests in this process, through ipytest, when they and the artifact were both typed here."""

from __future__ import annotations

import builtins
import os
import sys
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, chdir, closing, contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import ipytest
import pytest

from kiln_core.base.errors import NotTrusted
from kiln_core.runner import Runner
from kiln_core.store import Artifact
from kiln_core.testing.plugin.fixture_host import FixtureHost
from kiln_core.testing.plugin.folders import Folder
from kiln_core.testing.run.bundle import artifact_files
from kiln_core.testing.run.harness import Harness
from kiln_core.testing.run.kernel_loop import loop_set_aside
from kiln_core.testing.run.results import TestRun
from kiln_core.testing.run.starting import installed_plugins
from kiln_sandbox.carried import write_files
from kiln_sandbox.loading import padded
from kiln_sandbox.secrets import remember

_FIXTURE = type(pytest.fixture(lambda: None))


def run_inline(
    runner: Runner,
    artifact: Artifact,
    code: str,
    args: Sequence[str] = (),
    *,
    names: Mapping[str, Any] | None = None,
    first_line: int = 1,
    drafts: Sequence[Artifact] = (),
) -> TestRun:
    """Run test code here, unconfined. It can read `names`, and use the fixtures among them."""
    if runner.permissions.is_from_disk(artifact):
        raise NotTrusted(f"{artifact.key} comes from files, so test it with run_source, confined.")
    for name in runner.grants_for(artifact).env:  # No sandbox starts here, which would do this.
        remember(name, os.environ.get(name, ""))
    run, started = TestRun(artifact, confined=False), time.monotonic()
    with ExitStack() as stack:
        path = os.path.realpath(stack.enter_context(TemporaryDirectory(prefix="kiln-test-")))
        host = stack.enter_context(closing(FixtureHost(runner, artifact, drafts)))
        folder = stack.enter_context(closing(Folder(path, artifact.kind, host)))
        write_files(path, artifact_files(artifact))
        # With settings of its own and no conftest, pytest runs nothing that it finds on disk.
        Path(path, "pytest.ini").touch()
        harness = Harness(installed_plugins(args))
        harness.take(folder, run.hear, padded(code, first_line), _globals(names or {}))
        stack.enter_context(_local_imports_forgotten())
        is_thread_free = stack.enter_context(loop_set_aside())
        if not os.access(".", os.W_OK):  # ipytest keeps an empty file here while it runs.
            stack.enter_context(chdir(path))

        def main(words: list[str]) -> int:
            words += ["--noconftest", "-c", os.path.join(path, "pytest.ini"), harness.cell_path]
            status: int = ipytest.run(
                *(word.replace("{", "{{").replace("}", "}}") for word in words),
                module=harness.module,
                plugins=[harness],
                addopts=(),
                defopts=False,
                coverage=False,
                raise_on_error=False,
                run_in_thread=not is_thread_free,
            )
            return status

        run.end(harness.run(main, args))
    run.ran_elsewhere = host.ran_elsewhere
    run.seconds = time.monotonic() - started
    return run


def _globals(names: Mapping[str, Any]) -> dict[str, Any]:
    """Return a cell's globals. `names` go among the builtins, so no old test is collected."""
    fixtures = {k: v for k, v in names.items() if type(v) is _FIXTURE and k[0] != "_"}
    return fixtures | {"__builtins__": vars(builtins) | dict(names)}


@contextmanager
def _local_imports_forgotten() -> Iterator[None]:
    """Forget the modules imported from beside the notebook, so that the next run reads them again.

    Libraries stay, because they cannot safely be imported twice.
    """
    before, here = set(sys.modules), os.getcwd()
    try:
        yield
    finally:
        new = sys.modules.keys() - before
        local = {name for name in new if "." not in name and _is_in(here, name)}
        for name in new:
            if name.partition(".")[0] in local:
                del sys.modules[name]


def _is_in(folder: str, name: str) -> bool:
    places = (os.path.join(folder, f"{name}.py"), os.path.join(folder, name, "__init__.py"))
    return getattr(sys.modules[name], "__file__", None) in places
