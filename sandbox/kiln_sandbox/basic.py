"""The basic level: the portable path's interpreters, each told how to confine itself."""

import errno
import os
import sys
from typing import Any

from kiln_sandbox.launch import Setup
from kiln_sandbox.linux import metadata
from kiln_sandbox.linux.rules import readable_paths
from kiln_sandbox.portable import Interpreters
from kiln_sandbox.source import Child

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
_SEATBELT_WITH_NETWORK = [
    f'(allow mach-lookup (global-name "com.apple.{service}"))'
    for service in (
        "SystemConfiguration.configd",
        "SystemConfiguration.DNSConfiguration",
        "trustd.agent",
    )
]


class ConfinedInterpreters(Interpreters):
    """On Linux, the full level's seccomp filter closes what Landlock leaves open."""

    readable: tuple[str, ...]

    def __init__(self, setup: Setup, has_seccomp: bool) -> None:
        self.readable = (*readable_paths(setup), *setup.installation.editable.roots)
        self._rules: dict[str, Any] = {
            "read": self.readable,
            "net": setup.grants.net,
            "seatbelt": _SEATBELT + (_SEATBELT_WITH_NETWORK if setup.grants.net else []),
        }
        if has_seccomp:
            import landlockpy

            from kiln_sandbox.linux import syscalls

            self._rules["seccomp"] = syscalls.number_of("seccomp")
            self._rules["filter"] = syscalls.compiled_filter(
                setup.grants.net, landlockpy.abi_version(), has_warden=False
            )
        super().__init__(setup)

    def confinement(self, scratch: str, print_files: list[str]) -> dict[str, Any]:
        writable = [scratch, os.devnull, *self.setup.grants.write]
        if sys.platform == "linux":  # There, opening /dev/stdout opens the file afresh.
            writable += print_files
        return self._rules | {"write": writable}

    def change_metadata(self, child: Child, request: dict[str, Any]) -> int:
        writable = [os.path.realpath(path) for path in self.setup.grants.write]
        try:
            metadata.change_open_file(child.pid, request, child.scratch, writable)
        except Exception as error:  # The request is untrusted, and may have any shape.
            return getattr(error, "errno", None) or errno.EINVAL
        return 0
