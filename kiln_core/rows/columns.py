"""Find a column by the name that an author gave, and list those that there are."""

import re
from collections.abc import Iterable, Sequence

from kiln_core.base.words import and_more
from kiln_sandbox.secrets import mask


def match_column(name: str, columns: Sequence[str]) -> str | None:
    """Return the column of this name, else the only one that differs in case, spaces or hyphens."""
    if name in columns:
        return name
    close = [column for column in columns if loosely(column) == loosely(name)]
    return close[0] if len(close) == 1 else None


def loosely(name: str) -> str:
    """Return a name without the case, spaces and hyphens that matching ignores."""
    return re.sub(r"[\s_-]+", "", name).casefold()


def listed(names: Iterable[str], limit: int = 40) -> str:
    return and_more([repr(mask(name)[:80]) for name in names], limit) or "none"
