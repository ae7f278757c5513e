"""The panel that scores a data file or a task's runs, and shows the report."""

from __future__ import annotations

import os
from contextlib import suppress
from typing import Any

from markupsafe import Markup

from kiln_core.base.errors import KilnError
from kiln_nb.widgets.artifact_page import ArtifactPage, Output, Panel
from kiln_nb.widgets.page import FieldError
from kiln_nb.widgets.panels.scorer_run import TaskChooser
from kiln_sandbox import Cancel

FIELDS = ("dataset", "column", "dataset task")


class DatasetPanel(Panel):
    """Its output's value is the name that the report has in the notebook."""

    name, label = "dataset", "Score a dataset"

    def __init__(self, page: ArtifactPage) -> None:
        super().__init__(page)
        page.values |= dict.fromkeys(FIELDS, "")
        self.task = TaskChooser(page, "dataset task")

    def inputs(self) -> dict[str, Any]:
        typed = {name: self.page.values[name] for name in FIELDS}
        with suppress(OSError, ValueError):
            typed["file changed"] = os.stat(
                os.path.expanduser(typed["dataset"].strip())
            ).st_mtime_ns
        return typed

    def reload(self) -> None:
        self.task.reload()

    def edited(self, field: str) -> None:
        self.task.edited(field)

    def on_score_file(self) -> None:
        if not (path := self.page.values["dataset"].strip()):
            raise FieldError("dataset", "Give the path of a data file.")
        column = self.page.values["column"].strip()
        self._score(path, "dataset", columns={"output": column} if column else None)

    def on_score_task(self) -> None:
        self._score(self.task.chosen(), "dataset task")

    def _score(self, rows: object, field: str, **options: Any) -> None:
        scorer, session = self.page.artifact(), self.page.session

        def work(cancel: Cancel) -> Output:
            try:
                report = session.runner.score_rows(
                    [scorer], rows, cancel=cancel, progress=False, **options
                )
            except (KilnError, OSError) as error:
                if getattr(error, "remedy", None):
                    raise
                raise FieldError(field, str(error)) from None
            if not len(report) and not cancel.is_set():
                raise FieldError(field, "It holds nothing to score.")
            return Output(session.bind_report(scorer.key, report), Markup(report._repr_html_()))

        self.produce("score", work)
