"""Keeping a secret that a call has returned out of the notebook's outputs."""

from __future__ import annotations

import sys
from collections.abc import Callable
from contextlib import ExitStack
from typing import TYPE_CHECKING, Any

from kiln_core.masking import masked

if TYPE_CHECKING:
    from IPython.core.interactiveshell import InteractiveShell


class OutputMask:
    """Masks all that the kernel prints, displays and raises, once it is installed.

    A call returns its real output, which the author may then print, slice or parse. No wrapper
    type survives that, so the masking happens where text leaves the kernel.
    """

    def __init__(self, shell: InteractiveShell) -> None:
        self._shell = shell
        self._undo: ExitStack | None = None

    def install(self) -> None:
        if self._undo is not None:
            return
        from unittest.mock import patch

        self._undo = ExitStack()
        for owner, name, wrap in (
            (sys.stdout, "write", _masking_arguments),
            (sys.stderr, "write", _masking_arguments),
            (self._shell, "_showtraceback", _masking_traceback),
            (self._shell.display_formatter, "format", _masking_result),
        ):
            self._undo.enter_context(patch.object(owner, name, wrap(getattr(owner, name))))

    def remove(self) -> None:
        if self._undo is not None:
            self._undo.close()
            self._undo = None


def _masking_arguments(function: Callable[..., Any]) -> Callable[..., Any]:
    return lambda *arguments: function(*masked(arguments))


def _masking_result(function: Callable[..., Any]) -> Callable[..., Any]:
    return lambda *arguments, **options: tuple(masked(function(*arguments, **options)))


def _masking_traceback(show: Callable[..., Any]) -> Callable[..., Any]:
    return lambda kind, error, lines: show(kind, masked(str(error)), masked(lines))
