"""The forms that cells have displayed, which nothing else holds and so nothing else would free."""

from __future__ import annotations

from kiln_nb.widgets.form import Form

MOST_FORMS = 40

#: Each such form, with the id of its cell and the id of that run of the cell.
_displayed: dict[Form, tuple[str | None, str | None]] = {}


def display_in_cell(form: Form, static: dict[str, str] | None = None) -> None:
    """Display a form, and free the one that its cell displayed when it last ran.

    Some hosts do not say which cell is running, so the oldest of many are freed too.
    """
    session = form.window.session
    request = getattr(session.shell, "parent_header", None) or {}
    cell = request.get("metadata", {}).get("cellId")
    run = request.get("header", {}).get("msg_id")
    _displayed[form] = cell, run
    for old, (its_cell, its_run) in list(_displayed.items()):
        is_replaced = (cell and its_cell == cell and its_run != run) or (
            old.window.session is not session
        )
        if is_replaced or old.comm is None or len(_displayed) > MOST_FORMS:
            del _displayed[old]
            old.close()
    form.show(static)
