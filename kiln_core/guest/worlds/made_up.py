"""Compare values that a world makes up from the clock or by chance, and so never repeats."""

import re
from collections import Counter
from datetime import UTC, datetime
from typing import Any, TypedDict

ROUNDING = 60
"""How many seconds a world may lose when it writes a time down."""
DAY = 24 * 3600
SAME_DAY = DAY // 2
"""How many seconds apart two times may be, if chance has a part in them."""
JUST_NOW = 5 * 60
"""A closer limit, for a time that did not change: it may have been written again."""
JULIAN_EPOCH = 2440587.5
_TIME_OF_DAY = re.compile(
    r"(?i)(?<![\d:])(\d\d?):(\d\d)(?::(\d\d)(?:[.,]\d+)?)?(?: ?([ap])\.?m\b)?"
)
_WORD = re.compile(r"""[^\s"',:{}\[\]]+""")


class Variation(TypedDict):
    """How a column's values differed between two plays of a solution."""

    is_clock: bool
    """Whether each is a time, and was a little later in the later play."""
    words: list[str] | None
    """The words of its texts that differed, besides clock times. None if any of them may."""


def variation(old: Counter[Any], new: Counter[Any]) -> Variation:
    """Describe a column, from the values that only the first and only the second play wrote."""
    sides = list(old.elements()), list(new.elements())
    if _moved_on(*([_as_seconds(value) or 0 for value in side] for side in sides)):
        return {"is_clock": True, "words": None}
    if all(isinstance(value, str) for side in sides for value in side):
        times, later_times = (Counter(t for v in side for t in _times_in(v)) for side in sides)
        words, later_words = (Counter(w for v in side for w in _words_in(v)) for side in sides)
        moved = list((times - later_times).elements()), list((later_times - times).elements())
        if words.total() == later_words.total() and _moved_on(*moved):
            return {"is_clock": False, "words": list(words - later_words)}
    return {"is_clock": False, "words": None}


def _moved_on(before: list[float], after: list[float]) -> bool:
    pairs = zip(sorted(before), sorted(after), strict=False)
    return len(before) == len(after) and all(0 < late - early < JUST_NOW for early, late in pairs)


def is_alike(value: Any, solved: Any, earlier: Any, column: Variation, clock_gap: float) -> bool:
    """Return whether an agent's value and the solution's stand for the same change to `earlier`."""
    limit = clock_gap + ROUNDING
    if column["is_clock"] or _is_plainly_a_time(solved):
        ours, theirs = _as_seconds(value), _as_seconds(solved)
        if ours and theirs:
            limit = limit if column["is_clock"] else SAME_DAY
            return abs(ours - theirs) <= (min(limit, JUST_NOW) if value == earlier else limit)
        if theirs:
            return False
    if column["words"] is not None and isinstance(value, str) and isinstance(solved, str):
        limit = min(limit, JUST_NOW) if value == earlier else limit
        if not _reads_alike(value, solved, column["words"], limit):
            return False
        if value == solved or _times_in(solved) not in ([], _times_in(value)):
            return True
    return bool((value == earlier) == (solved == earlier))


def _reads_alike(text: str, solved: str, made_up: list[str], limit: float) -> bool:
    """Return whether two texts differ only in made-up words, and by a little in their times."""
    times = _times_in(text), _times_in(solved)
    if times[1]:
        words = _words_in(text), _words_in(solved)
    else:  # What looks like a time may be part of an id, and so may any punctuation.
        times, words = ([], []), (_WORD.findall(text), _WORD.findall(solved))
        if all(word in made_up for word in words[1]):
            return True
    if len(times[0]) != len(times[1]) or len(words[0]) != len(words[1]):
        return False
    gaps = [abs(ours - theirs) for ours, theirs in zip(*times, strict=True)]
    if any(min(gap, DAY - gap) > limit for gap in gaps):
        return False
    is_past_midnight = any(gap > SAME_DAY for gap in gaps)  # Then the words of the date differ.
    return is_past_midnight or all(a == b or b in made_up for a, b in zip(*words, strict=True))


def _times_in(text: str) -> list[float]:
    """Return each time of day in a text, in seconds from midnight."""
    found: list[float] = []
    for hour, minute, second, half in _TIME_OF_DAY.findall(text):
        hours = int(hour) % 12 + (12 if half in "pP" else 0) if half else int(hour)
        found.append(hours * 3600 + int(minute) * 60 + int(second or 0))
    return found


def _words_in(text: str) -> list[str]:
    return _WORD.findall(_TIME_OF_DAY.sub(" ", text))


def _is_plainly_a_time(value: Any) -> bool:
    """Return whether a value is a time, and in a form that no random id has."""
    is_in_form = isinstance(value, float) or (isinstance(value, str) and value[4:5] == "-")
    return is_in_form and _as_seconds(value) is not None


def _as_seconds(value: Any) -> float | None:
    """Read a Unix time from ISO text, a Julian day, or a count of seconds or of their parts."""
    try:
        if isinstance(value, str) and not re.fullmatch(r"[\d.]+", value):
            moment = datetime.fromisoformat(value)
        elif re.fullmatch(r"\d{14}", str(value)):
            moment = datetime.fromisoformat(f"{str(value)[:8]}T{str(value)[8:]}")
        else:
            number = float(value)
            readings = [*(number / 1000**n for n in range(4)), (number - JULIAN_EPOCH) * DAY]
            return next((seconds for seconds in readings if 1e9 < seconds < 4e9), None)
        return (moment if moment.tzinfo else moment.replace(tzinfo=UTC)).timestamp()
    except (TypeError, ValueError, OverflowError):
        return None
