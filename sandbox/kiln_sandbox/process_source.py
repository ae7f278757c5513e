"""The base classes of sandboxed processes and of what makes them, at every level."""

import errno
import socket
import threading
from abc import ABC, abstractmethod
from collections import OrderedDict
from collections.abc import Sequence
from typing import Any

from kiln_sandbox.cancel import Cancel
from kiln_sandbox.carried import CarriedFolder, Files
from kiln_sandbox.launch import Setup
from kiln_sandbox.printed import PrintedText
from kiln_sandbox.program import Program
from kiln_sandbox.warden import WardenLink

MOST_CARRIED = 32
TICK = 0.01
"""The seconds after which the warden watches a call. Shorter calls never wake it."""


class ProcessLost(Exception):
    """A process died before any of the author's code ran, so another may be tried."""


class ChildProcess(ABC):
    """One process, with its scratch folder and printed text."""

    pid = 0
    carried: CarriedFolder | None = None
    """The one folder of carried files that it may read."""

    def __init__(self, source: "ProcessSource", channel: socket.socket, scratch: str) -> None:
        self.source = source
        self.channel = channel
        self.scratch = scratch
        self.stdout = PrintedText(source.setup.limits.printed_chars)
        self.stderr = PrintedText(source.setup.limits.printed_chars)

    @abstractmethod
    def starting_pids(self) -> list[int]:
        """Return the processes that have work to do before this one is ready."""

    @abstractmethod
    def start_failure(self, is_stuck: bool) -> ProcessLost:
        """Return the error that says why the process never became ready."""

    @abstractmethod
    def greet(self, pid: int) -> None:
        """Take note that the process is ready, under the id that it gave."""

    @abstractmethod
    def wait(self, seconds: float) -> bool:
        """Tell whether the channel has something to read. If it has not, collect printed text."""

    @abstractmethod
    def drain(self) -> None:
        """Collect all that has been printed so far."""

    @abstractmethod
    def ask_where(self) -> None:
        """Have the process write its stack to standard error and exit."""

    @abstractmethod
    def await_exit(self, seconds: float) -> bool:
        """Wait at most this long, and tell whether the process itself has ended."""

    @abstractmethod
    def members(self) -> list[int]:
        """Return the ids of the process and of those that it started."""

    @abstractmethod
    def stop(self, gently: bool = False) -> None:
        """Signal the process and its children. This is safe from any thread until `release`."""

    @abstractmethod
    def exit_code(self) -> int | None:
        """Stop the process and return its exit code: negative for a signal, None if unknown."""

    @abstractmethod
    def release(self, has_spawned: bool) -> None:
        """End the process and its children, and remove the scratch folder."""


class ProcessSource(ABC):
    """A maker of processes for one setup. Once retired, it closes when its last one is released."""

    warden: WardenLink
    root: str
    readable: tuple[str, ...] | None = None
    """What its processes may read, or None when they are not confined."""

    def __init__(self, setup: Setup) -> None:
        self.setup = setup
        self.warmed: set[str] = set()
        self.retired = False
        self.has_served = False
        self.lock = threading.RLock()
        self._users = 0
        self._carried: OrderedDict[Files, CarriedFolder] = OrderedDict()

    @abstractmethod
    def warm(self, modules: Sequence[str], cancel: Cancel | None) -> str | None:
        """Import modules for all later processes. If one cannot be, retire and return its name."""

    def get_ready(self, imports: tuple[str, ...]) -> None:  # noqa: B027 (few sources need to)
        """Prepare for a call that always imports these, and for editable code as it is now."""

    def folder_for(self, program: Program) -> CarriedFolder | None:
        """Return this source's copy of the program's files, which is made at first use."""
        if not (files := program.files):
            return None
        with self.lock:
            self.hold()
            try:
                if files not in self._carried:
                    compiled, others = program.compiled_files, self._carried.values()
                    self._carried[files] = CarriedFolder(self.root, files, compiled, others)
                    if len(self._carried) > MOST_CARRIED:
                        self._carried.popitem(last=False)[1].is_wanted = False
                        self.drop_unwanted()
                self._carried.move_to_end(files)
                return self._carried[files]
            finally:
                self.let_go()

    def drop_unwanted(self) -> None:  # noqa: B027 (few sources need to)
        """End the spare processes of carried folders that are no longer wanted."""

    @abstractmethod
    def take(self, carried: CarriedFolder | None = None) -> ChildProcess:
        """Return a process that has run nothing. Its release calls `let_go`."""

    def act_for(self, child: ChildProcess, request: dict[str, Any]) -> int:
        """Make a system call that a process's own filter ignores. Return 0, or an error number."""
        return errno.EPERM

    @abstractmethod
    def _close(self) -> None: ...

    def hold(self) -> None:
        with self.lock:
            if self.retired:
                raise ProcessLost("The sandbox was closed.")
            self._users += 1

    def let_go(self) -> None:
        with self.lock:
            self._users -= 1
            is_done = self.retired and not self._users
        if is_done:
            self._close()

    def retire(self) -> None:
        with self.lock:
            if self.retired:
                return
            self.retired = True
            self._users += 1
        self.let_go()
