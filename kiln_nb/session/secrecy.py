"""Keeping a secret that a call has returned out of the notebook's outputs."""

from __future__ import annotations

import sys
from collections.abc import Callable, Iterable
from contextlib import ExitStack
from typing import TYPE_CHECKING, Any, TextIO

from kiln_core.base.masking import masked

if TYPE_CHECKING:
    from IPython.core.interactiveshell import InteractiveShell

STREAMS = ("stdout", "stderr")


class OutputMask:
    """Masks all that the kernel prints, displays and raises, once it is installed.

    A call returns its real output, which the author may then print, slice or parse. No wrapper
    type survives that, so the masking happens where text leaves the kernel.
    """

    def __init__(self, shell: InteractiveShell) -> None:
        self._shell = shell
        self._undo: ExitStack | None = None

    def install(self) -> None:
        self._cover_streams()
        if self._undo is not None:
            return
        from unittest.mock import patch

        shell, self._undo = self._shell, ExitStack()
        for owner, name, wrap in (
            (shell, "_showtraceback", _masking_traceback),
            (shell.display_formatter, "format", _masking_result),
        ):
            self._undo.enter_context(patch.object(owner, name, wrap(getattr(owner, name))))
        # Anew for each cell, because whatever redirects a stream puts back the one that it found.
        shell.events.register("pre_execute", self._cover_streams)
        self._undo.callback(shell.events.unregister, "pre_execute", self._cover_streams)

    def remove(self) -> None:
        if self._undo is not None:
            self._undo.close()
            self._undo = None
        for name in STREAMS:
            if isinstance(stream := getattr(sys, name), _MaskedStream):
                setattr(sys, name, stream.bare)

    def _cover_streams(self) -> None:
        for name in STREAMS:
            if not isinstance(stream := getattr(sys, name), _MaskedStream):
                setattr(sys, name, _MaskedStream(stream))


class _MaskedStream:
    def __init__(self, bare: TextIO) -> None:
        self.bare = bare

    def write(self, text: str) -> int:
        self.bare.write(masked(text))
        return len(text)

    def writelines(self, lines: Iterable[str]) -> None:
        self.write("".join(lines))

    def __getattr__(self, name: str) -> Any:
        return getattr(self.bare, name)


def _masking_result(function: Callable[..., Any]) -> Callable[..., Any]:
    return lambda *arguments, **options: tuple(masked(function(*arguments, **options)))


def _masking_traceback(show: Callable[..., Any]) -> Callable[..., Any]:
    return lambda kind, error, lines: show(kind, masked(str(error)), masked(lines))
