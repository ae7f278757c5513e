"""Idle processes that have run an artifact's top level, for `reuse=True`."""

import os
import threading
from collections.abc import Hashable

from kiln_sandbox.launch import Setup
from kiln_sandbox.process import Process
from kiln_sandbox.program import Program

MOST_IDLE = 64


class IdleProcesses:
    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._idle: list[tuple[Hashable, Process]] = []
        self._pid = os.getpid()

    def take(self, owner: Hashable, program: Program, setup: Setup) -> Process | None:
        """The owner's most recent process. Any with older code, grants or packages are closed."""
        if self._pid != os.getpid():
            self._pid, self._idle = os.getpid(), []
        while True:
            with self._lock:
                for index in reversed(range(len(self._idle))):
                    if self._idle[index][0] == owner:
                        process = self._idle.pop(index)[1]
                        break
                else:
                    return None
            if process.alive and process.program is program and process.setup == setup:
                return process
            process.close()

    def keep(self, owner: Hashable, process: Process) -> None:
        if process.alive:
            with self._lock:
                self._idle.append((owner, process))
                oldest = self._idle.pop(0)[1] if len(self._idle) > MOST_IDLE else None
            if oldest:
                oldest.close()
