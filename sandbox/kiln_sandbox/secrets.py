"""Keep secret values out of whatever is shown or stored, because notebooks get committed."""

import json
import re
import threading
from urllib.parse import quote, quote_plus

SHORTEST = 4  # Masking "1" or "on" would mangle every line number and hide nothing.

_lock = threading.Lock()
_names: dict[str, str] = {}
_pattern: re.Pattern[str] | None = None


def remember(name: str, value: str) -> None:
    """Mask `value` from now on, also as repr(), JSON and URLs spell it."""
    global _pattern
    if len(value.strip()) < SHORTEST or value in _names:
        return
    raw = value.encode(errors="surrogateescape")
    spellings = {value, value.strip(), repr(value)[1:-1], repr(raw)[2:-1]}
    spellings |= {json.dumps(value, ensure_ascii=only)[1:-1] for only in (True, False)}
    spellings |= {quote(raw), quote(raw, safe=""), quote_plus(raw)}
    with _lock:
        _names.update(dict.fromkeys(spellings, name))
        _pattern = re.compile("|".join(map(re.escape, sorted(_names, key=len, reverse=True))))


def mask(text: str) -> str:
    """Put `***NAME***` in place of each remembered value."""
    if _pattern is None:
        return text
    return _pattern.sub(lambda found: f"***{_names[found[0]]}***", text)
