"""Blocks laid out as HTML and as plain text."""

import re
from collections.abc import Iterable, Iterator, Sequence
from importlib.resources import files
from textwrap import indent

from markupsafe import Markup

from kiln_core.report.blocks import Block, Fold, Heading, Note, Table, Text
from kiln_core.report.plots import histogram
from kiln_core.views import markup
from kiln_sandbox.secrets import mask

_CSS = Markup(" ".join(files(__package__).joinpath("report.css").read_text("utf-8").split()))
# Controls would steer a terminal or reverse a line, and half a surrogate pair cannot be encoded.
_UNPRINTABLE = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]")


def excerpt(text: str, limit: int) -> str:
    """Masked, printable text with both ends kept: answers and errors tend to come last."""
    text = mask(text)
    if len(text) > limit:
        gap = f" … {len(text) - limit:,} characters … " if limit > 200 else " … "
        text = text[: limit // 2] + gap + text[-limit // 2 :]
    return _UNPRINTABLE.sub(lambda found: ascii(found[0])[1:-1], text.replace("\r\n", "\n"))


def line(text: str, limit: int = 60) -> str:
    return " ".join(excerpt(text, limit).split())


def _body(blocks: Sequence[Block]) -> Markup:
    return markup.render_file(
        "kiln_core.report/report.html",
        blocks=blocks,
        css=_CSS,
        excerpt=excerpt,
        line=line,
        histogram=histogram,
        kind=lambda block: type(block).__name__,
    )


def as_fragment(blocks: Sequence[Block]) -> str:
    return markup.fragment(_body(blocks))


def as_page(title: str, blocks: Sequence[Block]) -> str:
    return markup.page(line(title, 120), _body(blocks))


def as_text(blocks: Iterable[Block]) -> str:
    return "\n".join(text for block in blocks for text in _lines(block)).strip("\n")


def _lines(block: Block) -> Iterator[str]:
    match block:
        case Heading():
            yield "\n" + line(block.text, 200) + f": {line(block.aside, 400)}" * bool(block.aside)
        case Note():
            yield "! " * (block.tone == "warning") + line(block.text, 1000)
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


def _table(table: Table) -> Iterator[str]:
    grid = [
        [line(cell if isinstance(cell, str) else cell.text, 100) for cell in row]
        for row in (table.header, *table.rows)
        if row
    ]
    widths = [max(map(len, column)) for column in zip(*grid, strict=True)]
    for row in grid:
        cells = [
            text.ljust(width) if index in table.words else text.rjust(width)
            for index, (text, width) in enumerate(zip(row, widths, strict=True))
            if width
        ]
        yield ("  " + "  ".join(cells)).rstrip()
