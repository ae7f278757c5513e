"""Split into a template, which confines itself for good, and its warden, which stays outside."""

from __future__ import annotations

import _signal  # type: ignore[import-not-found]
import _socket
import faulthandler
import os
from _struct import pack

from kiln_sandbox.inside import limits, template
from kiln_sandbox.inside.worker import Worker

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

_PR_SET_NO_NEW_PRIVS = 38
_SECCOMP_SET_MODE_FILTER = 1
_SECCOMP_FILTER_FLAG_NEW_LISTENER = 8
_CAPABILITY_VERSION_3 = 0x20080522
_CAP_DAC_OVERRIDE = 1 << 1


def main(settings: dict[str, Any]) -> None:
    control, ruleset, orders = (_moved(settings[name]) for name in ("control", "ruleset", "orders"))
    os.dup2(0, template.HOME_FD)
    template.adopt_orphans()
    to_warden, from_template = _socket.socketpair()
    if pid := os.fork():
        to_warden.close()
        os.close(control)
        os.close(ruleset)
        from kiln_sandbox.linux import supervisor

        supervisor.main(settings, pid, orders, from_template)
        return
    from_template.close()
    os.close(orders)
    os.setpgid(0, 0)
    worker = Worker(settings["readable"], confined=True)
    faulthandler.register(_signal.SIGUSR1, chain=True)
    limits.apply(settings["memory_bytes"], settings["file_bytes"])
    _drop_privileges()
    template.enter(settings["home"], ruleset)
    listener = _load_filter(settings["seccomp"], settings["filter"])
    to_warden.sendmsg([b"."], [(_socket.SOL_SOCKET, _socket.SCM_RIGHTS, pack("i", listener))])
    to_warden.close()
    os.close(listener)
    os.dup2(1, 2)  # Errors so far went to the caller. Imports have nobody to talk to.
    connection = _socket.socket(fileno=control)
    connection.sendall(str(os.getpid()).encode())
    template.serve(connection, worker, settings["root"])


def _moved(fd: int) -> int:
    """The same descriptor, under a number that is not the home folder's."""
    if fd != template.HOME_FD:
        return fd
    return os.dup(fd)


def _drop_privileges() -> None:
    template.prctl(_PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0)
    with open("/proc/self/status", "rb") as status:
        held = int(status.read().partition(b"CapEff:")[2].split()[0], 16)
    # Root keeps its way past file modes, or a granted folder of another user would stay shut.
    kept = held & _CAP_DAC_OVERRIDE
    header, sets = pack("Ii", _CAPABILITY_VERSION_3, 0), pack("6I", kept, kept, 0, 0, 0, 0)
    template.libc_function("capset")(header, sets)


def _load_filter(seccomp: int, program: bytes) -> int:
    import _ctypes

    class Byte(_ctypes._SimpleCData):  # type: ignore[type-arg]
        _type_ = "B"

    instructions = (Byte * len(program)).from_buffer_copy(program)
    header = pack("HP", len(program) // 8, _ctypes.addressof(instructions))
    return template.syscall(
        seccomp, _SECCOMP_SET_MODE_FILTER, _SECCOMP_FILTER_FLAG_NEW_LISTENER, header
    )
