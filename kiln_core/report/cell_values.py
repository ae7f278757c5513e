"""Turn rows' values into text and keys, and find the columns that hold them."""

from collections.abc import Iterable, Sequence
from math import isnan
from typing import Any

import msgspec

from kiln_core.base.errors import KilnError
from kiln_core.base.masking import masked
from kiln_core.rows.columns import listed, match_column
from kiln_core.rows.sinks import encode
from kiln_sandbox.secrets import any_remembered, mask, may_be_in

_sorted_json = msgspec.json.Encoder(order="deterministic").encode


class ReportError(KilnError):
    """The report cannot answer what it was asked."""

    def __init__(self, message: str) -> None:
        super().__init__(mask(message))


def spelled(value: Any) -> str:
    """Spell a value alike whichever file it came from: 7, 7.0 and "7" are all "7"."""
    if isinstance(value, str):
        return value
    if isinstance(value, int):
        return str(value)
    if isinstance(value, float):
        return "" if isnan(value) else str(int(value) if value.is_integer() else value)
    if value is None:
        return ""
    stored = plain(value)
    return _sorted_json(stored).decode() if isinstance(stored, dict | list) else spelled(stored)


def short(value: float) -> str:
    """Write a score briefly, without the exponent that `g` gives to thousands."""
    return f"{value:,.0f}" if 1000 <= abs(value) < 1e12 else f"{value:.3g}"


def plain(value: Any) -> Any:
    """Return a cell as an output file would hold it. In memory it may be an array or a date."""
    return msgspec.json.decode(encode(value))


def masked_json(value: Any) -> str:
    """Encode a value as JSON with secrets masked. Most hold none, and need no walk."""
    text = encode(value).decode()
    # A doubled backslash may be a secret that was escaped twice.
    if mask(text) == text and "\\\\" not in text:
        return text
    return encode(masked(msgspec.json.decode(text))).decode()


def masked_cell(value: Any) -> Any:
    """Mask the secrets in a part of a row's input, where a secret may also be a number."""
    if any_remembered() and may_be_in(encode(value)):
        return masked(plain(value), numbers=True)
    return value


def shown(value: Any) -> str:
    return value if isinstance(value, str) else msgspec.json.format(masked_json(value), indent=0)


def require_columns(wanted: Iterable[str], found: Sequence[str]) -> list[str]:
    """Return each column's name as the rows spell it, which may differ in case and spacing."""
    matches = []
    for column in wanted:
        if (match := match_column(str(column), found)) is None:
            raise ReportError(f"There is no column {column!r}. The rows have: {listed(found)}.")
        matches.append(match)
    return matches
