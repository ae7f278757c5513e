"""Change a file's mode or times for sandboxed code, if the file is one that it may write.

The warden opens the file itself and then asks where it is, so a path that changes meanwhile
gains nothing.
"""

from __future__ import annotations

import errno
import os
import struct
import time
from contextlib import contextmanager

from kiln_sandbox.paths import is_below

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterator
    from typing import Any

_PLAIN_MODES = 0o1777  # Never set-user-id or set-group-id.
_AT_FDCWD = -100
_AT_SYMLINK_NOFOLLOW = 0x100
_UTIME_NOW, _UTIME_OMIT = (1 << 30) - 1, (1 << 30) - 2
_PATH_MAX = 4096


def signed(argument: int) -> int:
    """Return a system call's argument as the C int that it is."""
    return (argument + 2**31) % 2**32 - 2**31


def change(pid: int, call: str, args: list[int], scratch: str, writable: list[str]) -> None:
    """Do what `call` asks, or raise the OSError that it should fail with."""
    if call in ("fchmod", "fchown"):
        folder, address, rest = signed(args[0]), 0, args[1:]
    elif call in ("chmod", "chown", "lchown"):
        folder, address, rest = _AT_FDCWD, args[0], args[1:]
    else:
        folder, address, rest = signed(args[0]), args[1], args[2:]
    flags = {"utimensat": rest[1], "fchownat": rest[2], "lchown": _AT_SYMLINK_NOFOLLOW}.get(call, 0)
    name = os.fsdecode(_read(pid, address, _PATH_MAX).partition(b"\0")[0]) if address else ""
    if name.startswith("/proc/self/"):
        name = name.replace("self", str(pid), 1)
    path = f"/proc/{pid}/cwd" if folder == _AT_FDCWD else f"/proc/{pid}/fd/{folder}"
    no_follow = os.O_NOFOLLOW if name and flags & _AT_SYMLINK_NOFOLLOW else 0
    with _writable(
        os.path.join(path, name) if name else path, no_follow, scratch, writable
    ) as file:
        if file and "chmod" in call:
            os.chmod(file, rest[0] & _PLAIN_MODES)
        elif file and call == "utimensat":
            _set_times(file, _read(pid, rest[0], struct.calcsize("4l")) if rest[0] else None)
        # An owner is left as it is: tar and cp ask for one when run as root, and need none.


def change_open_file(pid: int, request: dict[str, Any], scratch: str, writable: list[str]) -> None:
    """Set the "mode", or else the times in "ns", of the file that a process holds as "fd"."""
    with _writable(f"/proc/{pid}/fd/{int(request['fd'])}", 0, scratch, writable) as file:
        if file and "mode" in request:
            os.chmod(file, request["mode"] & _PLAIN_MODES)
        elif file:
            os.utime(file, ns=tuple(request["ns"]))


@contextmanager
def _writable(path: str, flags: int, scratch: str, writable: list[str]) -> Iterator[str | None]:
    """Yield a name that can only lead to the file that was checked."""
    target = os.open(path, os.O_PATH | flags)
    try:
        opened = f"/proc/self/fd/{target}"
        place = os.readlink(opened)
        if not is_below(place, [scratch, *writable]):
            raise OSError(errno.EPERM, place)
        # The scratch folder itself serves later calls, so it stays as it is.
        yield None if place == scratch else opened
    finally:
        os.close(target)


def _read(pid: int, address: int, size: int) -> bytes:
    memory = os.open(f"/proc/{pid}/mem", os.O_RDONLY)
    try:
        return os.pread(memory, size, address)
    finally:
        os.close(memory)


def _set_times(path: str, packed: bytes | None) -> None:
    if packed is None:
        os.utime(path)
        return
    status = os.stat(path)

    def resolved(seconds: int, nanoseconds: int, current: int) -> int:
        special = {_UTIME_NOW: time.time_ns(), _UTIME_OMIT: current}
        return special.get(nanoseconds, seconds * 10**9 + nanoseconds)

    times = struct.unpack("4l", packed)
    accessed = resolved(times[0], times[1], status.st_atime_ns)
    os.utime(path, ns=(accessed, resolved(times[2], times[3], status.st_mtime_ns)))
