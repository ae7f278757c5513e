"""Which files sandboxed code may touch, as Landlock rules."""

import contextlib
import ctypes
import os
import struct
from glob import glob

from landlockpy import AccessFS, AccessNet, Ruleset, Scope

from kiln_sandbox.launch import Setup

_SYSTEM = """
    /bin /lib /lib64 /usr/bin /usr/lib /usr/lib64 /usr/libexec /usr/share /nix/store
    /usr/local/bin /usr/local/lib /usr/local/share /dev/urandom /dev/random /dev/zero
    /etc/ld.so.cache /etc/localtime /etc/timezone /etc/locale.alias /etc/os-release
    /etc/passwd /etc/group /etc/nsswitch.conf /etc/mime.types /etc/python3*
    /etc/fonts /var/cache/fontconfig /etc/ssl/certs /etc/ssl/cert.pem /etc/ssl/openssl.cnf
    /etc/ca-certificates /etc/pki/ca-trust /etc/pki/tls/certs /etc/pki/tls/openssl.cnf
    /etc/crypto-policies /proc/cpuinfo /proc/meminfo /proc/stat /sys/devices/system/cpu
    /sys/kernel/mm/transparent_hugepage
"""
_NETWORK = "/etc/resolv.conf /etc/hosts /etc/host.conf /etc/gai.conf /etc/services /etc/protocols"

_READ = AccessFS.READ_FILE | AccessFS.READ_DIR | AccessFS.EXECUTE
_WRITE = (
    _READ
    | AccessFS.WRITE_FILE
    | AccessFS.TRUNCATE
    | AccessFS.REFER
    | AccessFS.REMOVE_DIR
    | AccessFS.REMOVE_FILE
    | AccessFS.MAKE_DIR
    | AccessFS.MAKE_REG
    | AccessFS.MAKE_FIFO
    | AccessFS.MAKE_SYM
)
_ON_FILES = AccessFS.READ_FILE | AccessFS.EXECUTE | AccessFS.WRITE_FILE | AccessFS.TRUNCATE
_ADD_RULE, _PATH_BENEATH = 445, 1
# landlockpy takes only paths, and gives up the GIL three times for each.
_syscall = ctypes.PyDLL(None, use_errno=True).syscall


def readable_paths(setup: Setup) -> tuple[str, ...]:
    patterns = f"{_SYSTEM} {_NETWORK if setup.grants.net else ''}".split()
    paths = [path for pattern in patterns for path in glob(pattern)]
    paths += [*setup.installation.readable, *setup.grants.read, *setup.grants.write]
    resolved = {os.path.realpath(path) for path in paths if os.path.exists(path)}
    # Each rule is copied into each process, so leave out those that another one covers.
    folders = tuple(f"{path.rstrip('/')}/" for path in resolved)
    return tuple(sorted(path for path in resolved if path == "/" or not path.startswith(folders)))


class Rules:
    """Every process gets its own copy of these, so their paths are opened once and kept."""

    def __init__(self, readable: tuple[str, ...], writable: tuple[str, ...]) -> None:
        self._opened = contextlib.ExitStack()
        self._rules: list[bytes] = []
        with _empty_ruleset() as ruleset:
            handled = ruleset.handled_fs
        for access, paths in ((_READ, readable), (_WRITE, (*writable, os.devnull))):
            for path in paths:
                with contextlib.suppress(FileNotFoundError, PermissionError):
                    self._opened.callback(os.close, fd := os.open(path, os.O_PATH))
                    allowed = access if os.path.isdir(fd) else access & _ON_FILES
                    self._rules.append(struct.pack("=Qi", allowed & handled, fd))

    def ruleset(self, scratch: str, links: bool = True) -> Ruleset:
        """Without `links`, nothing in the scratch folder can lead the caller out of it."""
        ruleset = _empty_ruleset()
        for rule in self._rules:
            if _syscall(_ADD_RULE, ruleset.fileno(), _PATH_BENEATH, rule, 0):
                raise OSError(ctypes.get_errno(), "Landlock refused a rule")
        ruleset.allow_path(scratch, _WRITE if links else _WRITE & ~AccessFS.MAKE_SYM)
        return ruleset

    def close(self) -> None:
        self._rules = []
        self._opened.close()


def _empty_ruleset() -> Ruleset:
    # The network is seccomp's job, which also sees the protocols that Landlock does not.
    return Ruleset(handled_net=AccessNet.NONE, scoped=Scope.SIGNAL | Scope.ABSTRACT_UNIX_SOCKET)
