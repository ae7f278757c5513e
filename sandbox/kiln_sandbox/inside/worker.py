"""Serve a caller's requests: run the top level once, then the entry point for each call."""

from __future__ import annotations

import faulthandler
import marshal
import os
import sys
from time import monotonic

from kiln_sandbox import eval_helpers, loading, surface, wire
from kiln_sandbox.inside import imports, multiprocess, showing
from kiln_sandbox.inside.accesses import AccessLog
from kiln_sandbox.inside.channel import Channel
from kiln_sandbox.inside.result_text import BadResult, dumps, to_text

TYPE_CHECKING = False
if TYPE_CHECKING:
    from _socket import socket
    from asyncio import AbstractEventLoop
    from collections.abc import Callable
    from typing import Any

_SLOW_SETUP = 0.002


class Worker:
    """The server of calls. It is made ahead of any fork, so that a call has little left to do."""

    def __init__(
        self, readable: tuple[str, ...], is_forked: bool, editable: tuple[str, ...] = ()
    ) -> None:
        """Install the hooks that calls need. `readable` is `("",)` where nothing is confined."""
        is_confined = readable != ("",)
        self.is_forked = is_forked
        self.channel = Channel()
        self.module: Any = None
        self.namespace: dict[str, Any] | None = None
        self.editable = editable
        self.attempts = AccessLog(self.channel, readable if is_confined else None, self.editable)
        self.watch_top_level: Callable[[], Callable[[], str]] | None = None
        """A template's hook. The function that it returns says why forks are ruled out, if so."""
        self.loop: AbstractEventLoop | None = None
        surface.install()
        surface.use_bridge(self.channel)
        eval_helpers.install()
        self.attempts.watch()
        imports.install(multiprocess.adaptations(is_confined))
        if is_confined:
            _prepare_children()
        faulthandler.enable()
        sys.breakpointhook = showing.pass_breakpoint

    def serve(self, connection: socket) -> None:
        """Answer the caller's requests, and return only when told to become a template."""
        channel = self.channel
        channel.open(connection)
        cannot_fork = None
        imports.loaded.clear()  # What start-up imported is nothing that the program needs.
        while True:
            program, entry, batch, timeout, is_last, anew = channel.receive(wire.MAIN)
            if entry == wire.BECOME_TEMPLATE:
                channel.send(wire.TEXT, cannot_fork() if cannot_fork else "")
                return
            if entry == wire.LOAD_TEMPLATE and self.watch_top_level:
                entry, cannot_fork = "", self.watch_top_level()
            left = len(batch)
            for given in batch:
                arguments = marshal.loads(given) if type(given) is bytes else given
                kind, text = self._call(program, entry, arguments, timeout)
                if anew and self.namespace is not None:
                    self.namespace.clear()
                    self.namespace = None
                if os.getpid() != channel.pid:
                    os._exit(0)  # A forked copy has run off the end of the author's function.
                left -= 1
                if left and self._has_printed():
                    channel.send(kind | wire.PAUSED, text)
                    channel.receive(wire.MAIN)
                else:
                    channel.send(kind, text)
            if is_last:
                os._exit(0)

    def _call(
        self, program: Any, entry: str, arguments: dict[str, Any], timeout: float
    ) -> tuple[int, str]:
        converted = None
        if not self.is_forked:  # Windows has no signal with which to ask where the code is.
            faulthandler.dump_traceback_later(timeout, exit=True)
        try:
            if self.namespace is None:
                self.namespace = self._run_top_level(program)
            value = self._enter(self.namespace, entry, arguments)
            if hasattr(type(value), "__await__"):
                value = self._await(value, timeout)
            text, is_json, converted = to_text(value)
            kind = wire.JSON if is_json else wire.TEXT
        except BaseException as error:
            if isinstance(error, SystemExit) and os.getpid() != self.channel.pid:
                os._exit(error.code if isinstance(error.code, int) else bool(error.code))
            kind, text = wire.FAILED, _described(error, arguments)
        if not self.is_forked:
            faulthandler.cancel_dump_traceback_later()
        if sys.stdout is not sys.__stdout__ or sys.stderr is not sys.__stderr__:
            _flush_replaced_streams()
        if showing.figures:
            self._note(figures=showing.figures)
            showing.figures.clear()
        attempts = self.attempts
        if converted or imports.loaded or attempts.found or attempts.from_children:
            loaded = [name for name in imports.loaded if name in sys.modules]
            self._note(converted=converted or [], attempts=attempts.take(), imports=loaded)
            imports.loaded.clear()
        return kind, text

    def _run_top_level(self, program: Any) -> dict[str, Any]:
        if self.module is None:
            payload, carried = program
            always_imports, own_names, self.module = marshal.loads(payload)
            if always_imports != imports.in_sight:
                imports.show(always_imports)
            if carried:
                imports.forget(own_names)
                loading.carry(carried)
                self.attempts.allow_reading(carried)
        started = monotonic()
        namespace = vars(loading.run_module(*self.module))
        if (seconds := monotonic() - started) > _SLOW_SETUP:
            self._note(setup=[int(seconds * 1000)])
        return namespace

    def _note(self, **notes: object) -> None:
        if os.getpid() == self.channel.pid:
            self.channel.send(wire.NOTES, dumps(notes))

    def _enter(self, namespace: dict[str, Any], entry: str, arguments: dict[str, Any]) -> Any:
        if ":" in entry:
            module, _, name = entry.partition(":")
            return getattr(sys.modules.get(module) or __import__(module, fromlist=[name]), name)(
                namespace, **arguments
            )
        if entry and entry not in namespace:
            raise NameError(f"The code defines no function named {entry}.")
        return namespace[entry](**arguments) if entry else None

    def _await(self, awaitable: Any, timeout: float) -> Any:
        import asyncio

        if self.loop is None:
            self.loop = asyncio.new_event_loop()
        asyncio.set_event_loop(self.loop)
        # A suspended coroutine is on no thread's stack, so a timeout could not find its line.
        soon = max(timeout - 0.1, timeout * 0.8)
        reminder = self.loop.call_later(soon, lambda: self._note(awaiting=_suspended(awaitable)))
        try:
            return self.loop.run_until_complete(awaitable)
        finally:
            reminder.cancel()

    def _has_printed(self) -> bool:
        if not self.is_forked:
            return True
        import fcntl
        import termios

        try:
            return any(any(fcntl.ioctl(fd, termios.FIONREAD, bytes(4))) for fd in (1, 2))
        except OSError:
            return True


