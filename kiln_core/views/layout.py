"""Lay blocks out as HTML and as plain text."""

from collections.abc import Iterable, Iterator
from textwrap import indent

from markupsafe import Markup

from kiln_core.views.blocks import (
    Block,
    Card,
    Cell,
    Facts,
    Fold,
    Heading,
    Note,
    Table,
    TableRow,
    Text,
)
from kiln_core.views.markup import clip, render_file
from kiln_core.views.plots import histogram
from kiln_sandbox.secrets import mask

NOTE_CHARS = 4000


def line(text: str, limit: int = 60) -> str:
    """Return text on one line, shortened in the middle."""
    return clip(" ".join(mask(text).split()), limit, keep_end=True)


def as_html(blocks: Iterable[Block]) -> Markup:
    return render_file(
        "kiln_core.views/blocks.html",
        blocks=list(blocks),
        line=line,
        histogram=histogram,
        kind=lambda block: type(block).__name__,
        note_chars=NOTE_CHARS,
    )


def as_text(blocks: Iterable[Block]) -> str:
    return "\n".join(text for block in blocks for text in _lines(block)).strip("\n")


def _lines(block: Block) -> Iterator[str]:
    match block:
        case Card():
            badges = ", ".join(badge.text for badge in block.badges)
            title = f"{block.title} ({badges})" if badges else block.title
            yield line(f"{title}: {block.aside}" if block.aside else title, 1000)
            yield from (text for inner in block.body for text in _lines(inner))
        case Facts():
            facts = (f"{label}: {fact}" for label, fact in block.values.items() if fact)
            yield from (clip(fact, NOTE_CHARS, keep_end=True) for fact in facts)
        case Heading():
            heading = line(block.text, 200)
            yield f"\n{heading}: {line(block.aside, 400)}" if block.aside else f"\n{heading}"
        case Note():
            text = clip(block.text, NOTE_CHARS, keep_end=True)
            yield f"Warning: {text}" if block.tone == "warning" else text
        case Text():
            text = clip(block.text, block.limit, keep_end=True).rstrip()
            if block.label:
                text = f"{line(block.label)}: " + text.replace("\n", "\n  ")
            yield text
        case Fold():
            parts = [block.label, *(line(badge.text) for badge in block.badges)]
            yield "  " + "  ".join(filter(None, [*parts, line(block.preview, 84)]))
            if block.in_text:
                yield indent(as_text(block.body[: block.in_text]), "    ")
        case Table():
            yield from _table(block)


def _cells(row: TableRow) -> Iterator[str]:
    for cell in row:
        text = line(cell if isinstance(cell, str) else cell.text, 100)
        yield (
            f"{line(cell.was, 100)} -> {text}"
            if isinstance(cell, Cell) and cell.was is not None
            else text
        )


def _table(table: Table) -> Iterator[str]:
    grid = [list(_cells(row)) for row in (table.header, *table.rows) if row]
    widths = [max(map(len, column)) for column in zip(*grid, strict=True)]
    for row in grid:
        cells = [
            text.ljust(width) if index in table.words else text.rjust(width)
            for index, (text, width) in enumerate(zip(row, widths, strict=True))
            if width
        ]
        yield ("  " + "  ".join(cells)).rstrip()
