"""The parts that every card and report is made of. They hold plain text, and never markup."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Literal, TypeAlias


@dataclass(frozen=True)
class Cell:
    """A table's cell or a badge. `tone` is "good", "bad", "warn", "muted", "accent" or "strong"."""

    text: str
    tone: str = ""
    shade: float | None = None
    """How strongly to tint the cell, from 0 to 1."""
    is_code: bool = False
    was: str | None = None
    """An earlier value, shown struck out."""


@dataclass(frozen=True)
class Histogram:
    """Bars with a label under each. `text` says the same in words."""

    counts: tuple[int, ...]
    labels: tuple[str, ...]
    text: str


@dataclass(frozen=True)
class Gauge:
    """A mean and its interval on a track, each as a share of the track. Only HTML shows it."""

    mean: float
    low: float
    high: float
    text: str = ""


TableRow: TypeAlias = Sequence[str | Cell | Histogram | Gauge]


@dataclass(frozen=True)
class Table:
    """Rows under a header. The columns in `words` hold words or pictures; the rest, numbers."""

    header: Sequence[str]
    rows: Sequence[TableRow]
    words: Sequence[int] = (0,)


@dataclass(frozen=True)
class Heading:
    text: str
    aside: str = ""


@dataclass(frozen=True)
class Note:
    text: str
    tone: str = "muted"


@dataclass(frozen=True)
class Text:
    """Labelled text that keeps its line breaks, and loses its middle past `limit` characters."""

    label: str
    text: str
    tone: str = ""
    limit: int = 2000
    style: Literal["plain", "code", "diff"] = "plain"
    first_line: int = 1


@dataclass(frozen=True)
class Fold:
    """A line that opens to show `body`. Plain text shows the first `in_text` blocks of it."""

    label: str
    badges: Sequence[Cell]
    preview: str
    body: Sequence[Block]
    in_text: int = 0
    open: bool = False


@dataclass(frozen=True)
class Facts:
    """Short values by label. Empty ones are left out."""

    values: Mapping[str, str]


@dataclass(frozen=True)
class Card:
    """A titled frame around other blocks. A card inside another has no frame."""

    title: str
    badges: Sequence[Cell] = ()
    aside: str = ""
    body: Sequence[Block] = ()


Block: TypeAlias = Heading | Note | Table | Text | Fold | Facts | Card
