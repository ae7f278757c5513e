"""One kernel's state: the open project, the runner, and what its cells have defined."""

from __future__ import annotations

import atexit
import builtins
import keyword
from collections.abc import Iterator
from contextlib import contextmanager
from importlib import import_module
from typing import TYPE_CHECKING, Any, ClassVar

from kiln_core.errors import KilnError

if TYPE_CHECKING:
    from IPython.core.interactiveshell import InteractiveShell

    from kiln_core import Grants, Limits, Project, Runner
    from kiln_core.store import Artifact, SaveResult
    from kiln_nb.bound import Bound

BOUND_CLASSES = {
    "tool": ("kiln_nb.bound", "BoundTool"),
    "scorer": ("kiln_nb.bound", "BoundScorer"),
    "world": ("kiln_nb.worlds.bound", "BoundWorld"),
    "verifier": ("kiln_nb.worlds.bound", "BoundVerifier"),
}


class Session:
    _by_shell: ClassVar[dict[InteractiveShell, Session]] = {}

    def __init__(self, shell: InteractiveShell) -> None:
        self.shell = shell
        self.project: Project | None = None
        self.defined: dict[tuple[str, str], Artifact] = {}
        self._runner: Runner | None = None

    @classmethod
    def of(cls, shell: InteractiveShell) -> Session:
        if shell not in cls._by_shell:
            cls._by_shell[shell] = cls(shell)
        return cls._by_shell[shell]

    @classmethod
    def end(cls, shell: InteractiveShell) -> None:
        cls._by_shell.pop(shell, None)

    @property
    def runner(self) -> Runner:
        if self._runner is None:
            from kiln_core import Runner

            self._runner = Runner(self.project)
            atexit.register(self._runner.close)
        return self._runner

    def require_project(self) -> Project:
        if self.project is None:
            raise KilnError("No project is open. Run `%kiln_project FOLDER` first.")
        return self.project

    def new_cell(self, text: str) -> None:
        self.shell.set_next_input(text, replace=False)
