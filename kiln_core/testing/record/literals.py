"""Write JSON values and calls as Python source, laid out as a person would, with secrets masked."""

from __future__ import annotations

import keyword
import math
from collections.abc import Sequence
from typing import Any

from kiln_sandbox.secrets import mask, mask_number

WIDTH = 88
Item = tuple[str, Any]


class Code(str):
    """Source text, to be written as it is."""


def literal(value: Any, indent: int = 0, taken: int = 0) -> str:
    """Write a value as source, on a line with this `indent` and `taken` more columns in use."""
    if isinstance(value, Code):
        return value
    if isinstance(value, str):
        text = repr(mask(value))
        return f'"{text[1:-1]}"' if '"' not in text else text
    if isinstance(value, dict):
        return _bracketed(
            "{", [(f"{literal(k)}: ", v) for k, v in value.items()], "}", indent, taken
        )
    if isinstance(value, list | tuple):
        return _bracketed("[", [("", item) for item in value], "]", indent, taken)
    if isinstance(value, float) and not math.isfinite(value):
        return f'float("{value}")'
    if type(value) in (int, float) and isinstance(shown := mask_number(value), str):
        return literal(shown)
    return repr(value)


def call(function: str, indent: int = 4, /, *values: Any, **named: Any) -> Code:
    items: list[Item] = [("", value) for value in values]
    if all(
        name.isascii() and name.isidentifier() and not keyword.iskeyword(name) for name in named
    ):
        items += [(f"{name}=", value) for name, value in named.items()]
    else:
        items.append(("**", named))
    return Code(_bracketed(f"{function}(", items, ")", indent, len("result = ")))


def _bracketed(opening: str, items: Sequence[Item], closing: str, indent: int, taken: int) -> str:
    inner = indent + 4
    parts = [label + literal(value, inner, len(label)) for label, value in items]
    flat = f"{opening}{', '.join(parts)}{closing}"
    if not parts or ("\n" not in flat and indent + taken + len(flat) <= WIDTH):
        return flat
    rows = "".join(f"{' ' * inner}{part},\n" for part in parts)
    return f"{opening}\n{rows}{' ' * indent}{closing}"
