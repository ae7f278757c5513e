"""The one registry of secrets, whose values are kept out of all that is shown or stored."""

import html
import json
import os
import re
import threading
from collections.abc import Callable, Iterator, Mapping
from functools import cached_property, lru_cache
from urllib.parse import quote, quote_plus

SHORTEST = 4  # Masking "1" or "on" would mangle every line number and hide nothing.
SHORTEST_LINE = 16
SHORTEST_PIECE = 8
LARGEST_NUMBER = 1e300  # Python refuses to write out far longer integers.
# How much of a secret's start or end must stand beside "..." to be taken for it.
SHORTEST_END, SHORTEST_END_IN_TESTS = 10, 3
_ELLIPSIS = re.compile(r"\.\.\.|…")

Span = tuple[int, int, str]
"""Where a secret starts and ends in a text, and its name."""


def _quoted(text: str) -> set[str]:
    """Return the ways in which Python and JSON write a text between quotes."""
    return {
        repr(text)[1:-1],
        repr(f'{text}"')[1:-2],  # Beside a double quote, repr escapes the single ones.
        repr(text.encode(errors="surrogateescape"))[2:-1],
        json.dumps(text)[1:-1],
        json.dumps(text, ensure_ascii=False)[1:-1],
    }


@lru_cache(maxsize=1024)
def _spellings(value: str) -> frozenset[str]:
    """Return the value as it is and as it may be escaped, and its lines, which may be indented."""
    lines = {line.strip() for line in value.splitlines() if len(line.strip()) >= SHORTEST_LINE}
    if value.isdecimal() and len(as_number := value.lstrip("0")) >= SHORTEST:
        lines.add(as_number)
    found = set()
    for text in {value, value.strip(), *lines}:
        raw, markup = text.encode(errors="surrogateescape"), html.escape(text)
        found |= {text, quote(raw), quote(raw, safe=""), quote_plus(raw), markup}
        found |= {html.escape(text, False), markup.replace("&#x27;", "&#39;")}
        found |= {json.dumps(text)[1:-1].replace("/", "\\/")}
    for _ in range(3):  # Such as a repr, in a JSON reply, in a JSON row.
        found = found.union(*map(_quoted, found))
    return frozenset(found)


class _Finder:
    """A finder of a fixed set of secrets, given as a name for each value."""

    def __init__(self, secrets: Mapping[str, str]) -> None:
        self.secrets = secrets

    @cached_property
    def names(self) -> dict[str, str]:
        return {text: name for value, name in self.secrets.items() for text in _spellings(value)}

    @cached_property
    def pattern(self) -> re.Pattern[str]:
        return re.compile("|".join(map(re.escape, sorted(self.names, key=len, reverse=True))))

    @cached_property
    def ends(self) -> set[bytes]:
        ends = {end for text in self.names for end in (text[:SHORTEST_END], text[-SHORTEST_END:])}
        return {end.encode(errors="replace") for end in ends}

    @cached_property
    def piece_names(self) -> dict[str, str]:
        """Each short piece of a secret, with its name. Paths are left out, as too common."""
        return {
            text[start : start + SHORTEST_PIECE]: name
            for text, name in self.names.items()
            if not (os.path.isabs(text) and os.path.exists(text))
            for start in range(text.find("://") + 1, len(text) - SHORTEST_PIECE + 1)
        }

    def whole(self, text: str) -> Iterator[Span]:
        return ((*found.span(), self.names[found[0]]) for found in self.pattern.finditer(text))

    def cut(self, text: str, least: int) -> Iterator[Span]:
        """Find a secret's start just before an ellipsis, and its end just after one."""
        for dots in _ELLIPSIS.finditer(text):
            start, end = dots.span()
            for secret, name in self.names.items():
                before = text[max(start - len(secret), 0) : start]
                if kept := _overlap(before, secret, least):
                    yield start - kept, start, name
                if kept := _overlap(secret, text[end : end + len(secret)], least):
                    yield end, end + kept, name

    def pieces(self, text: str) -> Iterator[Span]:
        names = self.piece_names
        for start in range(len(text) - SHORTEST_PIECE + 1):
            if name := names.get(text[start : start + SHORTEST_PIECE]):
                yield start, start + SHORTEST_PIECE, name

    def spans(self, text: str) -> list[Span]:
        if "..." in text or "…" in text:
            return _merged([*self.whole(text), *self.cut(text, SHORTEST_END)])
        return list(self.whole(text)) if self.pattern.search(text) else []


