"""Which files sandboxed code may touch, as Landlock rules."""

import contextlib
import ctypes
import os
import struct
from collections.abc import Iterable, Iterator
from glob import glob
from pathlib import Path

from landlockpy import AccessFS, AccessNet, Ruleset, Scope

from kiln_sandbox.editable import EditableInstalls
from kiln_sandbox.launch import Setup
from kiln_sandbox.paths import is_below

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
# Kernelspecs hold keys.
_PRIVATE = ("/usr/share/jupyter", "/usr/local/share/jupyter")
_CGROUP_LIMITS = """
    cgroup.controllers cpu.max cpuset.cpus.effective memory.max memory.high
    cpu.cfs_quota_us cpu.cfs_period_us memory.limit_in_bytes
"""
MOST_USES = 16
"""Each worker adds rules for its own part of /proc, and all later ones would have to copy them."""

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
    """List what confined code may read, apart from editable code, which comes and goes."""
    patterns = f"{_SYSTEM} {_NETWORK if setup.grants.net else ''}".split()
    system = {os.path.realpath(path) for pattern in patterns for path in glob(pattern)}
    private = [*_PRIVATE, *setup.installation.prefixes]
    private = [os.path.realpath(path) for path in private if os.path.exists(path)]
    paths = [part for path in system for part in _without(path, private)]
    paths += [*_cgroup_limits(), *setup.installation.readable]
    paths += [*setup.grants.read, *setup.grants.write]
    resolved = {os.path.realpath(path) for path in paths if os.path.exists(path)}
    # Each rule is copied into each process, so leave out those that another one covers.
    folders = tuple(f"{path.rstrip('/')}/" for path in resolved)
    return tuple(sorted(path for path in resolved if path == "/" or not path.startswith(folders)))


def _without(path: str, private: list[str]) -> Iterator[str]:
    """Yield paths that cover all of `path` but the private folders inside it."""
    if not any(is_below(other, [path]) for other in private):
        yield path
    elif path not in private:
        with contextlib.suppress(OSError):
            for entry in os.scandir(path):
                if not entry.is_symlink():
                    yield from _without(entry.path, private)


def _cgroup_limits() -> Iterator[str]:
    """Yield the files from which libraries learn how many cores and how much memory they have."""
    with contextlib.suppress(OSError):
        for line in Path("/proc/self/cgroup").read_text().splitlines():
            _, controllers, group = line.split(":", 2)
            for folder in (Path(group), *Path(group).parents):
                for name in _CGROUP_LIMITS.split():
                    yield f"/sys/fs/cgroup/{controllers}{folder}/{name}"


class FolderRuleset(Ruleset):
    """The rules for the workers that use one scratch folder in turn."""

    uses = 0
    editable_code: tuple[str, ...] = ()


class Rules:
    """Every process gets its own copy of these, so their paths are opened once and kept."""

    def __init__(
        self, readable: tuple[str, ...], writable: tuple[str, ...], editable: EditableInstalls
    ) -> None:
        self._opened = contextlib.ExitStack()
        self._editable = editable
        self.editable_code = editable.readable()
        with _empty_ruleset() as ruleset:
            self._handled = ruleset.handled_fs
        self._rules = [
            *self._open(readable, _READ, self._opened),
            *self._open((*writable, os.devnull), _WRITE, self._opened),
            *self._open(filter(os.path.isdir, editable.roots), AccessFS.READ_DIR, self._opened),
        ]

    def _open(
        self, paths: Iterable[str], access: AccessFS, opened: contextlib.ExitStack
    ) -> Iterator[bytes]:
        on_folders = int(access & self._handled)
        on_files = on_folders & int(_ON_FILES)
        for path in paths:
            with contextlib.suppress(FileNotFoundError, NotADirectoryError, PermissionError):
                opened.callback(os.close, fd := os.open(path, os.O_PATH))
                yield struct.pack("=Qi", on_folders if os.path.isdir(fd) else on_files, fd)

    def follow_edits(self) -> bool:
        """Catch up with the files of editable packages, and return whether they had changed."""
        earlier, self.editable_code = self.editable_code, self._editable.readable()
        return earlier is not self.editable_code

    def for_template(self, root: str) -> Ruleset:
        """Return rules that are wide enough for any worker, which can only narrow them."""
        return self._ruleset(root, _WRITE, ("/proc", *self._editable.roots))

    def for_workers(self, scratch: str, links: bool = True) -> FolderRuleset:
        """Without `links`, nothing in the scratch folder can lead the caller out of it."""
        code = self.editable_code
        ruleset = self._ruleset(scratch, _WRITE if links else _WRITE & ~AccessFS.MAKE_SYM, code)
        ruleset.editable_code = code
        return ruleset

    def can_reuse(self, ruleset: FolderRuleset) -> bool:
        ruleset.uses += 1
        return ruleset.uses < MOST_USES and ruleset.editable_code is self.editable_code

    def _ruleset(self, folder: str, access: AccessFS, readable: Iterable[str]) -> FolderRuleset:
        ruleset = _empty_ruleset()
        fd = ruleset.fileno()
        for rule in self._rules:
            _add(fd, rule)
        for path in readable:  # Too many to keep open.
            with contextlib.ExitStack() as opened:
                for rule in self._open([path], _READ, opened):
                    _add(fd, rule)
        ruleset.allow_path(folder, access)
        return ruleset

    def close(self) -> None:
        self._rules = []
        self._opened.close()


def _add(ruleset: int, rule: bytes) -> None:
    if _syscall(_ADD_RULE, ruleset, _PATH_BENEATH, rule, 0):
        raise OSError(ctypes.get_errno(), "Landlock refused a rule")


def _empty_ruleset() -> FolderRuleset:
    # The network is seccomp's job, which also sees the protocols that Landlock does not.
    return FolderRuleset(
        handled_net=AccessNet.NONE, scoped=Scope.SIGNAL | Scope.ABSTRACT_UNIX_SOCKET
    )
