"""Lay blocks out as HTML and as plain text."""

import re
from collections.abc import Iterable, Iterator
from textwrap import indent

from markupsafe import Markup

from kiln_core.views import markup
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
from kiln_core.views.plots import histogram
from kiln_sandbox.secrets import mask

NOTE_CHARS = 4000
# Controls would steer a terminal or reverse a line, and half a surrogate pair cannot be encoded.
_UNPRINTABLE = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]")


def excerpt(text: str, limit: int) -> str:
    """Return masked, printable text with both ends kept: answers and errors tend to come last."""
    text = mask(text)
    if len(text) > limit:
        gap = f" … {len(text) - limit:,} characters … " if limit > 200 else " … "
        text = text[: limit // 2] + gap + text[-limit // 2 :]
    return _UNPRINTABLE.sub(lambda found: ascii(found[0])[1:-1], text.replace("\r\n", "\n"))


def line(text: str, limit: int = 60) -> str:
    return " ".join(excerpt(text, limit).split())


def as_html(blocks: Iterable[Block]) -> Markup:
    return markup.render_file(
        "kiln_core.views/blocks.html",
        blocks=list(blocks),
        excerpt=excerpt,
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
            yield from (excerpt(fact, NOTE_CHARS) for fact in facts)
        case Heading():
            heading = line(block.text, 200)
            yield f"\n{heading}: {line(block.aside, 400)}" if block.aside else f"\n{heading}"
        case Note():
            text = excerpt(block.text, NOTE_CHARS)
            yield f"Warning: {text}" if block.tone == "warning" else text
        case Text():
            text = excerpt(block.text, block.limit).rstrip()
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
