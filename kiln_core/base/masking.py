"""Mask secrets in structured values, before quoting or escaping can disguise them."""

from collections.abc import Callable, Mapping
from typing import Any

from kiln_sandbox.secrets import mask, mask_number


def masked(value: Any, mask: Callable[[str], str] = mask, *, numbers: bool = False) -> Any:
    """Return a copy of a JSON-like value with every string in it masked, keys too.

    It may be nested to any depth, and may contain itself. With `numbers`, a number that is a secret
    becomes its mask too. That suits users' data, but not our own counts and scores.
    """
    copies: dict[int, Any] = {}
    found: list[Any] = []  # Also keeps each alive, so that no other takes its id.

    def copy_of(item: Any) -> Any:
        if isinstance(item, str):
            return mask(item)
        if numbers and isinstance(item, int | float) and not isinstance(item, bool):
            return mask_number(item)
        if not isinstance(item, list | tuple | Mapping):
            return item
        if id(item) not in copies:
            copies[id(item)] = [] if isinstance(item, list | tuple) else {}
            found.append(item)
        return copies[id(item)]

    whole = copy_of(value)
    for each in found:
        if isinstance(copy := copies[id(each)], list):
            copy += map(copy_of, each)
        else:
            for key, item in each.items():
                copy[_key(key, mask)] = copy_of(item)
    return whole


def _key(key: Any, mask: Callable[[str], str]) -> Any:
    if isinstance(key, tuple):
        return tuple(_key(part, mask) for part in key)
    return mask(key) if isinstance(key, str) else key
