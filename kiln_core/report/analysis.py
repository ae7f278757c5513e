"""The base of a report and of each of its parts, which show themselves and export figures."""

from __future__ import annotations

from abc import ABC, abstractmethod
from os import PathLike
from pathlib import Path
from typing import Any

from kiln_core.base.masking import masked
from kiln_core.report.exports import replacing
from kiln_core.views import markup
from kiln_core.views.blocks import Note
from kiln_core.views.layout import as_html, line
from kiln_core.views.view import View


class Analysis(View, ABC):
    """A view that can also be saved as an HTML file or as JSON."""

    title: str
    #: A last line for notebooks only, where the reader can act on it.
    hint = ""

    @abstractmethod
    def facts(self) -> dict[str, Any]: ...

    def to_dict(self) -> dict[str, Any]:
        """Return the figures, ready for `json.dumps`, with secrets masked."""
        return dict(masked(self.facts()))

    def to_html(self, path: str | PathLike[str], *more: View) -> Path:
        """Write one file that needs no scripts or network. `more` become further sections."""
        if strays := [type(view).__name__ for view in more if not isinstance(view, View)]:
            raise TypeError(f"Sections are views such as report.audit(), not {strays[0]}.")
        body = as_html(block for view in (self, *more) for block in view.blocks())
        with replacing(path, "utf-8") as file:
            file.write(markup.page(line(self.title, 120), body))
        return Path(path)

    def _repr_html_(self) -> str:
        hints = [Note(self.hint)] if self.hint else []
        return markup.fragment(as_html([*self.blocks(), *hints]))
