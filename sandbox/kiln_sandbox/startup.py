"""Tell a process that is stuck from one that is slow to start, and say why it did not start."""

import contextlib
import os
import re
import signal
import socket
import subprocess
import sys
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import IO

from kiln_sandbox.launch import BOOTED
from kiln_sandbox.process_source import ProcessLost
from kiln_sandbox.secrets import mask

_SAMPLE_SECONDS = 0.2
_FRAME = re.compile(r'^  File "(.*)", line (\d+) in ', re.MULTILINE)


@dataclass(frozen=True)
class TimeAllowance:
    """Seconds that a step may spend asleep, computing, and in all."""

    asleep: float
    computing: float
    in_all: float


# On other systems a virus scanner's pause, at a file's first use, looks like sleep.
TO_START = TimeAllowance(asleep=3 if sys.platform == "linux" else 8, computing=4, in_all=60)
TO_IMPORT = TimeAllowance(asleep=10, computing=120, in_all=120)


class NotStarted(ProcessLost):
    """A process ended or got stuck while it was starting."""

    def __init__(self, message: str, is_stuck: bool, has_booted: bool = True) -> None:
        super().__init__(message)
        self.is_stuck = is_stuck
        self.has_booted = has_booted


class ImportFailed(ProcessLost):
    """A process ended or got stuck while it was importing ahead of its call."""


class StartupWatch:
    """A watch on starting processes. Waiting for a core or a disk counts only towards `in_all`."""

    def __init__(
        self, pids: Callable[[], Sequence[int]], allowance: TimeAllowance = TO_START
    ) -> None:
        self.pids = pids
        self._allowance = allowance
        self._started = self._sampled = time.monotonic()
        self._asleep = self._computing = 0.0
        self._cpu_seconds: dict[int, float] = {}

    def is_stuck(self) -> bool:
        now = time.monotonic()
        # A sample reads every process's state. Many calls that start at once on a busy machine
        # are merely queued, and sampling each of them would make the queue longer.
        is_early = now - self._started < min(1.0, self._allowance.asleep / 3)
        if is_early or now - self._sampled < _SAMPLE_SECONDS:
            return False
        is_runnable, computed = self._sample()
        self._computing += computed
        if computed and sys.platform != "linux":
            self._asleep = 0
        elif not is_runnable:
            # A longer gap means that we were held up ourselves, as by a suspended machine.
            self._asleep += min(now - self._sampled, 2 * _SAMPLE_SECONDS)
        self._sampled = now
        return (
            self._asleep > self._allowance.asleep
            or self._computing > self._allowance.computing
            or now - self._started > self._allowance.in_all
        )

    def _sample(self) -> tuple[bool, float]:
        """Return whether any process wants to run, and the most that one has computed lately."""
        import psutil

        is_runnable, computed = False, 0.0
        for pid in self.pids():
            with contextlib.suppress(psutil.Error, OSError):
                process = psutil.Process(pid)
                if sys.platform == "linux":  # Other systems call every live process "running".
                    busy = (psutil.STATUS_RUNNING, psutil.STATUS_DISK_SLEEP)
                    is_runnable |= process.status() in busy
                total = sum(process.cpu_times()[:2])
                computed = max(computed, total - self._cpu_seconds.get(pid, total))
                self._cpu_seconds[pid] = total
        return is_runnable, computed


def with_children(pid: int) -> list[int]:
    """Return the ids of a process's children, and then its own."""
    import psutil

    try:
        return [*(child.pid for child in psutil.Process(pid).children()), pid]
    except (psutil.Error, OSError):
        return [pid]


def await_ready(
    name: str, process: "subprocess.Popen[bytes]", connection: socket.SocketType, errors: IO[bytes]
) -> bytes:
    """Return an interpreter's first message, or raise NotStarted with the cause in `errors`."""
    progress = StartupWatch(lambda: with_children(process.pid))
    usual, message = connection.gettimeout(), None
    connection.settimeout(_SAMPLE_SECONDS)
    while message is None and not progress.is_stuck():
        try:
            message = connection.recv(16)
        except TimeoutError:
            # A child of a .pth file may hold the connection open.
            message = None if process.poll() is None else b""
        except ConnectionError:
            message = b""
    connection.settimeout(usual)
    if message:
        return message

    def printed() -> bytes:
        errors.seek(0)
        return errors.read(1 << 20)

    raise end_failed(name, process, message is None, printed)


def end_failed(
    name: str, process: "subprocess.Popen[bytes]", is_stuck: bool, printed: Callable[[], bytes]
) -> NotStarted:
    """End an interpreter that failed to start, and explain it from its standard error."""
    if is_stuck and sys.platform != "win32":
        pids = with_children(process.pid)
        # A warden waits for its template. But a .pth file's child, once ended, would let it go on.
        for pid in pids if BOOTED in printed() else reversed(pids):
            with contextlib.suppress(OSError):
                os.kill(pid, signal.SIGABRT)  # faulthandler prints where it is.
            time.sleep(0.1)
    with contextlib.suppress(subprocess.TimeoutExpired):
        process.wait(1)
    process.kill()
    return _explained(name, is_stuck, process.wait(), printed())


def _explained(name: str, is_stuck: bool, exit_code: int, printed: bytes) -> NotStarted:
    _, booted, text = printed.rpartition(BOOTED)
    said = text.decode(errors="replace")
    if is_stuck:
        dump = said.rpartition("(most recent call first):")[2]
        frames = [f"{file}, line {line}" for file, line in _FRAME.findall(dump) if file[:1] != "<"]
        message = f"{name} got stuck while starting"
        if frames:
            message += f", at {', called from '.join(frames[:3])}"
    else:
        how = f"exit code {exit_code}" if exit_code >= 0 else f"signal {-exit_code}"
        message = f"{name} ended while starting: {last_line(said) or how}"
    message = f"{message.rstrip('.')}."
    if not booted:
        message += (
            " Python had not finished its own start-up, so look at the .pth files and"
            f" sitecustomize.py that `{sys.executable} -I` runs."
        )
    return NotStarted(mask(message), is_stuck, has_booted=bool(booted))


def last_line(printed: str) -> str:
    """Return the line that names the error in a traceback or in faulthandler's report."""
    crash = re.search(r"^Fatal Python error: [A-Z].*", printed, re.MULTILINE)
    return crash[0] if crash else printed.strip().rpartition("\n")[2][-1000:]
