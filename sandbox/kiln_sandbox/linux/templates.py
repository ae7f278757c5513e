"""The caller's handle on a template, its spare workers, and their scratch folders."""

import contextlib
import marshal
import os
import select
import socket
import struct
import subprocess
import tempfile
import threading
import time
from collections import defaultdict, deque
from collections.abc import Sequence
from itertools import chain

import landlockpy

from kiln_sandbox import launch, warden, wire
from kiln_sandbox.cancel import Cancel
from kiln_sandbox.carried import CarriedFolder
from kiln_sandbox.cleanup import remove_tree
from kiln_sandbox.inside.template import HOME
from kiln_sandbox.launch import Setup
from kiln_sandbox.linux import syscalls
from kiln_sandbox.linux.forked import ForkedWorker
from kiln_sandbox.linux.pidfd import pidfd_open
from kiln_sandbox.linux.roots import new_root
from kiln_sandbox.linux.rules import FolderRuleset, Rules
from kiln_sandbox.outcome import CANCELLED, Outcome, StartFailed
from kiln_sandbox.process_source import ProcessLost, ProcessSource
from kiln_sandbox.program import Program
from kiln_sandbox.readable import readable_paths
from kiln_sandbox.startup import (
    TO_IMPORT,
    TO_START,
    StartupWatch,
    TimeAllowance,
    await_ready,
    with_children,
)

SPARES = 3
PATIENCE = 30.0
_CALLS_IN_A_ROW = 3
_TO_REAP = TimeAllowance(PATIENCE, PATIENCE, PATIENCE)  # A large process is slow to die.
_CLOSING_SECONDS = 1.0
_MOST_FREE_WHEN_CARRYING = 4
Folder = tuple[str, FolderRuleset]


def landlock_abi() -> int:
    return landlockpy.abi_version()


class Template(ProcessSource):
    """A process that forks workers. It carries out orders in turn.

    That makes it safe to use a folder again: its last user is reaped by one order, and its next is
    forked by a later one.
    """

    readable: tuple[str, ...]
    rules: Rules
    control: socket.socket
    root: str
    pid: int

    def __init__(self, setup: Setup, spares: int, free_folders: int) -> None:
        super().__init__(setup)
        self._wanted_spares, self._most_free = spares, free_folders
        # A worker's rules name the carried files that it may read, so each set has its own.
        self._spares: dict[CarriedFolder | None, deque[ForkedWorker]] = defaultdict(deque)
        self._free: dict[CarriedFolder | None, list[Folder]] = defaultdict(list)
        self.serving: set[int] = set()
        """The workers that have been handed out and are ready."""

    def starting_pids(self) -> list[int]:
        """Return the template, and those of its children that run no call."""
        return [pid for pid in with_children(self.pid) if pid not in self.serving]

    def _order(self, kind: int, name: str = "", ended: int = 0, fds: Sequence[int] = ()) -> None:
        order = marshal.dumps((kind, name, ended)).ljust(wire.ORDER_SIZE)
        rights = (socket.SOL_SOCKET, socket.SCM_RIGHTS, struct.pack(f"{len(fds)}i", *fds))
        try:
            self.control.sendmsg([order], [rights] if fds else [], socket.MSG_NOSIGNAL)
        except OSError as error:
            self.retire()
            raise ProcessLost(f"The sandbox's template process has died ({error}).") from error

    def _ask(
        self,
        kind: int,
        name: str,
        ended: int,
        allowance: TimeAllowance,
        cancel: Cancel | None = None,
    ) -> bytes:
        """Give an order and wait until it is done. The answer is empty if it never is."""
        ours, theirs = socket.socketpair()
        with ours, contextlib.suppress(ProcessLost):
            with theirs:
                self._order(kind, name, ended, [theirs.fileno()])
            ours.settimeout(0.02)
            progress = StartupWatch(self.starting_pids, allowance)
            while not progress.is_stuck():
                if cancel and cancel.is_set():
                    raise StartFailed(CANCELLED)
                with contextlib.suppress(TimeoutError):
                    return ours.recv(16)
        return b""

    def _new_name(self) -> str:
        return f"{self.root}/{os.urandom(6).hex()}"

    def _new_folder(self, carried: CarriedFolder | None, links: bool = True) -> Folder:
        os.mkdir(scratch := self._new_name(), 0o700)
        return scratch, self.rules.for_workers(scratch, carried, links)

    def _fork_spare(self, carried: CarriedFolder | None, ended: int = 0) -> None:
        free = self._free[carried]
        folder = free.pop() if free else self._new_folder(carried)
        self._spares[carried].append(self._fork(folder, ended))

    def _fork(self, folder: Folder, ended: int = 0) -> ForkedWorker:
        scratch, ruleset = folder
        ours, theirs = socket.socketpair()
        stdout, their_stdout = os.pipe()
        stderr, their_stderr = os.pipe()
        child = ForkedWorker(self, ours, scratch, ruleset, stdout, stderr)
        try:
            fds = (theirs.fileno(), their_stdout, their_stderr, ruleset.fileno())
            self._order(wire.FORK, scratch[len(self.root) + 1 :], ended, fds)
        except BaseException:
            child.close_descriptors()
            ruleset.close()
            raise
        finally:
            theirs.close()
            os.close(their_stdout)
            os.close(their_stderr)
        return child

    def take(self, carried: CarriedFolder | None = None, as_template: bool = False) -> ForkedWorker:
        with self.lock:
            self.hold()
            try:
                if as_template:
                    return self._fork(self._new_folder(carried, links=False))
                spares = self._spares[carried]
                while len(spares) < min(2, self._wanted_spares):
                    self._fork_spare(carried)
                return spares.popleft()
            except BaseException:
                self.let_go()
                raise

    def vouch_for(self, pid: int) -> None:
        """Refuse an id that is not one of this template's workers."""

    def reap(self, pid: int) -> int | None:
        answer = self._ask(wire.REAP, "", pid, _TO_REAP)
        try:
            return os.waitstatus_to_exitcode(int(answer))
        except (ValueError, OverflowError):
            self.retire()
            return None

    def _wants(self, carried: CarriedFolder | None) -> bool:
        return carried is None or carried.is_wanted

    def recycle(self, child: ForkedWorker, has_spawned: bool) -> None:
        """Take back a killed worker's folder. An empty one is renamed and used again."""
        scratch = self._new_name()
        try:
            os.rename(child.scratch, scratch)
            is_clean = bool(child.pid) and not has_spawned and not os.listdir(scratch)
        except OSError:
            scratch, is_clean = child.scratch, False
        ended = 0 if child.is_reaped else child.pid
        if not is_clean:
            if ended:
                self.reap(ended)
            ended = 0
        carried = child.carried
        with self.lock, contextlib.suppress(ProcessLost, OSError):
            is_wanted = not self.retired and self._wants(carried)
            if is_wanted and len(self._spares[carried]) < self._wanted_spares:
                self._fork_spare(carried, ended)
            elif ended:
                self._order(wire.REAP, ended=ended)
            if (
                is_clean
                and is_wanted
                and len(self._free[carried])
                < (_MOST_FREE_WHEN_CARRYING if carried else self._most_free)
                and self.rules.can_reuse(child.ruleset)
            ):
                self._free[carried].append((scratch, child.ruleset))
                return
        child.ruleset.close()
        remove_tree(scratch)

    def warm(self, modules: Sequence[str], cancel: Cancel | None) -> str | None:
        return None  # Whatever a loaded template needed, its top level has imported.

    def _close(self) -> None:
        self.control.close()
        for spare in chain(*self._spares.values()):
            spare.close_descriptors()
            spare.ruleset.close()
        for _, ruleset in chain(*self._free.values()):
            ruleset.close()


