"""Tell this process's open projects of the changes that it makes."""

import logging
import weakref
from collections.abc import Callable
from pathlib import Path

from kiln_core.store.artifact import Artifact


class Subscribers:
    """The callbacks of one open project. They last as long as it does."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.callbacks: list[Callable[[Artifact], object]] = []
        _everyone.add(self)


_everyone: weakref.WeakSet[Subscribers] = weakref.WeakSet()


def announce(changed: Artifact) -> None:
    for listeners in list(_everyone):
        if changed.path and changed.path.is_relative_to(listeners.folder):
            for callback in list(listeners.callbacks):
                try:
                    callback(changed)
                except Exception:  # The change is made, and must not seem to have failed.
                    logging.getLogger(__name__).exception("A project's subscriber failed")
