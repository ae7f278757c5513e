"""The caller's handle on one forked worker."""

import contextlib
import os
import select
import signal
import socket
import time
from typing import TYPE_CHECKING

from kiln_sandbox.cleanup import pids_by
from kiln_sandbox.linux.pidfd import pidfd_open
from kiln_sandbox.linux.rules import FolderRuleset
from kiln_sandbox.process_source import TICK, ChildProcess
from kiln_sandbox.startup import NotStarted, last_line

if TYPE_CHECKING:
    from kiln_sandbox.linux.templates import Template

_CHUNK = 65_536


class ForkedWorker(ChildProcess):
    """A forked worker. Its template reaps it only when told to, so its id is safe until then."""

    source: "Template"

    def __init__(
        self,
        source: "Template",
        channel: socket.socket,
        scratch: str,
        ruleset: FolderRuleset,
        stdout: int,
        stderr: int,
    ) -> None:
        super().__init__(source, channel, scratch)
        self.ruleset, self.carried = ruleset, ruleset.carried
        self.is_reaped = False
        self._pipes = {stdout: self.stdout, stderr: self.stderr}
        self._channel_fd = channel.fileno()
        # The channel is looked at last. If it is empty then, text that was waiting in a pipe
        # belongs to the call that has not yet ended, and not to the next of a batch.
        self._events = select.poll()
        for fd in (stdout, stderr, self._channel_fd):
            self._events.register(fd, select.POLLIN)

    def starting_pids(self) -> list[int]:
        return self.source.starting_pids()

    def start_failure(self, is_stuck: bool) -> NotStarted:
        if is_stuck:
            self.source.retire()  # Or its replacement would be asked of the same template.
            return NotStarted(
                "A sandbox process got stuck while starting. A library or sitecustomize.py may "
                "be blocking in a hook from os.register_at_fork.",
                is_stuck,
            )
        self.drain()
        cause = last_line(self.stderr.take()) or "it was killed, or a fork hook ended it"
        return NotStarted(f"A sandbox process ended while starting: {cause}.", is_stuck)

    def greet(self, pid: int) -> None:
        self.source.vouch_for(pid)
        self.pid = pid
        self.source.serving.add(pid)

    def wait(self, seconds: float) -> bool:
        ready = self._events.poll(seconds * 1000)
        if ready and ready[-1][0] == self._channel_fd:
            return True
        self._read(ready)
        return False

    def drain(self) -> None:
        for _ in range(16):  # A pipe's worth. A child may be filling it again for ever.
            if not self._read(self._events.poll(0)):
                return

    def _read(self, ready: list[tuple[int, int]]) -> bool:
        may_be_more = False
        for fd, event in ready:
            if fd == self._channel_fd:
                continue
            if event & select.POLLIN:
                data = os.read(fd, _CHUNK)
                self._pipes[fd].add(data)
                may_be_more |= len(data) == _CHUNK
            else:
                self._events.unregister(fd)
        return may_be_more

    def ask_where(self) -> None:
        with contextlib.suppress(ProcessLookupError):
            os.kill(self.pid, signal.SIGUSR1)

    def await_exit(self, seconds: float) -> bool:
        deadline, events = time.monotonic() + seconds, select.poll()
        try:
            exit_event = pidfd_open(self.pid)
        except OSError:
            return True
        try:
            events.register(exit_event, select.POLLIN)
            while not events.poll(min(seconds, TICK) * 1000):
                self.drain()  # It may be stuck on a full pipe.
                if time.monotonic() >= deadline:
                    return False
            return True
        finally:
            os.close(exit_event)

    def members(self) -> list[int]:
        return pids_by(os.getpgid).get(self.pid, [])

    def stop(self, gently: bool = False) -> None:
        if self.pid and not self.is_reaped:
            try:  # noqa: SIM105 (this is on every call's path)
                os.killpg(self.pid, signal.SIGTERM if gently else signal.SIGKILL)
            except ProcessLookupError:
                pass

    def exit_code(self) -> int | None:
        self.stop()
        self.is_reaped = True
        return self.source.reap(self.pid)

    def close_descriptors(self) -> None:
        self.channel.close()
        while self._pipes:
            os.close(self._pipes.popitem()[0])

    def release(self, has_spawned: bool) -> None:
        try:
            self.stop()
            self.close_descriptors()
            self.source.serving.discard(self.pid)
            self.source.recycle(self, has_spawned)
        finally:
            self.source.let_go()
