"""The warden of one template: answers the system calls that the filter hands over."""

from __future__ import annotations

import _socket
import contextlib
import errno
import fcntl
import os
import select
import struct
import time

from kiln_sandbox import warden
from kiln_sandbox.linux import metadata
from kiln_sandbox.linux.pidfd import pidfd_open

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

_NOTIFICATION = struct.Struct("QIIiIQ6Q")
_RESPONSE = struct.Struct("QqiI")
_RECEIVE, _RESPOND, _SET_FLAGS = 0xC0502100, 0xC0182101, 0x40082104
_CONTINUE = _SAME_CORE = 1
_SIGKILL = 9


def kill_group(leader: int) -> None:
    with contextlib.suppress(ProcessLookupError):
        os.killpg(leader, _SIGKILL)


def end_session(session: int, root: str) -> None:
    """Kill every process that a template led to, then remove their files."""
    from kiln_sandbox.cleanup import has_exited, pids_by, remove_tree

    while True:
        with contextlib.suppress(ChildProcessError):
            while os.getpid() == session and os.waitpid(-1, os.WNOHANG)[0]:
                pass
        left = [pid for pid in pids_by(os.getsid).get(session, ()) if pid != session]
        if os.getpid() != session:  # Then reaping them is up to someone else.
            left = [pid for pid in left if not has_exited(pid)]
        if not left:
            break
        for pid in left:
            with contextlib.suppress(ProcessLookupError):
                if (group := os.getpgid(pid)) != session:
                    kill_group(group)
                os.kill(pid, _SIGKILL)
        time.sleep(0.001)
    remove_tree(root)


class Supervisor:
    def __init__(self, settings: dict[str, Any], template: int, caller: _socket.socket) -> None:
        self.settings = settings
        self.template = template
        self.caller = caller
        self.homes = {template: settings["home"]}
        self.loaded: dict[int, set[int]] = {}
        """Templates that have run an author's top level, and the groups that each has made."""
        self.sampler = warden.Sampler(settings, caller, self._members, kill_group)

    def _members(self, leaders: object) -> dict[int, list[int]]:
        from kiln_sandbox.cleanup import pids_by

        templates = list(self.loaded)
        groups = pids_by(os.getpgid)
        for template in templates:
            if template not in groups:
                for made in self.loaded.pop(template) & self.sampler.watched:
                    kill_group(made)
        return groups

    def run(self, listener: int, handover: _socket.socket) -> None:
        with contextlib.suppress(OSError):  # Since Linux 6.6.
            fcntl.ioctl(listener, _SET_FLAGS, _SAME_CORE)
        caller_process = pidfd_open(os.getppid())
        events = select.poll()
        for fd in (self.caller.fileno(), caller_process, listener):
            events.register(fd, select.POLLIN)
        os.dup2(1, 2)  # Errors so far went to the caller.
        handover.send(b".")  # Only now does the template say that it is ready.
        while True:
            for fd, event in events.poll():
                if fd != listener:
                    if fd == caller_process or not self._obey():
                        return
                elif event & select.POLLIN:
                    self._answer(listener)
                else:
                    events.unregister(listener)

    def _obey(self) -> bool:
        orders = warden.read_orders(self.caller)
        for order, pid in orders:
            if order == warden.WATCH_TEMPLATE:
                self.loaded[pid] = set()
            self.sampler.watch(pid)
        return bool(orders)

    def _answer(self, listener: int) -> None:
        try:
            notification = fcntl.ioctl(listener, _RECEIVE, bytes(_NOTIFICATION.size))
        except OSError:
            return  # The process has died since it asked.
        key, pid, _, number, _, _, *args = _NOTIFICATION.unpack(notification)
        error = flags = 0
        try:
            flags = self._decide(pid, self.settings["calls"][number], args)
        except Exception as refusal:
            error = getattr(refusal, "errno", None) or errno.EINVAL
        with contextlib.suppress(OSError):
            fcntl.ioctl(listener, _RESPOND, _RESPONSE.pack(key, 0, -error, flags))

    def _decide(self, pid: int, call: str, args: list[int]) -> int:
        """Return _CONTINUE to let Linux make the call, or 0 to report that it has succeeded."""
        group = os.getpgid(pid)
        if call == "setpgid":
            is_new_worker = group == self.template or group in self.loaded
            if not is_new_worker or pid == group or args[0] or args[1]:
                return 0
            self._register(pid, group)
            return _CONTINUE
        if "kill" in call or "sig" in call:
            target = metadata.signed(args[0])
            if target not in (0, -group) and (target < 0 or os.getpgid(target) != group):
                raise OSError(errno.EPERM, call)
            return _CONTINUE
        metadata.change(pid, call, args, self.homes[group], self.settings["writable"])
        return 0

    def _register(self, pid: int, parent: int) -> None:
        home = os.readlink(f"/proc/{pid}/cwd")
        if parent in self.loaded:
            if not home.startswith(f"{self.homes[parent]}/"):
                raise OSError(errno.EPERM, home)
            self.loaded[parent] = self.loaded[parent] & self.sampler.watched | {pid}
            self.sampler.watch(pid)
        if len(self.homes) % 1024 == 0:
            self.homes = {key: home for key, home in self.homes.items() if os.path.exists(home)}
        self.homes[pid] = home


def main(settings: dict[str, Any], template: int, orders: int, handover: _socket.socket) -> None:
    try:
        ancillary = handover.recvmsg(1, _socket.CMSG_SPACE(4))[1]
        if ancillary:
            supervisor = Supervisor(settings, template, _socket.socket(fileno=orders))
            supervisor.run(struct.unpack("i", ancillary[0][2])[0], handover)
        else:
            os.waitpid(template, 0)  # It has failed. Let it finish saying why.
    finally:
        end_session(os.getpid(), settings["root"])
    os._exit(0)
