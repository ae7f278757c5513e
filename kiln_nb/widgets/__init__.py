"""The workbench: forms for tools, scorers, worlds and servers, as ipywidgets.

Each form is one widget (`form`), which shows HTML that a page (`page`) renders in the kernel.
Pages turn text into values and back; every rule that they apply is kiln_core's.
"""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from IPython.core.getipython import get_ipython
from IPython.display import display

from kiln_core.base.errors import KilnError
from kiln_core.store import Artifact
from kiln_nb.session import Session
from kiln_nb.widgets.browser import Browser
from kiln_nb.widgets.desk import Desk
from kiln_nb.widgets.detail import detail_of
from kiln_nb.widgets.form import Form
from kiln_nb.widgets.scorer_form import ScorerForm
from kiln_nb.widgets.servers import Servers
from kiln_nb.widgets.tool_form import ToolForm

if TYPE_CHECKING:
    from kiln_nb.session.bound import Bound

__all__ = ["Form", "detail_page", "scorer_form", "servers_page", "tool_form", "workbench"]


def workbench() -> Form:
    """The browser of the open project, from which every other page can be reached."""
    return Form(Browser(_session()))


def tool_form(tool: Artifact | Bound | str | None = None) -> Form:
    """The form for a new tool, or for a new version of this one."""
    return Form(ToolForm(_session(), None if tool is None else _artifact(tool, "tool")))


def scorer_form(scorer: Artifact | Bound | str | None = None) -> Form:
    """The form for a new scorer, or for a new version of this one."""
    return Form(ScorerForm(_session(), None if scorer is None else _artifact(scorer, "scorer")))


def detail_page(artifact: Artifact | Bound | str) -> Form:
    """The page of a tool, scorer, world or verifier."""
    return Form(detail_of(_session(), _artifact(artifact)))


def servers_page() -> Form:
    """The project's MCP servers."""
    return Form(Servers(_session()))


def show_bound(bound: Bound) -> None:
    """Display a bound name: its page, and its card for wherever there is no kernel."""
    session, card = _session(), bound._repr_mimebundle_()
    try:
        Desk.of(session).show(Form(detail_of(session, bound.artifact)), card)
    except KilnError:
        display(card, raw=True)


def _session() -> Session:
    if (shell := get_ipython()) is None:
        raise KilnError("Forms need a notebook. `kiln-nb lab` starts one.")
    return Session.of(shell)


def _artifact(given: Artifact | Bound | str, kind: str | None = None) -> Any:
    found = _session().find(given, kind) if isinstance(given, str) else given
    found = getattr(found, "artifact", found)
    if not isinstance(found, Artifact) or kind not in (None, found.kind):
        raise KilnError(f"Expected a {kind or 'tool, scorer, world or verifier'}, not {given!r}.")
    return found