class FirstTemplate(Template):
    """A clean interpreter, which runs installed packages' imports and no author's code."""

    _process: "subprocess.Popen[bytes] | None" = None

    def __init__(self, setup: Setup) -> None:
        super().__init__(setup, SPARES, free_folders=32)
        launch.make_room_for_descriptors()
        self._warming = threading.Lock()
        self._last_imports: tuple[str, ...] = ()
        self._calls_in_a_row = 0
        self.root, self._in_use = new_root()
        home = f"{self.root}/home"
        os.mkdir(home)
        self.readable = (*readable_paths(setup), home)
        self.rules = Rules(self.readable, setup.grants.write, setup.installation.editable)
        self.control, their_control = socket.socketpair()
        self.control.settimeout(PATIENCE)
        orders, their_orders = socket.socketpair()
        self.warden = warden.WardenLink(orders)
        ruleset = self.rules.for_template(self.root)
        with their_control, their_orders, ruleset, tempfile.TemporaryFile("a+b") as errors:
            numbers = {
                "control": their_control.fileno(),
                "orders": their_orders.fileno(),
                "ruleset": ruleset.fileno(),
            }
            try:
                self._process = launch.start(
                    "kiln_sandbox.inside.confined_main",
                    setup,
                    HOME,
                    cwd=self.root,
                    pass_fds=numbers.values(),
                    stdout=subprocess.DEVNULL,
                    stderr=errors,
                )
                their_control.close()
                self._configure(self._process, home, numbers)
                name = "The sandbox's template process"
                self.pid = int(await_ready(name, self._process, self.control, errors))
            except BaseException:
                if self._process:
                    self._process.kill()
                self.retire()
                raise

    def _configure(
        self, process: "subprocess.Popen[bytes]", home: str, descriptors: dict[str, int]
    ) -> None:
        handed_over = f"setpgid {syscalls.METADATA} {syscalls.SIGNALS}".split()
        launch.configure(
            process,
            self.setup,
            root=self.root,
            home=home,
            readable=(*self.readable, *self.setup.installation.readable),
            writable=[os.path.realpath(path) for path in self.setup.grants.write],
            seccomp=syscalls.number_of("seccomp"),
            filter=syscalls.compiled_filter(self.setup.grants.net, landlock_abi()),
            calls={syscalls.number_of(name): name for name in handed_over},
            **descriptors,
        )

    def warm(self, modules: Sequence[str], cancel: Cancel | None) -> str | None:
        with self._warming:
            if not (missing := [name for name in modules if name not in self.warmed]):
                return None
            self.hold()
            try:
                with self.lock:
                    if self.reap(0) is None:  # So that no module is blamed for an earlier death.
                        raise ProcessLost("The sandbox's template process has died.")
                    for name in missing:
                        answer = self._ask(wire.WARM, name, 0, TO_IMPORT, cancel).decode()
                        if answer in ("", wire.CANNOT_FORK) or has_threads(self.pid):
                            self.retire()
                            return name
                    self.warmed.update(missing)
                    self._calls_in_a_row = 0
                    self._drop_spares(list(self._spares))
                return None
            except BaseException:
                self.retire()  # It may be in the middle of an import that never ends.
                raise
            finally:
                self.let_go()

    def get_ready(self, imports: tuple[str, ...]) -> None:
        with self.lock:
            self.hold()
            try:
                if self.rules.follow_edits():
                    self._drop_folders(list(self._free))
                    self._drop_spares(list(self._spares))
                # A worker can choose the modules in sight for itself, but then copies their pages.
                self._calls_in_a_row = (
                    self._calls_in_a_row + 1 if imports == self._last_imports else 1
                )
                self._last_imports = imports
                if self._calls_in_a_row == _CALLS_IN_A_ROW:
                    for name in (*(name for name in imports if name in self.warmed), ""):
                        self._order(wire.SHOW, name)
            finally:
                self.let_go()

    def drop_unwanted(self) -> None:
        unwanted = [each for each in {*self._spares, *self._free} if each and not each.is_wanted]
        self._drop_folders(unwanted)
        self._drop_spares(unwanted)

    def _drop_folders(self, of: Sequence[CarriedFolder | None]) -> None:
        for scratch, ruleset in chain(*(self._free.pop(each, ()) for each in of)):
            ruleset.close()
            remove_tree(scratch)

    def _drop_spares(self, of: Sequence[CarriedFolder | None]) -> None:
        """End spare workers, such as those forked before the newest imports or edits."""
        stale = list(chain(*(self._spares.pop(each, ()) for each in of)))
        for spare in stale:
            with contextlib.suppress(OSError, ValueError):
                spare.channel.settimeout(TO_START.asleep)
                spare.pid = int(spare.channel.recv(64)[wire.HEADER.size :])
            self.hold()
            spare.release(has_spawned=False)

    def _close(self) -> None:
        super()._close()
        self.rules.close()
        self.warden.connection.close()
        if self._process is None:
            remove_tree(self.root)
        elif _exit_code(self._process) != 0:
            from kiln_sandbox.linux.supervisor import end_session

            end_session(self._process.pid, self.root)
        os.close(self._in_use)


