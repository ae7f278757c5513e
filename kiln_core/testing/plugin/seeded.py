"""Let a test `import world` in its own process, on a copy of the seed."""

from __future__ import annotations

import base64
import shutil
import sqlite3
import tempfile
import weakref
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from types import ModuleType

from kiln_core.guest.worlds.redirect import Redirect
from kiln_core.testing.plugin.stubs import Ask


@contextmanager
def on_a_copy(world: ModuleType, ask: Ask) -> Iterator[None]:
    """Point the connections that a world's top level opens at a copy of its seed.

    The test's own connections are left alone.
    """
    path = Path(tempfile.mkdtemp(prefix="kiln-test-"), "world.db")
    weakref.finalize(world, shutil.rmtree, path.parent, ignore_errors=True)
    path.write_bytes(base64.b64decode(ask("seed", {})))
    with Redirect(path):
        redirected = ModuleType("sqlite3")
        vars(redirected).update(vars(sqlite3))
        yield
    vars(world).update({name: redirected for name, v in vars(world).items() if v is sqlite3})
