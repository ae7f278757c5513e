"""Merge two edits of one text, line by line."""

from collections.abc import Iterator, Sequence
from difflib import SequenceMatcher
from itertools import takewhile

Lines = list[str]


def merge_text(base: str, ours: str, theirs: str, labels: Sequence[str]) -> tuple[str, bool]:
    """Return the merged text, and whether it has conflicts, which are marked as git marks them."""
    merged: Lines = []
    has_conflicts = False
    for old, mine, other in _stretches(_lines(base), _lines(ours), _lines(theirs)):
        if other in (old, mine):
            merged += mine
        elif mine == old:
            merged += other
        else:
            merged += _conflict(mine, other, labels)
            has_conflicts = True
    return "".join(f"{line}\n" for line in merged), has_conflicts


def _lines(text: str) -> Lines:
    return text.replace("\r\n", "\n").removesuffix("\n").split("\n") if text else []


def _stretches(base: Lines, ours: Lines, theirs: Lines) -> Iterator[tuple[Lines, Lines, Lines]]:
    """Cut the three texts around each line that both edits kept, and yield the matching pieces."""
    in_ours, in_theirs = _kept(base, ours), _kept(base, theirs)
    b = o = t = 0
    for line in sorted(in_ours.keys() & in_theirs.keys()):
        yield base[b:line], ours[o : in_ours[line]], theirs[t : in_theirs[line]]
        yield [base[line]], [base[line]], [base[line]]
        b, o, t = line + 1, in_ours[line] + 1, in_theirs[line] + 1
    yield base[b:], ours[o:], theirs[t:]


def _kept(base: Lines, edited: Lines) -> dict[int, int]:
    """Map the index of each line that an edit kept to its index in the edited text."""
    blocks = SequenceMatcher(None, base, edited).get_matching_blocks()
    return {old + step: new + step for old, new, size in blocks for step in range(size)}


def _conflict(mine: Lines, other: Lines, labels: Sequence[str]) -> Lines:
    """Put both versions between markers, apart from the first and last lines that they share."""
    start = _shared_start(mine, other)
    mine, other = mine[len(start) :], other[len(start) :]
    end = _shared_start(mine[::-1], other[::-1])[::-1]
    mine, other = mine[: len(mine) - len(end)], other[: len(other) - len(end)]
    return [*start, f"<<<<<<< {labels[0]}", *mine, "=======", *other, f">>>>>>> {labels[1]}", *end]


def _shared_start(one: Lines, other: Lines) -> Lines:
    pairs = zip(one, other, strict=False)
    return [line for line, _ in takewhile(lambda pair: pair[0] == pair[1], pairs)]
