"""Read a SQLite database whole, as bytes."""

import errno
import os
import sqlite3
import stat
import tempfile
from contextlib import closing
from functools import lru_cache
from pathlib import Path

from kiln_core.base.errors import WorldError
from kiln_core.guest.worlds import SUFFIXES
from kiln_core.store.reading import stamp

MAX_SEED_BYTES = 2**30
HEADER = b"SQLite format 3\0"
_SHORTAGES = (errno.EMFILE, errno.ENFILE, errno.ENOMEM, errno.EIO)
_CAUTIOUS = getattr(os, "O_NOFOLLOW", 0) | getattr(os, "O_NONBLOCK", 0)


def read_whole(path: str | Path) -> bytes:
    """Read every committed row, as one file that needs no log beside it.

    Only regular files are read, so a folder that a world controls cannot lead us elsewhere.
    Raises OSError where this machine is at fault, and not the file.
    """
    parts: dict[str, bytes] = {}
    for suffix in SUFFIXES:
        try:
            if data := _read_regular(f"{path}{suffix}"):
                parts[suffix] = data
        except OSError as error:
            if error.errno in _SHORTAGES:
                raise
            if not suffix:
                raise WorldError(f"The database {path} cannot be read: {error.strerror}.") from None
    if (data := parts.get("", b"")) and not data.startswith(HEADER):
        raise WorldError(f"{path} is not a SQLite database.")
    return without_log(_merged(path, parts) if data and len(parts) > 1 else data)


def _read_regular(path: str) -> bytes:
    with open(path, "rb", buffering=0, opener=_cautiously) as file:
        status = os.fstat(file.fileno())
        if not stat.S_ISREG(status.st_mode) or status.st_size > MAX_SEED_BYTES:
            raise WorldError(f"{path} must be a regular file of at most {MAX_SEED_BYTES:,} bytes.")
        return file.read(status.st_size)


def _merged(path: str | Path, parts: dict[str, bytes]) -> bytes:
    with tempfile.TemporaryDirectory(prefix="kiln-nb-") as folder:
        for suffix, data in parts.items():
            Path(folder, f"copy{suffix}").write_bytes(data)
        try:
            with closing(sqlite3.connect(Path(folder, "copy"))) as connection:
                return connection.serialize()
        except sqlite3.OperationalError as error:  # It could not open or write its own copy.
            raise OSError(f"A copy of {path} could not be made: {error}.") from None
        except sqlite3.Error as error:
            raise WorldError(f"The database {path} is damaged: {error}.") from None


def without_log(data: bytes) -> bytes:
    """Clear the header's request for a write-ahead log, which no reader in memory can have."""
    return data[:18] + b"\1\1" + data[20:] if data[18:20] == b"\2\2" else data


def _cautiously(path: str, flags: int) -> int:
    return os.open(path, flags | _CAUTIOUS)


def read_database(path: str | os.PathLike[str]) -> bytes:
    """Read a database file with all that its write-ahead log holds, changing neither."""
    real = os.path.realpath(os.path.expanduser(path))
    return _read_database(real, tuple(stamp(real + suffix) for suffix in SUFFIXES))


@lru_cache(maxsize=16)
def _read_database(path: str, stamps: object) -> bytes:
    return read_whole(path)
