"""The basic level: the portable path's interpreters, each told how to confine itself."""

import errno
import json
import os
import sys
from typing import Any

from kiln_sandbox.carried import CarriedFolder
from kiln_sandbox.launch import Setup
from kiln_sandbox.linux import metadata
from kiln_sandbox.portable import Interpreters
from kiln_sandbox.process_source import ChildProcess
from kiln_sandbox.readable import readable_paths

# nono's profile lets code talk to nearly every system service, some of which open files and URLs
# for it, and read other processes' environments. The last rule that matches wins.
_SEATBELT = [
    "(deny mach-lookup)",
    "(deny mach-per-user-lookup)",
    "(deny mach-task-name)",
    '(allow mach-lookup (global-name "com.apple.system.opendirectoryd.libinfo"))',
    '(allow mach-lookup (global-name "com.apple.system.notification_center"))',
    '(deny sysctl-read (sysctl-name-prefix "kern.procargs"))',
    "(deny ipc-posix-shm-read-data ipc-posix-shm-write-data ipc-posix-shm-write-create)",
    "(deny pseudo-tty)",
    "(allow file-read-metadata)",  # As under Landlock. Links such as /etc need it.
    '(allow file-read-data file-write-data (subpath "/dev/fd"))',
]
_SEATBELT_LIST = "(allow file-read-data (require-all (subpath {}) (vnode-type DIRECTORY)))"
_SEATBELT_WITH_NETWORK = [
    f'(allow mach-lookup (global-name "com.apple.{service}"))'
    for service in (
        "SystemConfiguration.configd",
        "SystemConfiguration.DNSConfiguration",
        "trustd.agent",
    )
]


class ConfinedInterpreters(Interpreters):
    """Interpreters that confine themselves. On Linux, seccomp closes what Landlock leaves open."""

    readable: tuple[str, ...]

    def __init__(self, setup: Setup, has_seccomp: bool) -> None:
        self.readable = readable_paths(setup)
        self._editable_code = setup.installation.editable.readable()
        # Imports must list an editable package's folders, though they may read only its code.
        listed = [
            os.path.realpath(r) for r in setup.installation.editable.roots if os.path.isdir(r)
        ]
        seatbelt = [*_SEATBELT, *(_SEATBELT_WITH_NETWORK if setup.grants.net else ())]
        seatbelt += [_SEATBELT_LIST.format(json.dumps(path, ensure_ascii=False)) for path in listed]
        self._rules: dict[str, Any] = {
            "list": listed,
            "net": setup.grants.net,
            "seatbelt": seatbelt,
        }
        if has_seccomp:
            import landlockpy

            from kiln_sandbox.linux import syscalls

            self._rules["ignores_signals"] = landlockpy.abi_version() < 6
            self._rules["seccomp"] = syscalls.number_of("seccomp")
            self._rules["filter"] = syscalls.compiled_filter(
                setup.grants.net, landlockpy.abi_version(), has_warden=False
            )
        super().__init__(setup)

    def confinement(
        self, scratch: str, print_files: list[str], carried: CarriedFolder | None
    ) -> dict[str, Any]:
        writable = [scratch, os.devnull, *self.setup.grants.write]
        if sys.platform == "linux":  # There, opening /dev/stdout opens the file afresh.
            writable += print_files
        readable = (*self.readable, *self._editable_code, *([carried.path] if carried else []))
        return self._rules | {"read": readable, "write": writable}

    def get_ready(self, imports: tuple[str, ...]) -> None:
        with self.lock:
            code = self.setup.installation.editable.readable()
            if code is not self._editable_code:  # The spares' rules name files that are gone.
                self._editable_code = code
                self.drop_spares()

    def act_for(self, child: ChildProcess, request: dict[str, Any]) -> int:
        writable = [os.path.realpath(path) for path in self.setup.grants.write]
        try:
            if "signal" in request:
                _signal_member(child.pid, request["pid"], request["signal"])
            else:
                metadata.change_open_file(child.pid, request, child.scratch, writable)
        except Exception as error:  # The request is untrusted, and may have any shape.
            return getattr(error, "errno", None) or errno.EINVAL
        return 0


def _signal_member(group: int, pid: int, number: int) -> None:
    """Signal a process of a call, or all of them, and no other."""
    if pid in (0, -group):
        os.killpg(group, number)
    elif pid > 0 and os.getpgid(pid) == group:
        os.kill(pid, number)
    else:
        raise PermissionError(errno.EPERM, "not a process of this call")
