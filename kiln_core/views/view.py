"""The base of everything that shows itself in a notebook, a form or a terminal."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from typing import TYPE_CHECKING, Any

from kiln_core.base.errors import KilnError
from kiln_core.views.blocks import Block

if TYPE_CHECKING:
    from markupsafe import Markup


def widget_maker(name: str) -> Callable[..., Any]:
    """Load the function that makes a widget. The notebook's package offers it as an entry point."""
    from importlib.metadata import entry_points

    for offered in entry_points(group="kiln_nb.widgets", name=name):
        maker: Callable[..., Any] = offered.load()
        return maker
    raise KilnError(f"This installation lacks the {name} widget. Install kiln-nb again.")


class View:
    """An object that describes itself in blocks, from which its HTML and its text are drawn."""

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
