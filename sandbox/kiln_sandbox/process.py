"""A conversation with one sandboxed process: requests, nested calls, and how each call ends."""

import contextlib
import marshal
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future
from functools import partial
from pathlib import Path
from typing import Any, Self

from kiln_sandbox import failures, messages, warden, wire
from kiln_sandbox.cancel import Cancel
from kiln_sandbox.editable import FileStamp
from kiln_sandbox.link import ChannelBroken, ProcessLink, encode
from kiln_sandbox.messages import Arguments, NestedCallHandler, NoTools, WithFiles
from kiln_sandbox.outcome import CANCELLED, Failure, Outcome, StartFailed, machinery_failure
from kiln_sandbox.policy import MB
from kiln_sandbox.process_source import TICK, ChildProcess, ProcessLost
from kiln_sandbox.program import Program
from kiln_sandbox.startup import TO_IMPORT, ImportFailed, StartupWatch

LONGEST_TIMEOUT = 1e6
MOST_REFUSALS = 10
_LONG_TICK = 0.1
_LAST_WORDS = 0.3
_ENDINGS = {wire.TEXT, wire.JSON, wire.FAILED}


class Process:
    """A sandboxed process, which takes one call at a time. Its top level runs at the first call."""

    def __init__(self, child: ChildProcess, program: Program, cancel: Cancel | None = None) -> None:
        self.child = child
        self.program = program
        self.alive = True
        self.is_loaded = False
        self.before_release: Callable[[], object] | None = None
        """A callback for when the process has been stopped, and its folder is still there."""
        self.on_close: Callable[[Process], object] | None = None
        self.setup = child.source.setup
        self.refusals: dict[str, None] = {}
        """What the sandbox has refused the process so far, in any call."""
        self._editable = self.setup.installation.editable
        self.editable_imports = self._editable.among(program.packages)
        # A large package is slow to stamp, so a process that serves one call goes without.
        self._stamps: dict[str, tuple[FileStamp, ...]] = {}
        self._limits = self.setup.limits
        self._link = ProcessLink(child.channel, self._limits.result_mb * MB)
        self.is_watched = self.has_spawned = self._is_released = self._was_killed = False
        self._may_have_run = self.has_started_program = False
        self._is_busy = self._is_still_when_idle = False
        self._closing = threading.Lock()
        try:
            self._greet(cancel)
            if child.carried:
                child.carried.link_into(child.scratch)
        except BaseException:
            self.close()
            raise

    @property
    def pid(self) -> int:
        return self.child.pid

    @property
    def scratch(self) -> Path:
        """Its working directory. The code controls what is in it, links included."""
        return Path(self.child.scratch)

    def is_outdated(self) -> bool:
        """Tell whether an editable package that it imports has changed since it started."""
        stamps = self._editable.stamps(self.program.packages)
        return any(self._stamps.setdefault(name, now) != now for name, now in stamps.items())

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def _greet(self, cancel: Cancel | None) -> None:
        progress, is_importing = StartupWatch(self.child.starting_pids), False
        try:
            self._link.fill()
            while (frame := self._link.next_frame()) is None or frame[0] == wire.IMPORTING:
                if frame:
                    progress, is_importing = StartupWatch(progress.pids, TO_IMPORT), True
                elif cancel and cancel.is_set():
                    raise StartFailed(CANCELLED)
                elif self.child.wait(TICK):
                    self._link.fill()
                elif progress.is_stuck():
                    raise ChannelBroken("stuck")
            self.child.greet(int(frame[1]))
        except (ChannelBroken, ValueError) as error:
            if is_importing:
                raise ImportFailed("A sandbox process failed while importing.") from None
            raise self.child.start_failure(is_stuck=str(error) == "stuck") from None

    def call(
        self,
        entry: str,
        arguments: Arguments | None = None,
        timeout: float = 60,
        nested: NestedCallHandler | None = None,
        cancel: Cancel | None = None,
    ) -> Outcome:
        """Call a function of the program, or "module:function" with the program's globals first.

        After a timeout, a crash or a cancellation, the process is no longer `alive`.
        """
        try:
            return self.try_call(entry, arguments or {}, timeout, nested, cancel)
        except ProcessLost as error:
            return Outcome(failure=Failure("crash", "Crash", str(error)))

    def try_call(
        self,
        entry: str,
        arguments: Arguments,
        timeout: float,
        nested: NestedCallHandler | None,
        cancel: Cancel | None,
        is_last: bool = False,
    ) -> Outcome:
        """Do as `call` does, but raise ProcessLost if the process died with the request unread."""
        request = self._request(entry, [arguments], timeout, is_last)
        return self._finish(request, timeout, nested, cancel, more=False, is_last=is_last)

    def call_each(
        self,
        entry: str,
        batch: Sequence[Arguments],
        timeout: float,
        nested_for: Callable[[], NestedCallHandler | None],
        cancel: Cancel | None,
        anew: bool = False,
    ) -> Iterator[Outcome]:
        """Send a whole batch at once, and yield outcomes until it ends or the process does.

        With `anew`, each call runs the top level again, in a new namespace. That is only for code
        which can do nothing between calls, so the process is not watched while it waits.
        """
        self._is_still_when_idle = anew
        request: bytes | None = self._request(entry, batch, timeout, False, anew)
        left = len(batch)
        try:
            while left and self.alive:
                left -= 1
                yield self._finish(request, timeout, nested_for(), cancel, more=bool(left))
                request = None
        finally:
            if left:
                self.close()

    def _request(
        self,
        entry: str,
        batch: Sequence[Arguments],
        timeout: float,
        is_last: bool,
        anew: bool = False,
    ) -> bytes:
        if not self.alive or self._was_killed:
            self.close()
            raise ProcessLost("The process has already ended.")
        if len(batch) == 1 and isinstance(only := batch[0], WithFiles):
            self._put(only.files)
            batch = [dict(only)]
        if self.editable_imports and not (is_last or self._stamps):
            self._stamps = self._editable.stamps(self.program.packages)
        folder = self.child.carried.path if self.child.carried else ""
        payload = None if self.is_loaded else (self.program.payload, folder)
        # Packed together, calls that are given the same list would share it.
        packed = list(map(marshal.dumps, batch) if len(batch) > 1 else batch)
        timeout = min(timeout, LONGEST_TIMEOUT)
        return encode(wire.MAIN, (payload, entry, packed, timeout, is_last, anew))

    def _put(self, files: dict[str, bytes]) -> None:
        try:
            for name, data in files.items():
                # "x" follows no link that an earlier call has left.
                with open(f"{self.child.scratch}/{name}", "xb") as file:
                    file.write(data)
        except OSError as error:
            self.close()
            raise ProcessLost(f"Its files could not be written: {error.strerror}.") from None

    def _finish(
        self,
        request: bytes | None,
        timeout: float,
        nested: NestedCallHandler | None,
        cancel: Cancel | None,
        more: bool,
        is_last: bool = False,
    ) -> Outcome:
        started = time.monotonic()
        self._deadline = started + min(timeout, LONGEST_TIMEOUT)
        notes: dict[str, Any] = {}
        self._is_busy = True
        if cancel:
            cancel.attach(self.kill)
        try:
            try:
                if request:
                    self._may_have_run = False
                    self._link.send(request, self._deadline)
                kind, text = self._await_ending(started, nested, notes)
                if not more or kind & wire.PAUSED:
                    self.child.drain()
                outcome = messages.read_ending(kind & ~wire.PAUSED, text, notes, self.child)
                if imports := notes.get("imports"):
                    self.program.learn(imports)
                    self.editable_imports = self._editable.among(self.program.packages)
                    if not is_last:
                        self._stamps = self._editable.stamps(self.program.packages) | self._stamps
                if outcome.refusals and len(self.refusals) < MOST_REFUSALS:
                    self.refusals.update(dict.fromkeys(outcome.refusals))
                if outcome.failure is None:
                    self.is_loaded = True
                elif outcome.failure.kind in ("limit", "crash"):
                    self.alive = False
                if more and kind & wire.PAUSED:
                    self._reply(wire.MAIN, None)
            except ChannelBroken as broken:
                self.alive = False
                outcome = Outcome(failure=self._death(str(broken), timeout, notes))
        except BaseException as error:
            try:
                if isinstance(error, KeyboardInterrupt):
                    error.add_note(self._last_words(nested))
            finally:
                self.close()
            raise
        finally:
            self._is_busy = False
            if cancel:
                cancel.detach(self.kill)
        self._pass_on_printed(nested, is_last=True)
        outcome.stdout, outcome.stderr = self.child.stdout.take(), self.child.stderr.take()
        outcome.seconds = time.monotonic() - started
        outcome.editable_imports = self.editable_imports
        if is_last or not self.alive or self._was_killed:
            self.close()
        elif not self._is_still_when_idle:
            self._watch()
        return outcome

    def _await_ending(
        self, started: float, nested: NestedCallHandler | None, notes: dict[str, Any]
    ) -> tuple[int, str]:
        # Once watched, a stateless process is not kept. Waiting for a core should not cost it that.
        next_look = started + (_LONG_TICK if self._is_still_when_idle else TICK)
        while True:
            while frame := self._link.next_frame():
                self._may_have_run = True
                if frame[0] & ~wire.PAUSED in _ENDINGS:
                    return frame
                self._handle(*frame, nested, notes)
            now = time.monotonic()
            if now >= self._deadline:
                raise ChannelBroken("stuck")
            if has_read := self.child.wait(max(0, min(next_look, self._deadline) - now)):
                self._link.fill()
                if now < next_look:
                    continue
            if time.monotonic() >= next_look:
                next_look = time.monotonic() + _LONG_TICK
                # Its children may hold the channel open after it has died. What was just read
                # may be its result, though.
                is_gone = self.has_spawned and not has_read and self.child.await_exit(0)
                if is_gone and not self.child.wait(0):
                    raise ChannelBroken("closed")
                self._watch()
                self._pass_on_printed(nested)

    def _pass_on_printed(self, nested: NestedCallHandler | None, is_last: bool = False) -> None:
        if on_print := getattr(nested, "on_print", None):
            if not is_last:
                self.child.drain()
            for stream, printed in (("stdout", self.child.stdout), ("stderr", self.child.stderr)):
                if text := printed.new_text(is_last):
                    on_print(stream, text)

    def _watch(self) -> None:
        if not self.is_watched:
            self.is_watched = True
            self.child.source.warden.send(warden.WATCH, self.pid)

    def _handle(
        self, kind: int, text: str, nested: NestedCallHandler | None, notes: dict[str, Any]
    ) -> None:
        if kind == wire.NOTES:
            notes.update(messages.read_notes(text))
            return
        number, topic, name, arguments = messages.read_question(text)
        if topic == "spawn":
            self.has_spawned = self.has_started_program = True
            self._watch()
            is_full = len(self.child.members()) >= self._limits.processes
            self._reply(number, (None, is_full and failures.over_limit("processes", self._limits)))
        elif topic == "act":
            self._reply(number, (None, self.child.source.act_for(self.child, arguments)))
        elif topic == "list":
            self._answer(number, "list_tools", (nested or NoTools()).list_tools)
        else:
            call = (nested or NoTools()).call
            self._answer(number, name, partial(call, name, arguments, topic == "positional"))

    def _answer(self, number: int, name: str, work: Callable[[], Any]) -> None:
        try:
            value = work()
        except Exception as error:
            self._reply(number, messages.refusal(name, error))
            return
        if isinstance(value, Future):
            value.add_done_callback(lambda _: self._answer(number, name, value.result))
        else:
            self._reply(number, (None, value))

    def _reply(self, number: int, value: object) -> None:
        with contextlib.suppress(ChannelBroken):  # Whoever waits for the call's end will find out.
            self._link.send(encode(number, value), self._deadline)

    def _death(self, how: str, timeout: float, notes: dict[str, Any]) -> Failure:
        child = self.child
        is_late = time.monotonic() >= self._deadline
        if how == "stuck":
            child.ask_where()
        if how in ("stuck", "closed") and not self._was_killed:
            child.await_exit(_LAST_WORDS)
        self.has_spawned = True  # We can no longer be sure that it did not.
        exit_code = child.exit_code()
        child.drain()
        # In a batch, its own alarm may have started a moment before our clock.
        is_late = is_late or failures.has_alarm_rung(child.stderr)
        frames = failures.take_stack(child.stderr)
        if self._was_killed:
            return CANCELLED
        if limit := child.source.warden.verdict(self.pid) or (how == "large" and "result"):
            return failures.limit_failure(limit, self._limits)
        if is_late:
            awaiting = failures.authored_frames(notes.get("awaiting", []))
            return failures.timed_out(self.program, frames or awaiting, timeout)
        if how == "unread" and not self._may_have_run:
            raise ProcessLost("The process ended before it could be called.")
        if how == "junk":
            return failures.crashed(self.program, [], None, "wrote to the sandbox's own descriptor")
        if exit_code is None:
            return machinery_failure("The sandbox's own processes were killed during the call.")
        if exit_code == wire.LOST_CHANNEL:
            return failures.crashed(self.program, [], None, "closed the sandbox's own descriptor")
        return failures.crashed(self.program, frames, exit_code)

    def _last_words(self, nested: NestedCallHandler | None) -> str:
        """Say where an interrupted call was, and what it had printed."""
        self.child.ask_where()
        self.child.await_exit(0.05)
        self.child.drain()
        where = failures.interrupted(self.program, failures.take_stack(self.child.stderr)).message
        if getattr(nested, "on_print", None):
            self._pass_on_printed(nested, is_last=True)
            return where
        printed = self.child.stdout.take() + self.child.stderr.take()
        return f"{where}\nIt had printed:\n{printed}".rstrip() if printed else where

    def kill(self) -> None:
        """End the call that is running, from any thread. `close` is still needed."""
        self._was_killed = True
        if not self._is_released:
            self.child.stop()

    def abandon(self) -> None:
        """End the process from a thread that does not own it. A running call does the closing."""
        self.kill()
        if not self._is_busy:
            self.close()

    def close(self, grace: float = 0.0) -> None:
        """End the process and its children, `grace` seconds after SIGTERM, and remove its files."""
        self.alive = False
        if not self._closing.acquire(blocking=False):
            return
        try:
            if grace:
                self.child.stop(gently=True)
                self.child.await_exit(grace)
            if self.before_release:
                self.child.stop()
                self.before_release()
        finally:
            self._is_released = True
            self.child.stop()
            self._link.close()
            if self.child.carried:
                self.child.carried.unlink_from(self.child.scratch)
            self.child.release(self.has_spawned)
            if self.on_close:
                self.on_close(self)
