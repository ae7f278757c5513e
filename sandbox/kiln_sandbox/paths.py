"""Tell whether a path lies where sandboxed code may go."""

from collections.abc import Iterable


def is_below(path: str, tops: Iterable[str]) -> bool:
    """Tell whether a path is one of `tops` or inside one. All must have their links resolved."""
    return f"{path}/".startswith(tuple(f"{top.rstrip('/')}/" for top in tops))
