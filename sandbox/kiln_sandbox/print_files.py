"""Collect what an interpreter prints to a file: Windows cannot wait on both a pipe and a socket."""

import contextlib
import os
from typing import IO

from kiln_sandbox.printed import TAIL_BYTES, PrintedText

# Code that may write to the temporary folder could leave a link or a named pipe in a file's place.
_CAUTIOUS = getattr(os, "O_NOFOLLOW", 0) | getattr(os, "O_NONBLOCK", 0)
_FLOOD_BYTES = 1 << 24


class PrintFile:
    """A file of printed text. It is open only while read, to spare the caller a descriptor."""

    def __init__(self, path: str) -> None:
        self.path = path
        self._position = 0

    def create(self) -> IO[bytes]:
        file = open(self.path, "ab", 0)  # noqa: SIM115
        self._created = os.fstat(file.fileno())
        return file

    def collect(self, printed: PrintedText) -> None:
        """Add all that has been written since the last time."""
        with contextlib.suppress(OSError), open(self.path, "r+b", 0, opener=_cautiously) as file:
            status = os.fstat(file.fileno())
            if not os.path.samestat(status, self._created):
                return
            if status.st_size < self._position:  # The code opened /dev/stdout, which emptied it.
                self._position = 0
            file.seek(self._position)
            while (unread := status.st_size - self._position) > 0:
                if not (data := file.read(min(unread, 1 << 20))):
                    break
                printed.add(data)
                self._position += len(data)
            # A flood is being cut anyway, so of what it has added meanwhile only the end matters.
            if printed.size > len(printed.head) + TAIL_BYTES and self._position > _FLOOD_BYTES:
                file.seek(max(self._position, file.seek(0, os.SEEK_END) - TAIL_BYTES))
                end = file.read(TAIL_BYTES)
                file.truncate(0)
                printed.add(end)
                self._position = 0


def _cautiously(path: str, flags: int) -> int:
    return os.open(path, flags | _CAUTIOUS)
