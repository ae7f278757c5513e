"""A private temporary folder, which a later process removes if its owner was killed."""

import contextlib
import fcntl
import glob
import os
import tempfile
import time
from functools import cache

from kiln_sandbox.cleanup import remove_tree

_PREFIX = "kiln-nb-sandbox-"
_NEW_SECONDS = 60  # Its maker may not have locked it yet.


def new_root(parent: str | None = None) -> tuple[str, int]:
    """Make a folder, and return it with a descriptor that marks it as in use while open."""
    _remove_abandoned(parent or tempfile.gettempdir())
    root = os.path.realpath(tempfile.mkdtemp(prefix=_PREFIX, dir=parent))
    mark = os.open(root, os.O_RDONLY)
    with contextlib.suppress(OSError):  # Where folders cannot be locked, none is removed either.
        fcntl.flock(mark, fcntl.LOCK_SH)
    return root, mark


@cache
def _remove_abandoned(parent: str) -> None:
    """Remove the folders of templates whose wardens were killed together with their callers."""
    for root in glob.glob(f"{glob.escape(parent)}/{_PREFIX}*"):
        with contextlib.suppress(OSError):
            mark = os.open(root, os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW)
            try:
                status = os.fstat(mark)
                if status.st_uid == os.geteuid() and time.time() - status.st_mtime > _NEW_SECONDS:
                    fcntl.flock(mark, fcntl.LOCK_EX | fcntl.LOCK_NB)
                    remove_tree(root)
            finally:
                os.close(mark)
