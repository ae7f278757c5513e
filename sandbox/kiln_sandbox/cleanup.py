"""Find the processes that a call started, and remove the files that it left."""

import contextlib
import os
import shutil
import stat
import sys
from collections.abc import Callable


def pids_by(key: Callable[[int], int]) -> dict[int, list[int]]:
    """List every process of a Linux machine, by its group or session."""
    found: dict[int, list[int]] = {}
    for pid in map(int, filter(str.isdigit, os.listdir("/proc"))):
        with contextlib.suppress(OSError):
            found.setdefault(key(pid), []).append(pid)
    return found


def has_exited(pid: int) -> bool:
    import psutil

    try:
        return psutil.Process(pid).status() == psutil.STATUS_ZOMBIE
    except psutil.Error:
        return True


def remove_tree(folder: str) -> None:
    """Remove a scratch folder, whatever modes and depth the code gave its contents."""
    with contextlib.suppress(RecursionError):
        shutil.rmtree(folder, ignore_errors=True)
    if not os.path.lexists(folder) or sys.platform == "win32":
        return
    # Lifting each inner folder to the top keeps paths short, and needs no recursion.
    with contextlib.suppress(OSError):
        os.chmod(folder, stat.S_IRWXU)
        while entries := list(os.scandir(folder)):
            for entry in entries:
                if not entry.is_dir(follow_symlinks=False):
                    os.unlink(entry)
                    continue
                os.chmod(entry, stat.S_IRWXU)
                for inner in list(os.scandir(entry)):
                    if inner.is_dir(follow_symlinks=False):
                        os.chmod(inner, stat.S_IRWXU)
                    os.rename(inner, os.path.join(folder, os.urandom(8).hex()))
                os.rmdir(entry)
        os.rmdir(folder)
