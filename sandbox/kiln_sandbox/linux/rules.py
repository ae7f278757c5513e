"""Which files sandboxed code may touch, as Landlock rules."""

import contextlib
import ctypes
import os
import struct
import weakref
from collections.abc import Iterable, Iterator

from landlockpy import AccessFS, AccessNet, Ruleset, Scope

from kiln_sandbox.carried import CarriedFolder
from kiln_sandbox.editable import EditableInstalls

MOST_USES = 16
"""How many workers share a ruleset. Each adds rules for /proc, which all later ones must copy."""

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


class FolderRuleset(Ruleset):
    """The rules for the workers that use one scratch folder in turn."""

    uses = 0
    editable_code: tuple[str, ...] = ()
    carried: CarriedFolder | None = None


class _KeptPath:
    """A descriptor of a file or folder, which closes when no template's rules refer to it."""

    def __init__(self, fd: int) -> None:
        self.fd = os.dup(fd)
        weakref.finalize(self, os.close, self.fd).atexit = False


# Templates read nearly the same hundred paths. With a descriptor each, a few templates would take
# the caller past number 1023, where select() fails, and with it a notebook's `!ls`.
_kept_paths = weakref.WeakValueDictionary[tuple[str, int, int], _KeptPath]()


class Rules:
    """The rules for one template's processes. Each gets a copy, so the paths are kept open."""

    def __init__(
        self, readable: tuple[str, ...], writable: tuple[str, ...], editable: EditableInstalls
    ) -> None:
        self._kept: list[_KeptPath] = []
        self._editable = editable
        self.editable_code = editable.readable()
        with _empty_ruleset() as ruleset:
            self._handled = ruleset.handled_fs
        self._rules = [
            *self._open(readable, _READ, keep=True),
            *self._open((*writable, os.devnull), _WRITE, keep=True),
            *self._open(filter(os.path.isdir, editable.roots), AccessFS.READ_DIR, keep=True),
        ]

    def _open(self, paths: Iterable[str], access: AccessFS, keep: bool) -> Iterator[bytes]:
        """Yield a rule for each path. Without `keep`, it holds only until the next is asked for."""
        on_folders = int(access & self._handled)
        on_files = on_folders & int(_ON_FILES)
        for path in paths:
            with contextlib.suppress(FileNotFoundError, NotADirectoryError, PermissionError):
                fd = os.open(path, os.O_PATH)
                try:
                    allowed = on_folders if os.path.isdir(fd) else on_files
                    yield struct.pack("=Qi", allowed, self._keep(path, fd) if keep else fd)
                finally:
                    os.close(fd)

    def _keep(self, path: str, fd: int) -> int:
        status = os.fstat(fd)  # A file that has been replaced needs a descriptor of its own.
        kept = _kept_paths.setdefault((path, status.st_dev, status.st_ino), _KeptPath(fd))
        self._kept.append(kept)
        return kept.fd

    def follow_edits(self) -> bool:
        """Catch up with the files of editable packages, and return whether they had changed."""
        earlier, self.editable_code = self.editable_code, self._editable.readable()
        return earlier is not self.editable_code

    def for_template(self, root: str) -> Ruleset:
        """Return rules that are wide enough for any worker, which can only narrow them."""
        return self._ruleset(root, _WRITE, ("/proc", *self._editable.roots))

    def for_workers(
        self, scratch: str, carried: CarriedFolder | None, links: bool = True
    ) -> FolderRuleset:
        """Return a worker's rules. Without `links`, it can make no link to mislead the caller."""
        code = self.editable_code
        access = _WRITE if links else _WRITE & ~AccessFS.MAKE_SYM
        ruleset = self._ruleset(scratch, access, (*code, carried.path) if carried else code)
        ruleset.editable_code, ruleset.carried = code, carried
        return ruleset

    def can_reuse(self, ruleset: FolderRuleset) -> bool:
        ruleset.uses += 1
        return ruleset.uses < MOST_USES and ruleset.editable_code is self.editable_code

    def _ruleset(self, folder: str, access: AccessFS, readable: Iterable[str]) -> FolderRuleset:
        ruleset = _empty_ruleset()
        fd = ruleset.fileno()
        for rule in self._rules:
            _add(fd, rule)
        for rule in self._open(readable, _READ, keep=False):  # Too many to keep open.
            _add(fd, rule)
        ruleset.allow_path(folder, access)
        return ruleset

    def close(self) -> None:
        self._rules, self._kept = [], []


def _add(ruleset: int, rule: bytes) -> None:
    if _syscall(_ADD_RULE, ruleset, _PATH_BENEATH, rule, 0):
        raise OSError(ctypes.get_errno(), "Landlock refused a rule")


def _empty_ruleset() -> FolderRuleset:
    # The network is seccomp's job, which also sees the protocols that Landlock does not.
    return FolderRuleset(
        handled_net=AccessNet.NONE, scoped=Scope.SIGNAL | Scope.ABSTRACT_UNIX_SOCKET
    )
