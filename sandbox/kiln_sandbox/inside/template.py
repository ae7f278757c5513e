"""A confined process that keeps imports warm and forks a worker for each call.

Each page that it writes after a fork has to be copied, so the caller does the book-keeping.
"""

from __future__ import annotations

import _ctypes
import _socket
import gc
import marshal
import os
from _struct import pack

from kiln_sandbox import wire
from kiln_sandbox.inside import imports, inherited, randomness

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any, NoReturn

    from kiln_sandbox.inside.worker import Worker

HOME_FD = 9
HOME = f"/proc/self/fd/{HOME_FD}"
"""A path that leads each call to its own home folder, even if a library noted it at import."""

_LANDLOCK_ADD_RULE, _LANDLOCK_RESTRICT_SELF = 445, 446
_PATH_BENEATH, _READ_FILE, _READ_DIR = 1, 1 << 2, 1 << 3
# Not all of /proc/self, where net/ shows the connections of the user's other programs.
OWN_FILES = [
    b"/proc/self/" + name for name in b"stat statm status maps cgroup mountinfo cmdline".split()
]
_OWN_DETAILS = [(b"/proc/self", _READ_DIR), *((path, _READ_FILE) for path in OWN_FILES)]
_PR_SET_CHILD_SUBREAPER = 36
_SIGKILL = 9
_FD_SPACE = _socket.CMSG_SPACE(4 * 4)
# The dict behind os.environ is private. Without it, setting a variable only costs a little more.
_ENVIRONMENT: Any = getattr(os.environb, "_data", os.environb)


class CFunction(_ctypes.CFuncPtr):
    """A libc function that returns an int, without the weight of `ctypes`."""

    _flags_ = _ctypes.FUNCFLAG_CDECL | _ctypes.FUNCFLAG_USE_ERRNO


def libc_function(name: str) -> Callable[..., int]:
    function = CFunction(_ctypes.dlsym(_ctypes.dlopen(None), name))  # type: ignore[arg-type]

    def checked(*arguments: object) -> int:
        if (result := function(*arguments)) < 0:
            raise OSError(_ctypes.get_errno(), f"{name}: {os.strerror(_ctypes.get_errno())}")
        return result  # type: ignore[no-any-return]

    return checked


syscall = libc_function("syscall")
prctl = libc_function("prctl")


def adopt_orphans() -> None:
    prctl(_PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)


def enter(folder: str, ruleset: int) -> None:
    """Make `folder` home and working directory, and give up all that the ruleset leaves out."""
    os.chdir(folder)
    home = os.open(".", os.O_PATH)
    os.dup2(home, HOME_FD, inheritable=False)
    os.close(home)
    syscall(_LANDLOCK_RESTRICT_SELF, ruleset, 0)
    os.close(ruleset)


def _allow_own_details(ruleset: int) -> None:
    for path, access in _OWN_DETAILS:
        try:  # Each stays open, or Linux might forget it and make it anew, without the rule.
            rule = pack("=Qi", access, os.open(path, os.O_PATH))
        except OSError:
            continue
        syscall(_LANDLOCK_ADD_RULE, ruleset, _PATH_BENEATH, rule, 0)


