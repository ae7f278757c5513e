"""Find the header of a grid, by the columns that its reader is looking for."""

import reprlib
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import NamedTuple

from kiln_core.rows.columns import loosely
from kiln_core.rows.nested import steps_of
from kiln_sandbox.secrets import mask

HEADER_SEARCH_LINES = 100


@dataclass(frozen=True)
class SoughtColumns:
    """The columns that the scorers use. A header must have all the `required` ones."""

    required: frozenset[str] = frozenset()
    optional: frozenset[str] = frozenset()

    def includes(self, title: str) -> bool:
        return loosely(title) in map(loosely, self.required | self.optional)

    def fit(self, cells: Sequence[str]) -> "HeaderFit":
        titles = {loosely(cell) for cell in cells if len(cell) < 200}
        present = {
            name
            for name in self.required | self.optional
            if loosely(name) in titles or loosely(steps_of(name)[0]) in titles
        }
        found = len(set(map(loosely, present)))
        return HeaderFit(
            is_complete=found > 0 and present >= self.required,
            found=found,
            is_wide=len(titles - {""}) > 1,
            is_not_comment=not is_comment(cells),
        )


class HeaderFit(NamedTuple):
    """How well a row would serve as the header. A greater one is better."""

    is_complete: bool
    found: int
    is_wide: bool
    is_not_comment: bool


@dataclass(frozen=True)
class Candidate:
    """A row that may be the header, with the numbers of its first and last lines."""

    line: int
    last_line: int
    cells: list[str]
    fit: HeaderFit


def find_header(candidates: Sequence[Candidate]) -> Candidate | None:
    """Return the first of the rows that fit best, or None if none has the required columns."""
    best = max(candidates, key=lambda candidate: candidate.fit, default=None)
    if best is None or not best.fit.is_complete:
        return None
    by_line = {candidate.line: candidate for candidate in candidates}
    if best.fit.found == 1:
        # One word is weak evidence: among full rows of its own width, it is just a value.
        above = [by_line.get(best.line - distance) for distance in (1, 2)]
        return None if all(row and _is_like(row, best) for row in above) else best
    below = by_line.get(best.last_line + 1)
    if below and below.fit == best.fit and _titles(below) != _titles(best):
        return below  # A row of labels for people, and then one of names for programs.
    return best


def likeliest_header(candidates: Sequence[Candidate]) -> Candidate:
    """Return the header or, where no row has the columns, the first row that is not a title."""
    if header := find_header(candidates):
        return header
    for above, row in pairwise(candidates):
        if above.fit.is_wide or not above.cells[0].strip():
            break
        # Otherwise the rows may be one column of text that has commas in it.
        is_set_apart = len(above.cells) == len(row.cells) or row.line > above.last_line + 1
        if row.fit.is_wide and is_set_apart:
            return row
    return candidates[0]


def _is_like(row: Candidate, header: Candidate) -> bool:
    return len(_titles(row)) == len(_titles(header)) and row.fit.is_not_comment


def _titles(row: Candidate) -> list[str]:
    return list(filter(None, map(str.strip, row.cells)))


def is_comment(cells: Sequence[str]) -> bool:
    return bool(cells) and cells[0].lstrip().startswith(("#", "//")) and cells[0].strip() != "#"


def skipped_note(place: str, lines: Iterable[str]) -> list[str]:
    """Return a sentence for the report about lines that were not read, unless all are blank."""
    texts = [text.strip() for text in lines if text.strip()]
    if not texts:
        return []
    shortener = reprlib.Repr()
    shortener.maxstring = 60
    shown = ", ".join(shortener.repr(mask(text)) for text in texts[:3])
    more = f" and {len(texts) - 3:,} more" if len(texts) > 3 else ""
    return [f"Skipped {place}: {shown}{more}."]
