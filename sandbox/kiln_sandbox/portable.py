"""Start interpreters ahead of their calls, below the full level. No import here is POSIX-only."""

import contextlib
import os
import selectors
import signal
import socket
import subprocess
import sys
import tempfile
import time
from collections import deque
from collections.abc import Iterable, Sequence
from typing import Any

import psutil

from kiln_sandbox import launch, startup, warden
from kiln_sandbox.cancel import Cancel
from kiln_sandbox.carried import CarriedFolder
from kiln_sandbox.cleanup import has_exited, remove_tree
from kiln_sandbox.launch import Setup
from kiln_sandbox.print_files import PrintFile
from kiln_sandbox.process_source import ChildProcess, ProcessLost, ProcessSource

SPARES = 2
MOST_SPARES = 12
# The default selector, epoll or kqueue, would take a descriptor of its own.
_Selector = getattr(selectors, "PollSelector", selectors.SelectSelector)


def family(leader: int, scratch: str) -> list[psutil.Process]:
    """List a call's live processes. One that has detached is known by its inherited home."""
    parents: dict[int, list[psutil.Process]] = {}
    found = []
    for process in psutil.process_iter():
        with contextlib.suppress(psutil.Error):
            if process.status() == psutil.STATUS_ZOMBIE:
                continue
            parents.setdefault(process.ppid(), []).append(process)
            if process.pid == leader or process.environ().get("HOME") == scratch:
                found.append(process)
    for process in found:
        found += [child for child in parents.pop(process.pid, ()) if child not in found]
    return found


def kill_family(leader: int, scratch: str) -> None:
    while members := family(leader, scratch):
        if sys.platform != "win32":
            with contextlib.suppress(OSError):
                os.killpg(leader, signal.SIGKILL)
        for member in members:
            with contextlib.suppress(psutil.NoSuchProcess):
                member.kill()


def _start(role: str, setup: Setup, home: str, **options: Any) -> Any:
    """Start an interpreter. Return it, our end of a socket to it, and the handle of its own end."""
    ours, theirs = socket.socketpair()
    with theirs:
        if sys.platform == "win32":
            process = launch.start(role, setup, home, **options)
            return process, ours, theirs.share(process.pid)
        process = launch.start(role, setup, home, pass_fds=[theirs.fileno()], **options)
        return process, ours, theirs.fileno()


class Interpreter(ChildProcess):
    """One interpreter. It holds a single descriptor of the caller's, for its channel."""

    def __init__(self, source: "Interpreters", carried: CarriedFolder | None) -> None:
        self.carried = carried
        self._folder = tempfile.mkdtemp(dir=source.root)
        os.mkdir(scratch := os.path.join(self._folder, "scratch"))
        self._files = [PrintFile(os.path.join(self._folder, name)) for name in "12"]
        with self._files[0].create() as stdout, self._files[1].create() as stderr:
            self._process, channel, their_end = _start(
                "kiln_sandbox.inside.portable_main",
                source.setup,
                scratch,
                cwd=scratch,
                stdout=stdout,
                stderr=stderr,
            )
        super().__init__(source, channel, scratch)
        self.pid = self._process.pid
        self._events = _Selector()
        self._events.register(channel, selectors.EVENT_READ)
        try:
            with open(os.path.join(self._folder, "pid"), "w") as file:
                file.write(str(self.pid))
            launch.configure(
                self._process,
                source.setup,
                channel=their_end,
                imports=source.imports,
                confinement=source.confinement(
                    scratch, [file.path for file in self._files], carried
                ),
            )
        except BaseException:
            self.discard()
            raise

    def starting_pids(self) -> list[int]:
        return startup.with_children(self.pid)

    def start_failure(self, is_stuck: bool) -> ProcessLost:
        def printed() -> bytes:
            self.drain()
            return bytes(self.stderr.head)

        return startup.end_failed("A sandbox interpreter", self._process, is_stuck, printed)

    def greet(self, pid: int) -> None:
        self.drain()  # What imports printed is not the call's.
        self.stdout.take()
        self.stderr.take()

    def wait(self, seconds: float) -> bool:
        if self._events.select(min(seconds, 0.02)):
            return True
        self.drain()
        return False

    def drain(self) -> None:
        self._files[0].collect(self.stdout)
        self._files[1].collect(self.stderr)

    def ask_where(self) -> None:
        """Do nothing, since the interpreter writes its stack by itself when its time runs out."""

    def await_exit(self, seconds: float) -> bool:
        # Not reaped here: its id must go on naming its group until that has been killed.
        deadline = time.monotonic() + seconds
        while not has_exited(self.pid):
            if time.monotonic() >= deadline:
                return False
            time.sleep(0.001)
        return True

    def members(self) -> list[int]:
        return [process.pid for process in family(self.pid, self.scratch)]

    def stop(self, gently: bool = False) -> None:
        if gently:
            self._process.terminate()
        else:
            self._process.kill()

    def exit_code(self) -> int | None:
        with contextlib.suppress(subprocess.TimeoutExpired):
            self._process.wait(0.1)
        self.stop()
        return int(self._process.wait())

    def discard(self, has_spawned: bool = False) -> None:
        if has_spawned:
            kill_family(self.pid, self.scratch)
        elif sys.platform != "win32" and self._process.returncode is None:
            with contextlib.suppress(OSError):
                os.killpg(self.pid, signal.SIGKILL)
        self.stop()
        self._process.wait()
        self._events.close()
        self.channel.close()
        remove_tree(self._folder)

    def release(self, has_spawned: bool) -> None:
        try:
            self.discard(has_spawned)
        finally:
            self.source.let_go()


