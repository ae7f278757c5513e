"""Split into a template, which confines itself for good, and its warden, which stays outside."""

from __future__ import annotations

import _signal  # type: ignore[import-not-found]
import _socket
import faulthandler
import os
from _struct import pack

from kiln_sandbox.inside import limits, template
from kiln_sandbox.inside.privileges import drop_privileges, load_filter
from kiln_sandbox.inside.worker import Worker

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any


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
    worker = Worker(settings["readable"], is_forked=True, editable=settings["editable"])
    faulthandler.register(_signal.SIGUSR1, chain=True)
    limits.apply(settings["memory_bytes"], settings["file_bytes"])
    drop_privileges()
    template.enter(settings["home"], ruleset)
    listener = load_filter(settings["seccomp"], settings["filter"], with_listener=True)
    to_warden.sendmsg([b"."], [(_socket.SOL_SOCKET, _socket.SCM_RIGHTS, pack("i", listener))])
    if not to_warden.recv(1):
        os._exit(1)  # The warden has failed, and says why.
    to_warden.close()
    os.close(listener)
    os.dup2(1, 2)  # Errors so far went to the caller. Imports have nobody to talk to.
    connection = _socket.socket(fileno=control)
    connection.sendall(str(os.getpid()).encode())
    template.serve(connection, worker, settings["root"], settings["home"])


def _moved(fd: int) -> int:
    """Return the descriptor, or a copy of it if its number is the one kept for the home folder."""
    if fd != template.HOME_FD:
        return fd
    return os.dup(fd)
