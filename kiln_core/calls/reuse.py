"""Keep processes between calls: for `reuse=True`, and for code that can keep no state."""

import os
import threading
from collections.abc import Callable, Hashable, Iterator, Sequence

from kiln_core.store import Artifact
from kiln_sandbox import Cancel, Grants, Limits, Outcome, Process, Program, Sandbox
from kiln_sandbox.launch import Setup
from kiln_sandbox.messages import Arguments, NestedCallHandler
from kiln_sandbox.outcome import CANCELLED, StartFailed, machinery_failure
from kiln_sandbox.process_source import ProcessLost
from kiln_sandbox.sandbox import TRIES

MOST_IDLE = 64
MOST_IDLE_STATELESS = 16


def owner_of(artifact: Artifact, entry: str = "") -> Hashable:
    return artifact.kind, artifact.key, artifact.path, entry


class IdleProcesses:
    """The idle processes that are kept for reuse. Calls that overlap get a process each.

    With `anew` they are for stateless code, whose top level runs in a new namespace for each call.
    """

    def __init__(self, sandbox: Sandbox, anew: bool = False) -> None:
        self._sandbox, self._anew = sandbox, anew
        self._most = MOST_IDLE_STATELESS if anew else MOST_IDLE
        self._lock = threading.Lock()
        self._idle: list[tuple[Hashable, Process]] = []
        self._pid = os.getpid()

    def run(
        self,
        artifact: Artifact,
        program: Program,
        entry: str,
        batch: Sequence[Arguments],
        grants: Grants,
        limits: Limits,
        timeout: float,
        nested_for: Callable[[], NestedCallHandler],
        cancel: Cancel | None,
    ) -> Iterator[Outcome]:
        """Yield an outcome for each item of `batch`, starting a new process whenever one ends."""
        owner = owner_of(artifact, entry)
        done = stillborn = 0
        while done < len(batch):
            idle = None
            try:
                if cancel and cancel.is_set():
                    raise StartFailed(CANCELLED)
                idle = self.take(owner, program, self._sandbox.setup(grants, limits))
                process = idle or self._sandbox.start(program, grants, limits, cancel=cancel)
                is_used = idle is not None
                left = batch[done:]
                for outcome in process.call_each(
                    entry, left, timeout, nested_for, cancel, self._anew
                ):
                    if self._anew and is_used and _may_be_from_wear(outcome):
                        break  # The call has had no effect, so a new process can make it again.
                    done, is_used = done + 1, True
                    if self._anew and _has_worn(process, outcome, done == len(batch)):
                        process.close()
                    elif done == len(batch):
                        self.keep(owner, process)
                    yield outcome
                continue
            except StartFailed as error:
                failure = error.failure
            except ProcessLost as error:
                stillborn += idle is None
                if stillborn < TRIES:
                    continue
                failure = machinery_failure(str(error))
            nested_for()
            done += 1
            yield Outcome(failure=failure)

    def take(self, owner: Hashable, program: Program, setup: Setup) -> Process | None:
        """Take the owner's latest idle process, closing any with older code, grants or packages."""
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
            is_same = process.program is program and process.setup == setup
            if is_same and process.alive and not process.is_outdated():
                return process
            process.close()

    def keep(self, owner: Hashable, process: Process) -> None:
        if process.alive:
            with self._lock:
                self._idle.append((owner, process))
                oldest = self._idle.pop(0)[1] if len(self._idle) > self._most else None
            if oldest:
                oldest.close()

    def close(self) -> None:
        with self._lock:
            idle, self._idle = self._idle, []
        for _, process in idle:
            process.close()


def _may_be_from_wear(outcome: Outcome) -> bool:
    """Tell whether earlier calls may have caused a failure, such as by the garbage they left."""
    return outcome.failure is not None and outcome.failure.kind in ("limit", "crash", "machinery")


def _has_worn(process: Process, outcome: Outcome, is_last: bool) -> bool:
    """Tell whether a stateless program's process should serve no more calls."""
    # Python gives some warnings only once. And a long call may have left the process large, and
    # has the warden sampling it.
    return bool(outcome.stderr) or (is_last and process.is_watched)
