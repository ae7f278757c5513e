"""What outlives a single form: text that is not saved yet, and the forms that cells have shown."""

from __future__ import annotations

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from kiln_core.report import Report
    from kiln_nb.session import Session
    from kiln_nb.widgets.form import Form
    from kiln_nb.widgets.running import ArtifactPage

MOST_FORMS = 40


class Desk:
    def __init__(self, session: Session) -> None:
        self.session = session
        self.unsaved: dict[str, ArtifactPage] = {}
        #: The latest report that forms have bound to each name.
        self._reports: dict[str, Report] = {}
        #: Each form that we made for a cell, with that cell's id and the id of that run of it.
        self._shown: dict[Form, tuple[str | None, str | None]] = {}

    @classmethod
    def of(cls, session: Session) -> Desk:
        desk: Desk | None = session.shell.meta.get("kiln_desk")
        if desk is None or desk.session is not session:
            for form in desk._shown if desk else ():
                form.close()
            desk = session.shell.meta["kiln_desk"] = cls(session)
        return desk

    def bind_report(self, key: str, report: Report) -> str:
        """Give a scorer's report a name in the notebook that is free, or ours from last time."""
        names = self.session.shell.user_ns
        name = f"{key}_report"
        while name in names and names[name] is not self._reports.get(name, report):
            name += "_"
        names[name] = self._reports[name] = report
        return name

    def show(self, form: Form, static: dict[str, str] | None = None) -> None:
        """Display a form that nobody else holds. It is freed when its cell shows another.

        Some hosts do not say which cell is running, so the oldest of many are freed too.
        """
        request = getattr(self.session.shell, "parent_header", None) or {}
        cell = request.get("metadata", {}).get("cellId")
        run = request.get("header", {}).get("msg_id")
        self._shown[form] = cell, run
        for old, (its_cell, its_run) in list(self._shown.items()):
            is_replaced = cell and its_cell == cell and its_run != run
            if is_replaced or old.comm is None or len(self._shown) > MOST_FORMS:
                del self._shown[old]
                old.close()
        form.show(static)
