"""Give a fork its own open files and its template's home files, and find what cannot be forked."""

from __future__ import annotations

import os
import stat

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Iterable


def descriptors() -> set[int]:
    """Return the descriptors that are open."""
    return {fd for fd in map(int, os.listdir("/proc/self/fd")) if _is_open(fd)}


def _is_open(fd: int) -> bool:
    try:
        os.fstat(fd)
    except OSError:  # The listing's own.
        return False
    return True


def can_be_forked(opened: Iterable[int]) -> bool:
    """Tell whether forks can be kept from reaching each other through memory or these files."""
    for fd in opened:
        mode = os.fstat(fd).st_mode
        is_read_only = not os.lstat(f"/proc/self/fd/{fd}").st_mode & stat.S_IWUSR
        if not (stat.S_ISCHR(mode) or (is_read_only and _has_position(mode))):
            return False
    with open("/proc/self/maps", "rb") as maps:
        return b" rw-s " not in maps.read()


def _has_position(mode: int) -> bool:
    return stat.S_ISREG(mode) or stat.S_ISDIR(mode)


def reopening(opened: Iterable[int]) -> list[Callable[[], object]]:
    """List the steps that give a fork its own position in each file, from the present one."""

    def prepare(fd: int) -> Callable[[], object]:
        position, is_inheritable = os.lseek(fd, 0, os.SEEK_CUR), os.get_inheritable(fd)

        def reopen() -> None:
            try:
                own = os.open(f"/proc/self/fd/{fd}", os.O_RDONLY)
            except OSError:  # It was the template's alone to read.
                own = os.open(os.devnull, os.O_RDONLY)
            os.lseek(own, position, os.SEEK_SET)
            os.dup2(own, fd, is_inheritable)
            os.close(own)

        return reopen

    return [prepare(fd) for fd in opened if _has_position(os.fstat(fd).st_mode)]


def furnishing(home: str) -> list[Callable[[], object]]:
    """List the steps that copy into a fork's home the files that the template's imports made."""
    return [lambda: _copy(home, ".")] if os.listdir(home) else []


def _copy(source: str, target: str) -> None:
    for entry in os.scandir(source):
        path, mode = f"{target}/{entry.name}", entry.stat(follow_symlinks=False).st_mode
        if stat.S_ISDIR(mode):
            os.mkdir(path, 0o700)
            _copy(entry.path, path)
        elif stat.S_ISREG(mode):
            copy = os.open(path, os.O_WRONLY | os.O_CREAT, stat.S_IMODE(mode))
            with open(entry.path, "rb") as original, open(copy, "wb") as file:
                file.write(original.read())