def serve(control: _socket.socket, worker: Worker, root: str, home: str = "") -> NoReturn:
    """Carry out the caller's orders. Only a first template has a `home`, where its imports run."""
    adopt_orphans()
    worker.channel.pid = 0
    worker.attempts.found.clear()  # Our own looks at /proc, which each fork would report again.
    if home:
        randomness.follow_imports()
        worker.watch_top_level = _watch_top_level
    ours = inherited.descriptors() if home else set()
    resets = _settle(set(), "")
    to_show: list[str] = []
    with_details = False
    workers: set[int] = set()
    while True:
        order, ancillary, _, _ = control.recvmsg(wire.ORDER_SIZE, _FD_SPACE)
        if not order:
            _leave(workers)
        kind, name, ended = marshal.loads(order)
        fds = memoryview(ancillary[0][2]).cast("i") if ancillary else []
        if kind == wire.FORK:
            try:
                pid = os.fork()
            except OSError as error:
                _report(error, fds[2])
            else:
                if not pid:
                    try:
                        control.close()
                        if with_details:
                            _allow_own_details(fds[3])
                        _become_worker(worker, f"{root}/{name}", resets, *fds)
                    except BaseException as error:
                        _report(error, 2)
                    finally:
                        os._exit(1)
                workers.add(pid)
        status = _reap(ended) if ended else 0
        workers.discard(ended)
        if kind == wire.WARM and name == wire.OWN_DETAILS:
            with_details = True
        elif kind == wire.WARM:
            is_new = name.startswith(wire.PERHAPS) and not imports.find(name[1:])
            is_patched = imports.watch_for_patches() if is_new else None
            if loaded := imports.warm(name):
                opened = inherited.descriptors() - ours - set(fds)
                is_editable = any(_is_under(module, worker.editable) for module in loaded)
                if (
                    is_editable
                    or (is_patched and is_patched())
                    or not inherited.can_be_forked(opened)
                ):
                    status = int(wire.CANNOT_FORK)
                resets = _settle(opened, home)
        elif kind == wire.SHOW and name:
            to_show.append(name)
        elif kind == wire.SHOW:
            imports.show(tuple(to_show))
            to_show = []
        if kind != wire.FORK and fds:
            os.write(fds[0], str(status).encode())
        for fd in fds:
            os.close(fd)


def _report(error: BaseException, stderr: int) -> None:
    """Tell the caller why it gets no worker."""
    try:  # noqa: SIM105 (contextlib is not loaded)
        os.write(stderr, f"{type(error).__name__}: {error}"[:1000].encode(errors="replace"))
    except OSError:
        pass


def _leave(workers: set[int]) -> NoReturn:
    """Kill the workers and exit, as the caller has gone and the warden may have gone with it."""
    for pid in workers:
        try:  # noqa: SIM105 (contextlib is not loaded)
            os.killpg(pid, _SIGKILL)
        except OSError:
            pass
    _reap(-1)
    os._exit(0)


def _become_worker(
    worker: Worker, scratch: str, resets: list[Callable[[], object]], *fds: int
) -> None:
    channel, stdout, stderr, ruleset = fds
    os.dup2(stderr, 2)
    enter(scratch, ruleset)
    os.setpgid(0, 0)
    if os.listdir():
        return  # The folder's last user wrote something just as it was being killed.
    os.dup2(stdout, 1)
    os.close(stdout)
    os.close(stderr)
    os.set_inheritable(channel, False)
    _set_home(scratch.encode(errors="surrogateescape"))
    for reset in resets:
        reset()
    connection = _socket.socket(_socket.AF_UNIX, _socket.SOCK_STREAM, 0, channel)
    worker.serve(connection)
    serve(connection, worker, scratch)


def _set_home(folder: bytes) -> None:
    # What assigning to os.environ does, without the pages that its Python code would touch.
    for name in (b"HOME", b"TMPDIR"):
        os.putenv(name, folder)
        _ENVIRONMENT[name] = folder


def _reap(group: int) -> int:
    """Wait for all of a killed group (-1: every child), and return its leader's status."""
    leader_status = 0
    try:
        while True:
            pid, status = os.waitpid(-abs(group), 0)
            if pid == group:
                leader_status = status
    except ChildProcessError:
        return leader_status


def _is_under(module: object, folders: tuple[str, ...]) -> bool:
    file = imports.globals_of(module).get("__file__")
    return isinstance(file, str) and f"{file}/".startswith(tuple(f"{top}/" for top in folders))


def _watch_top_level() -> Callable[[], str]:
    ours, has_drawn = inherited.descriptors(), randomness.watch_top_level()

    def cannot_fork() -> str:
        if has_drawn():
            return wire.HAS_DRAWN
        shares = inherited.descriptors() - ours or not inherited.can_be_forked(())
        return wire.CANNOT_FORK if shares else ""

    return cannot_fork


def _settle(opened: set[int], home: str) -> list[Callable[[], object]]:
    """Get ready to fork, and list what each child must do so as to share no state."""
    if tempfile := imports.find("tempfile"):
        tempfile.tempdir = None
    resets = [*randomness.resets(), *inherited.reopening(opened)]
    if home:
        resets += inherited.furnishing(home)
    gc.freeze()  # A collection in a child would otherwise write to, and so copy, every page.
    return resets
