"""Rows' values as text and as keys, and the columns that hold them."""

from collections.abc import Iterable, Sequence
from math import isnan
from typing import Any

import msgspec

from kiln_core.base.errors import KilnError
from kiln_core.base.masking import masked
from kiln_core.rows.columns import listed, match_column
from kiln_core.rows.results import ScoredRows
from kiln_core.rows.sinks import encode
from kiln_sandbox.secrets import mask

_sorted_json = msgspec.json.Encoder(order="deterministic").encode


class ReportError(KilnError):
    """The report cannot answer what it was asked."""

    def __init__(self, message: str) -> None:
        super().__init__(mask(message))


def spelled(value: Any) -> str:
    """One text for a value, whichever kind of file it came from: 7, 7.0 and "7" are all "7"."""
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


def plain(value: Any) -> Any:
    """A cell as an output file would hold it. In memory it may be an array, a date or anything."""
    return msgspec.json.decode(encode(value))


def masked_json(value: Any) -> str:
    """JSON with secrets masked. Most values hold none, and are spared a walk through them."""
    text = encode(value).decode()
    # A doubled backslash may be a secret that was escaped twice.
    if mask(text) == text and "\\\\" not in text:
        return text
    return encode(masked(msgspec.json.decode(text))).decode()


def shown(value: Any) -> str:
    return value if isinstance(value, str) else msgspec.json.format(masked_json(value), indent=0)


def task_columns(rows: ScoredRows) -> tuple[str, ...]:
    """The columns that tell tasks apart by default: the question, with its reference if any."""
    if "task_input" not in rows.columns:
        return ()
    return tuple(rows.columns[n] for n in ("task_input", "reference_data") if n in rows.columns)


def require_columns(wanted: Iterable[str], found: Sequence[str]) -> list[str]:
    """Each as the rows spell it, which may differ in case and spacing."""
    matches = []
    for column in wanted:
        if (match := match_column(str(column), found)) is None:
            raise ReportError(f"There is no column {column!r}. The rows have: {listed(found)}.")
        matches.append(match)
    return matches
