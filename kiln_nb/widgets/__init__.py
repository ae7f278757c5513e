"""The workbench: forms for tools, scorers, worlds, verifiers and servers, as ipywidgets.

A `form` is one widget. It draws the `page` that its `window` shows, which is plain Python and a
template. A page about an artifact follows a `subject`, which is a name, and is made of `panels`.
Pages turn text into values and back; every rule that they apply is kiln_core's.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from IPython.core.getipython import get_ipython
from IPython.display import display

from kiln_core.base.errors import KilnError
from kiln_core.store import Artifact
from kiln_nb.session import Session
from kiln_nb.session.bound import Bound
from kiln_nb.widgets.displayed import display_in_cell
from kiln_nb.widgets.form import Form
from kiln_nb.widgets.subject import Subject
from kiln_nb.widgets.window import Window

if TYPE_CHECKING:
    from kiln_core.report import Report

__all__ = [
    "Form",
    "detail_page",
    "review",
    "scorer_form",
    "servers_page",
    "tool_form",
    "verifier_form",
    "workbench",
    "world_form",
]

Given = Artifact | Bound | str


def workbench() -> Form:
    """Return the list of the open project, from which every other page can be reached."""
    return _form(Window.open_home)


def tool_form(tool: Given | None = None) -> Form:
    """Return the form for a new tool, or for a new version of this one."""
    return _editor("tool", tool)


def scorer_form(scorer: Given | None = None) -> Form:
    """Return the form for a new scorer, or for a new version of this one."""
    return _editor("scorer", scorer)


def world_form(world: Given | None = None) -> Form:
    """Return the form for a new world, or for a new version of this one."""
    return _editor("world", world)


def verifier_form(verifier: Given | None = None) -> Form:
    """Return the form for a new verifier, or for a new version of this one."""
    return _editor("verifier", verifier)


def detail_page(artifact: Given) -> Form:
    """Return the page of a tool, scorer, world or verifier.

    It follows the name, unless it is given an archived version or that version's id.
    """
    found = _artifact(artifact)
    is_a_name = artifact == found.key or artifact is _session().defined.get((found.kind, found.key))
    return _form(lambda window: window.open_artifact(found, found.is_archived and not is_a_name))


def servers_page() -> Form:
    """Return the page of the project's MCP servers."""
    return _form(Window.open_servers)


def review(report: Report, score: str | None = None) -> Form:
    """Return the widget in which to browse and label a report's rows, as `report.review()` does."""
    from kiln_core.report import Review
    from kiln_nb.widgets.reviewing import ReviewPage

    return _form(lambda window: window.show(ReviewPage(window, Review(report, score))))


def show_bound(bound: Bound) -> None:
    """Display a bound name: its page, and its card for wherever there is no kernel."""
    card = bound._repr_mimebundle_()
    try:
        display_in_cell(detail_page(bound), card)
    except KilnError:
        display(card, raw=True)


def _form(open_first: Callable[[Window], object]) -> Form:
    window = Window(_session())
    open_first(window)
    return Form(window)


def _editor(kind: str, given: Given | None) -> Form:
    edited = []
    if given is not None:
        found = _artifact(given, kind)
        edited = Subject(_session(), found).now.current or [found]
    return _form(lambda window: window.open_form(kind, edited))


def _session() -> Session:
    if (shell := get_ipython()) is None:
        raise KilnError("Forms need a notebook. `kiln-nb lab` starts one.")
    return Session.of(shell)


def _artifact(given: Given, kind: str | None = None) -> Any:
    session = _session()
    try:
        found = session.find(given, kind) if isinstance(given, str) else given
        found = found.artifact if isinstance(found, Bound) else found
    except KilnError as error:
        if not (rivals := session.diverged(error)):
            raise
        found = rivals[0]
    if not isinstance(found, Artifact) or kind not in (None, found.kind):
        raise KilnError(f"Expected a {kind or 'tool, scorer, world or verifier'}, not {given!r}.")
    return found