def _prepare_children() -> None:
    """Have each Python that the code starts run children/sitecustomize.py."""
    folder = os.path.join(os.path.dirname(__file__), "children")
    os.environ["PYTHONPATH"] = ":".join(filter(None, [folder, os.environ.get("PYTHONPATH")]))


def _described(error: BaseException, arguments: object) -> str:
    if isinstance(error, BadResult):
        return dumps({"kind": "result", "type": "BadResult", "message": str(error)})
    if isinstance(error, MemoryError) and error.__traceback__:
        # What filled the memory is still held by the frames, and we need room to describe them.
        frame: Any = error.__traceback__.tb_next
        while frame:
            frame.tb_frame.clear()
            frame = frame.tb_next
    from kiln_sandbox.inside.tracebacks import describe

    return dumps(describe(error, arguments))


def _flush_replaced_streams() -> None:
    for stream in (sys.stdout, sys.stderr):
        try:  # noqa: SIM105 (contextlib is not loaded)
            stream.flush()
        except Exception:
            pass


def _suspended(awaitable: Any) -> list[tuple[str, int, str]]:
    frames = []
    while frame := getattr(awaitable, "cr_frame", None):
        frames.append((frame.f_code.co_filename, frame.f_lineno, frame.f_code.co_name))
        awaitable = awaitable.cr_await
    return frames
