"""The base of everything that shows itself in a notebook, a form or a terminal."""

from __future__ import annotations

from collections.abc import Iterable
from typing import TYPE_CHECKING, Any

from kiln_core.views.blocks import Block

if TYPE_CHECKING:
    from markupsafe import Markup


class View:
    """Describes itself in blocks, from which both its HTML and its text are drawn."""

    def blocks(self) -> Iterable[Block]:
        raise NotImplementedError

    @property
    def html(self) -> Markup:
        """The view as part of a page that already has our style sheet."""
        from kiln_core.views.layout import as_html  # Jinja2 loads only when something is drawn.

        return as_html(self.blocks())

    def __str__(self) -> str:
        from kiln_core.views.layout import as_text

        return as_text(self.blocks())

    def __repr__(self) -> str:
        return str(self)

    def _repr_html_(self) -> str:
        from kiln_core.views.markup import fragment

        return fragment(self.html)

    def _repr_pretty_(self, printer: Any, cycle: bool) -> None:
        printer.text(str(self))
