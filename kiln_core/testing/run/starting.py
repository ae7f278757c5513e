"""Find the plugins and the program for a test run, importing neither pytest nor the store."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from functools import lru_cache
from importlib.metadata import entry_points

import kiln_sandbox
from kiln_sandbox.installation import stamp

DRIVER = "kiln_core.testing.run.sandboxed"
SETTINGS = ("pytest.ini", "pytest.toml", "pyproject.toml", "tox.ini", "setup.cfg")


def installed_plugins(args: Sequence[str] = ()) -> dict[str, str]:
    """Return where each plugin is defined, by name, apart from Kiln's, which ours stands in for.

    Those that `args` turn off are left out too, so that they are never imported.
    """
    off = re.findall(r"(?:^| )-p ?no:(\S+)", " ".join(args))
    return {name: place for name, place in _search(tuple(stamp())).items() if name not in off}


@lru_cache(maxsize=1)
def _search(installed_at: tuple[int, ...]) -> dict[str, str]:
    """Find the installed plugins. It is cached, as the search takes longer than a cell's tests."""
    found = {each.name: each.value for each in entry_points(group="pytest11")}
    others = {name: place for name, place in found.items() if not place.startswith("kiln_ai.")}
    return others | {"kiln_nb": "kiln_core.testing.plugin.hooks"}


def program_for(
    args: Sequence[str], imports: tuple[str, ...] = (), learns: bool = True
) -> kiln_sandbox.Program:
    """Return the empty program in which tests run. Artifacts share it, and its warm imports.

    Code that sets something up before its imports must find none already made, so its program
    `learns` none, and gets a template of its own.
    """
    plugins = (place.partition(":")[0] for place in installed_plugins(args).values())
    # Templates are told apart by the libraries that they name. pytest imports pluggy anyway.
    libraries = ("pytest",) if learns else ("pytest", "pluggy")
    return _program((*libraries, *plugins, *imports, DRIVER), learns)


@lru_cache(maxsize=256)
def _program(imports: tuple[str, ...], learns: bool) -> kiln_sandbox.Program:
    program = kiln_sandbox.Program("", "<tests>", "kiln_tests", imports=imports)
    program.learns = learns
    return program


@contextmanager
def warming_sandbox(
    grants: kiln_sandbox.Grants, limits: kiln_sandbox.Limits, args: Sequence[str]
) -> Iterator[kiln_sandbox.Sandbox]:
    """Yield a sandbox that is starting pytest in the background. A real run reports any error."""
    cancel = kiln_sandbox.Cancel()
    with kiln_sandbox.Sandbox() as sandbox, ThreadPoolExecutor(1) as thread:
        program = program_for(args)
        thread.submit(lambda: sandbox.start(program, grants, limits, cancel=cancel).close())
        try:
            yield sandbox
        finally:
            cancel.set()
