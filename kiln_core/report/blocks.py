"""What a report is made of. A view lists blocks of plain text, and never writes markup."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from os import PathLike
from pathlib import Path
from typing import Any, TypeAlias

from kiln_core.base.masking import masked
from kiln_core.report.exports import replacing


@dataclass(frozen=True)
class Cell:
    """`tone` is "good", "bad", "warn", "muted" or "strong". `shade`, 0 to 1, tints the cell."""

    text: str
    tone: str = ""
    shade: float | None = None


@dataclass(frozen=True)
class Histogram:
    """Bars with a label under each. `text` says the same in words."""

    counts: tuple[int, ...]
    labels: tuple[str, ...]
    text: str


@dataclass(frozen=True)
class Gauge:
    """A mean and its interval on a track, each as a share of the track. HTML only."""

    mean: float
    low: float
    high: float
    text: str = ""


TableRow: TypeAlias = Sequence[str | Cell | Histogram | Gauge]


@dataclass(frozen=True)
class Table:
    """`words` are the columns that hold words or pictures; the rest hold numbers."""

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


@dataclass(frozen=True)
class Fold:
    """A line that opens. Plain text cannot, so it shows the first `in_text` blocks of the body."""

    label: str
    badges: Sequence[Cell]
    preview: str
    body: Sequence[Block]
    in_text: int = 0
    open: bool = False


Block: TypeAlias = Heading | Note | Table | Text | Fold


class View(ABC):
    """Something that shows itself in a notebook, a terminal, an HTML file or as JSON."""

    title: str
    #: A last line for notebooks only, where the reader can act on it.
    hint = ""

    @abstractmethod
    def blocks(self) -> Iterator[Block]: ...

    @abstractmethod
    def facts(self) -> dict[str, Any]: ...

    def to_dict(self) -> dict[str, Any]:
        """The figures, ready for `json.dumps`, with secrets masked."""
        return dict(masked(self.facts()))

    def to_html(self, path: str | PathLike[str], *more: View) -> Path:
        """Write one file that needs no scripts or network. `more` become further sections."""
        from kiln_core.report.layout import as_page

        if strays := [type(view).__name__ for view in more if not isinstance(view, View)]:
            raise TypeError(f"Sections are views such as report.audit(), not {strays[0]}.")
        page = as_page(self.title, [block for view in (self, *more) for block in view.blocks()])
        with replacing(path, "utf-8") as file:
            file.write(page)
        return Path(path)

    def _repr_html_(self) -> str:
        from kiln_core.report.layout import as_fragment

        return as_fragment([*self.blocks(), *[Note(self.hint)] * bool(self.hint)])

    def __repr__(self) -> str:
        from kiln_core.report.layout import as_text

        return as_text(self.blocks())
