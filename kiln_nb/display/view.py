"""One layout for everything that we show, rendered as HTML and as plain text."""

from __future__ import annotations

import textwrap
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Literal, NamedTuple

from markupsafe import Markup

from kiln_core.views import markup
from kiln_sandbox.secrets import mask

Tone = Literal["good", "bad", "warn", "muted"]


class Parameter(NamedTuple):
    name: str
    type: str
    default: str
    description: str


class Block(NamedTuple):
    """Text with a fixed layout. A folded block is closed in HTML, and absent from plain text."""

    label: str
    text: str
    style: Literal["plain", "code", "diff", "failure"] = "plain"
    folded: bool = False


@dataclass
class View:
    title: str
    badges: Sequence[tuple[str, Tone]] = ()
    summary: str = ""
    parameters: Sequence[Parameter] = ()
    facts: dict[str, str] = field(default_factory=dict)
    notes: Sequence[str] = ()
    warnings: list[str] = field(default_factory=list)
    blocks: Sequence[Block] = ()
    first_line: int = 1

    @property
    def html(self) -> Markup:
        return markup.render_file("kiln_nb.display/view.html", view=self)

    @property
    def text(self) -> str:
        badges = ", ".join(label for label, _ in self.badges)
        lines = [f"{self.title} ({badges})" if badges else self.title, self.summary]
        for name, type, default, description in self.parameters:
            lines.append(f"  {name}: {type}{default and f' = {default}'}  {description}".rstrip())
        lines += [f"{label}: {fact}" for label, fact in self.facts.items() if fact]
        lines += [*self.notes, *(f"Warning: {warning}" for warning in self.warnings)]
        for block in self.blocks:
            if block.text and not block.folded:
                indented = textwrap.indent(mask(block.text).rstrip(), "  ")
                lines.append(f"{block.label}:\n{indented}" if block.label else indented)
        return mask("\n".join(filter(None, lines)))

    def bundle(self) -> dict[str, str]:
        return {"text/plain": self.text, "text/html": markup.fragment(self.html)}


def show(view: View) -> None:
    from IPython.display import display

    display(view.bundle(), raw=True)