def _overlap(first: str, second: str, least: int) -> int:
    """Return the length of the longest end of `first` that starts `second`, or 0 below `least`."""
    opening = second[:least]
    at = first.find(opening) if len(opening) == least else -1
    while at >= 0 and not second.startswith(first[at:]):
        at = first.find(opening, at + 1)
    return len(first) - at if at >= 0 else 0


def _merged(spans: list[Span]) -> list[Span]:
    merged: list[Span] = []
    for start, end, name in sorted(spans):
        if merged and start < merged[-1][1]:
            start, earlier_end, name = merged.pop()
            end = max(end, earlier_end)
        merged.append((start, end, name))
    return merged


def _replaced(text: str, spans: list[Span]) -> str:
    parts, done = [], 0
    for start, end, name in spans:
        parts += [text[done:start], f"***{name}***"]
        done = end
    return "".join([*parts, text[done:]])


_lock = threading.Lock()
_known = _Finder({})
#: Called when a secret is remembered, so that a notebook can begin to mask its output.
listeners: list[Callable[[], None]] = []


def remember(name: str, value: str) -> None:
    """Mask `value` from now on, also as Python, JSON, HTML and URLs escape it."""
    global _known
    if len(value.strip()) < SHORTEST or value in _known.secrets:
        return
    with _lock:
        _known = _Finder({**_known.secrets, value: name})
        for listener in listeners:
            listener()


def any_remembered() -> bool:
    return bool(_known.secrets)


def find(text: str) -> list[Span]:
    """Return the places that `mask` would replace, in order."""
    return _known.spans(text) if _known.secrets else []


def may_be_in(data: bytes) -> bool:
    """Tell quickly whether a long text needs masking. Only a "no" is certain."""
    return any(end in data for end in _known.ends)


def mask(text: str) -> str:
    """Put `***NAME***` in place of each secret, also of one that was shortened with "..."."""
    if _known.secrets and (spans := _known.spans(text)):
        return _replaced(text, spans)
    return text


def mask_number(number: float) -> float | str:
    """Return `***NAME***` for a number that is a secret, such as a PIN, and else the number."""
    if _known.secrets and abs(number) < LARGEST_NUMBER:
        name = _known.names.get(str(number).removesuffix(".0"))
        return f"***{name}***" if name else number
    return number


def mask_pieces(text: str) -> str:
    """Mask even short pieces of secrets, in text that pytest may have cut, wrapped or diffed."""
    if not (known := _known).secrets:
        return text
    spans = [*known.whole(text), *known.cut(text, SHORTEST_END_IN_TESTS), *known.pieces(text)]
    return _replaced(text, _merged(spans))


def mask_only(values: frozenset[str], text: str) -> str:
    """Mask these remembered values, and leave any other secret as it is."""
    return _replaced(text, _finder_of(values).spans(text)) if values else text


@lru_cache(maxsize=64)
def _finder_of(values: frozenset[str]) -> _Finder:
    return _Finder({value: _known.secrets[value] for value in values})


class StreamMask:
    """A mask for text that arrives in parts, where a secret may be split between two of them."""

    def __init__(self) -> None:
        self._held = ""

    def feed(self, text: str) -> str:
        """Return what can be shown now. An end that could start a secret is held back."""
        text = self._held + text
        safe = len(text)
        if (known := _known).secrets:
            safe -= max(_overlap(text[1 - len(secret) :], secret, 1) for secret in known.names)
            safe = next((start for start, end, _ in known.whole(text) if start < safe < end), safe)
        self._held = text[safe:]
        return mask(text[:safe])

    def finish(self) -> str:
        """Return what was held back, now that the stream has ended."""
        held, self._held = self._held, ""
        return mask(held)
