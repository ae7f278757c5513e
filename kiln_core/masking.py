"""Masking secrets in structured values, before quoting or escaping can disguise them."""

from collections.abc import Mapping
from typing import Any

from kiln_sandbox.secrets import mask


def masked(value: Any) -> Any:
    """A copy of a JSON-like value with every string in it masked, keys too."""
    if isinstance(value, str):
        return mask(value)
    if isinstance(value, Mapping):
        return {masked(key): masked(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [masked(item) for item in value]
    return value