class Interpreters(ProcessSource):
    def __init__(self, setup: Setup) -> None:
        super().__init__(setup)
        launch.make_room_for_descriptors()
        self.root = os.path.realpath(tempfile.mkdtemp(prefix="kiln-nb-"))
        self.imports: list[str] = []
        self._spares: deque[Interpreter] = deque()
        self._warden_errors = os.path.join(self.root, "warden")
        self._is_watched = False
        try:
            with open(self._warden_errors, "ab") as errors:
                self._warden, orders, their_end = _start(
                    __name__, setup, self.root, stdout=subprocess.DEVNULL, stderr=errors
                )
        except BaseException:
            remove_tree(self.root)
            raise
        self.warden = warden.WardenLink(orders)
        launch.configure(self._warden, setup, root=self.root, orders=their_end)

    def confinement(
        self, scratch: str, print_files: list[str], carried: CarriedFolder | None
    ) -> dict[str, Any] | None:
        """Return the rules to which an interpreter confines itself, if it does."""
        return None

    def warm(self, modules: Sequence[str], cancel: Cancel | None) -> str | None:
        with self.lock:
            self.imports += [name for name in modules if name not in self.warmed]
            self.warmed.update(modules)
            if not self.has_served:  # The self-test's would import these within a call's timeout.
                self.drop_spares()
        return None

    def drop_spares(self) -> None:
        while self._spares:
            self._spares.pop().discard()

    def take(self, carried: CarriedFolder | None = None) -> Interpreter:
        # A confined interpreter can read only the carried files that it was started for.
        started_for = None if self.readable is None else carried
        with self.lock:
            self.hold()
            try:
                while sum(each.carried is started_for for each in self._spares) <= SPARES:
                    self._spares.append(Interpreter(self, started_for))
                taken = next(each for each in self._spares if each.carried is started_for)
                if not self._is_watched:  # Not sooner, so that they all start side by side.
                    self._await_warden()
            except BaseException:
                self.let_go()
                raise
            self._spares.remove(taken)
            while len(self._spares) > MOST_SPARES:
                self._spares.popleft().discard()
            taken.carried = carried
            return taken

    def _await_warden(self) -> None:
        with open(self._warden_errors, "rb") as errors:
            name = "The sandbox's warden process"
            startup.await_ready(name, self._warden, self.warden.connection, errors)
        self._is_watched = True

    def _close(self) -> None:
        self.drop_spares()
        self._warden.kill()
        self._warden.wait()
        self.warden.connection.close()
        remove_tree(self.root)


def main(settings: dict[str, Any]) -> None:
    """Run the warden. It finds each interpreter's process id in that interpreter's folder."""
    if sys.platform == "win32":
        caller = socket.fromshare(settings["orders"])
    else:
        caller = socket.socket(fileno=settings["orders"])

    def calls() -> dict[int, str]:
        found = {}
        for entry in os.scandir(settings["root"]):
            with contextlib.suppress(OSError, ValueError), open(f"{entry.path}/pid") as file:
                found[int(file.read())] = os.path.join(entry.path, "scratch")
        return found

    def members(leaders: Iterable[int]) -> dict[int, list[int]]:
        homes = calls()
        families = {pid: family(pid, homes[pid]) for pid in leaders if pid in homes}
        return {pid: [each.pid for each in found] for pid, found in families.items() if found}

    def kill(leader: int) -> None:
        if scratch := calls().get(leader):
            kill_family(leader, scratch)

    sampler = warden.Sampler(settings, caller, members, kill)
    caller.sendall(b".")
    while orders := warden.read_orders(caller):
        for _, pid in orders:
            sampler.watch(pid)
    for leader, scratch in calls().items():
        kill_family(leader, scratch)
    remove_tree(settings["root"])
