"""Read a project's files, with errors that name the file and the cause."""

import json
import os
import stat
import time
from pathlib import Path
from typing import Any

from kiln_core.store.errors import LoadError

Document = dict[str, Any]

FORMAT_VERSION = 1
MAX_RECORD_BYTES = 64 * 2**20

# O_NONBLOCK, so that a named pipe in a file's place cannot hang a listing.
_READ = os.O_RDONLY | getattr(os, "O_NONBLOCK", 0) | getattr(os, "O_BINARY", 0)


def stamp(path: str) -> object:
    """Return a value that differs whenever a file or folder has changed, or None if it is missing.

    File times move in ticks, so a change in the same tick as the last one would not show. Until
    that tick is safely over, the stamp equals no other.
    """
    try:
        status = os.stat(path)
    except (OSError, ValueError):
        return None
    changed = status.st_ctime_ns
    tick = 20_000_000 if changed % 10_000_000 else 2_000_000_000
    if abs(time.time_ns() - changed) < tick:
        return object()
    return changed, status.st_mtime_ns, status.st_size, status.st_ino


def refuse_escape(path: str | Path) -> None:
    """Refuse a link that leads out of its folder: it could show or copy any of the user's files."""
    if os.path.islink(path):
        target = Path(os.path.realpath(path))
        if not target.is_relative_to(os.path.realpath(os.path.dirname(path))):
            raise LoadError(path, "it is a link that leads out of its folder. Copy the file in.")


def read_bytes(path: str | Path, limit: int) -> bytes:
    refuse_escape(path)
    try:
        descriptor = os.open(path, _READ)
        try:
            status = os.fstat(descriptor)
            if not stat.S_ISREG(status.st_mode):
                raise LoadError(path, "it is not a regular file.")
            if status.st_size > limit:
                raise LoadError(path, f"it has {status.st_size:,} bytes; the limit is {limit:,}.")
            with open(descriptor, "rb", buffering=0, closefd=False) as file:
                return file.readall()
        finally:
            os.close(descriptor)
    except FileNotFoundError:
        raise LoadError(path, "the file is missing.") from None
    except OSError as error:
        raise LoadError(path, f"the file cannot be read ({error.strerror}).") from None


def read_code(path: str | Path, limit: int) -> str:
    try:
        return read_bytes(path, limit).decode("utf-8-sig")
    except UnicodeDecodeError as error:
        raise _not_utf8(path, error) from None


def read_json(path: str | Path) -> Document:
    data = read_bytes(path, MAX_RECORD_BYTES)
    try:
        document = json.loads(data)
    except UnicodeDecodeError as error:
        raise _not_utf8(path, error) from None
    except RecursionError:
        raise LoadError(path, "its JSON is nested too deeply.") from None
    except ValueError as error:
        if b"\n=======" in data:
            raise LoadError(path, "it holds an unresolved git merge conflict.") from None
        raise LoadError(path, f"it is not valid JSON ({error}).") from None
    if not isinstance(document, dict):
        raise LoadError(path, "it must hold a JSON object.")
    return document


def read_record(path: str | Path, model_type: str) -> Document:
    """Read a .kiln file, which must be of this type and in a format version that we know."""
    document = read_json(path)
    version = document.get("v", FORMAT_VERSION)
    if not isinstance(version, int):
        raise LoadError(path, f'"v" must be a whole number, not {version!r}.')
    if version > FORMAT_VERSION:
        raise LoadError(
            path,
            f"it is in a newer format (version {version}; this kiln-nb reads version "
            f"{FORMAT_VERSION}). Upgrade kiln-nb.",
        )
    if (found := document.get("model_type")) != model_type:
        raise LoadError(path, f'"model_type" must be "{model_type}", not {json.dumps(found)}.')
    return document


def _not_utf8(path: str | Path, error: UnicodeDecodeError) -> LoadError:
    line = error.object.count(b"\n", 0, error.start) + 1
    return LoadError(path, f"line {line} is not UTF-8 text. Save the file again as UTF-8.")
