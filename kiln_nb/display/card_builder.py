"""A card that is filled in step by step, and drawn through the core's blocks."""

from __future__ import annotations

import sys
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Literal, NamedTuple

from markupsafe import Markup

from kiln_core.views import blocks as parts
from kiln_core.views import markup
from kiln_core.views.layout import as_html, as_text

MOST_CHARS = 200_000
Tone = Literal["good", "bad", "warn", "muted"]


class Parameter(NamedTuple):
    name: str
    type: str
    default: str
    description: str


class CardSection(NamedTuple):
    """Text with a fixed layout. A folded block is closed in HTML, and absent from plain text."""

    label: str
    text: str
    style: Literal["plain", "code", "diff", "failure"] = "plain"
    folded: bool = False


@dataclass
class CardBuilder:
    title: str
    badges: Sequence[tuple[str, Tone]] = ()
    summary: str = ""
    parameters: Sequence[Parameter] = ()
    facts: dict[str, str] = field(default_factory=dict)
    notes: Sequence[str] = ()
    warnings: list[str] = field(default_factory=list)
    blocks: Sequence[CardSection] = ()
    first_line: int = 1

    @property
    def html(self) -> Markup:
        return as_html([self._card(with_folded=True)])

    @property
    def text(self) -> str:
        return as_text([self._card(with_folded=False)])

    def _card(self, with_folded: bool) -> parts.Card:
        badges = [parts.Cell(label, tone) for label, tone in self.badges]
        return parts.Card(self.title, badges, body=list(self._body(with_folded)))

    def _body(self, with_folded: bool) -> Iterator[parts.Block]:
        if self.summary:
            yield parts.Note(self.summary, "")
        if self.parameters:
            yield parts.Table((), list(map(_parameter_row, self.parameters)), words=range(3))
        if any(self.facts.values()):
            yield parts.Facts(self.facts)
        yield from map(parts.Note, self.notes)
        yield from (parts.Note(warning, "warning") for warning in self.warnings)
        for label, text, style, folded in self.blocks:
            if text and (with_folded or not folded):
                if style == "failure":
                    body = parts.Text("", text, "bad", MOST_CHARS)
                else:
                    body = parts.Text("", text, "", MOST_CHARS, style, self.first_line)
                yield parts.Fold(label, (), "", [body], 1, not folded) if label else body

    def bundle(self) -> dict[str, str]:
        return {"text/plain": self.text, "text/html": markup.fragment(self.html)}


def _parameter_row(parameter: Parameter) -> parts.TableRow:
    name, type, default, description = parameter
    annotation = f"{type} = {default}" if default else type
    return [
        parts.Cell(f"{name}:", "strong", is_code=True),
        parts.Cell(annotation, "accent", is_code=True),
        description,
    ]


def show_figures(figures: Sequence[bytes]) -> None:
    """Display the PNG files of a call, or say why they are not displayed."""
    if not figures:
        return
    from IPython import get_ipython
    from IPython.display import Image, display

    if not hasattr(get_ipython(), "kernel"):
        print("Only a notebook displays figures. NAME.last.figures has them.", file=sys.stderr)
        return
    for figure in figures:
        display(Image(figure, format="png"))


def show(view: CardBuilder) -> None:
    from IPython.display import display

    display(view.bundle(), raw=True)