class LoadedTemplate(Template):
    """A worker that has run an author's top level and now forks. Nothing it says is believed."""

    def __init__(self, worker: ForkedWorker, loaded: Outcome) -> None:
        super().__init__(worker.source.setup, spares=2, free_folders=4)
        self._worker = worker
        self.loaded = loaded
        """How the top level's run ended."""
        self.root, self.pid, self.control = worker.scratch, worker.pid, worker.channel
        self.readable, self.warden = worker.source.readable, worker.source.warden
        self.rules = worker.source.rules
        self.control.settimeout(PATIENCE)
        self.warden.send(warden.WATCH_TEMPLATE, self.pid)

    def folder_for(self, program: Program) -> CarriedFolder | None:
        return self._worker.carried

    def _wants(self, carried: CarriedFolder | None) -> bool:
        return True

    def vouch_for(self, pid: int) -> None:
        with contextlib.suppress(OSError), open(f"/proc/{pid}/stat", "rb") as status:
            parent, group = status.read().rpartition(b")")[2].split()[1:3]
            if (int(parent), int(group)) == (self.pid, pid):
                return
        raise ProcessLost("A process of the loaded program is not where it should be.")

    def _close(self) -> None:
        super()._close()
        # Given a moment, it reaps its spare. Its own template would never know to.
        self._worker.await_exit(0.2)
        self._worker.release(has_spawned=True)


def _exit_code(warden_process: "subprocess.Popen[bytes]") -> int:
    """Wait for a warden to clean up, and kill one that takes too long."""
    if warden_process.returncode is None:
        events = select.poll()  # Popen's own timeout sleeps between looks.
        with contextlib.suppress(OSError), open(pidfd_open(warden_process.pid), "rb", 0) as exited:
            events.register(exited, select.POLLIN)
            events.poll(_CLOSING_SECONDS * 1000)
        warden_process.kill()
    return warden_process.wait()


def has_threads(pid: int) -> bool:
    """Tell whether a process has other threads, whose locks would stay shut in a fork."""
    for pause in (0, 0.005, 0.05):  # Some only finish a small job.
        if pause:
            time.sleep(pause)
        with contextlib.suppress(OSError):
            if len(os.listdir(f"/proc/{pid}/task")) == 1:
                return False
    return True
