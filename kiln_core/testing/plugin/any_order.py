"""Compare lists whose order is left to chance, as that of a set of strings is."""

from collections.abc import Iterable
from typing import Any


class AnyOrder:
    """A value that equals any list with the same items, each as many times, in whatever order."""

    def __init__(self, items: Iterable[Any]) -> None:
        self.items = list(items)

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, list) or len(other) != len(self.items):
            return False
        left = list(other)
        for item in self.items:
            if item not in left:
                return False
            left.remove(item)
        return True

    def __repr__(self) -> str:
        return f"AnyOrder({self.items!r})"
