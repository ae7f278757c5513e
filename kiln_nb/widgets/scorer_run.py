"""The panels that try a scorer: on one output, typed or stored, or on a dataset."""

from __future__ import annotations

from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import TYPE_CHECKING, Any, NamedTuple

from markupsafe import Markup

from kiln_core import authoring
from kiln_core.base.errors import KilnError
from kiln_core.scoring.needs import ARGUMENTS, needs_of
from kiln_core.views.markup import clip
from kiln_nb.widgets.desk import Desk
from kiln_nb.widgets.inputs import as_json, parse_json
from kiln_nb.widgets.page import FieldError
from kiln_nb.widgets.running import ArtifactPage, RunPanel
from kiln_sandbox import Cancel

if TYPE_CHECKING:
    from kiln_core.report import Report
    from kiln_core.store import LoadError, Task, TaskRun

LISTED_RUNS = 200


class Scored(NamedTuple):
    """A report as it is shown, its name in the notebook, and the code that made it."""

    html: Markup
    name: str
    code: str


class StoredRuns:
    """A task's runs, to search and to leaf through."""

    def __init__(self, runs: list[TaskRun]) -> None:
        self.all = self.found = runs
        self.start = 0

    def search(self, text: str) -> None:
        words = text.casefold().split()

        def fits(run: TaskRun) -> bool:
            whole = "\n".join([run.id, run.input, run.output, *run.tags]).casefold()
            return all(word in whole for word in words)

        self.found, self.start = list(filter(fits, self.all)) if words else self.all, 0

    @property
    def listed(self) -> list[TaskRun]:
        return self.found[self.start : self.start + LISTED_RUNS]

    @property
    def end(self) -> int:
        return self.start + len(self.listed)

    def leaf(self, pages: int) -> None:
        if 0 <= (start := self.start + pages * LISTED_RUNS) < len(self.found):
            self.start = start

    def options(self) -> list[tuple[str, str]]:
        def line(text: str) -> str:
            return clip(" ".join(text[:500].split()), 500)[:40]

        listed = [(run.id, f"{line(run.input)} → {line(run.output)}") for run in self.listed]
        return [("", "Choose a run…" if listed else "No run fits that search"), *listed]


class ScorerRun(RunPanel):
    def __init__(self, page: ArtifactPage, task: str | None) -> None:
        super().__init__(page)
        self.scored: Scored | None = None
        self.runs: StoredRuns | None = None
        self._takes: tuple[str, ...] = ARGUMENTS
        page.values |= dict.fromkeys((*ARGUMENTS, "stored run", "dataset", "column"), "")
        self.reload()
        self.choose_task(task or "")

    def reload(self) -> None:
        project, values = self.page.session.project, self.page.values
        self.tasks = list(project.tasks) if project else []
        ids = [task.id for task in self.tasks] or [""]
        for field in ("source task", "dataset task"):
            if values[field] not in ids:
                values[field] = ids[0]
                self.edited(field)

    def choose_task(self, name: str) -> None:
        for task in self.tasks:
            if name and task.is_called(name):
                self.page.values |= {"source task": task.id, "dataset task": task.id}
                self.runs = None

    def take_over(self, before: RunPanel) -> None:
        if isinstance(before, ScorerRun):
            self.scored = before.scored

    def takes(self) -> tuple[str, ...]:
        """The arguments that `score` declares. They hold still while the code is half typed."""
        with suppress(KilnError):
            authoring.signature_of(self.page.code, "score")
            self._takes = needs_of(self.page.code).sent
        return self._takes

    def task_options(self) -> list[tuple[str, str]]:
        return [(task.id, task.name) for task in self.tasks]

    def edited(self, field: str) -> None:
        values = self.page.values
        if field == "source task":
            self.runs = None
        elif field == "find run" and self.runs:
            self.runs.search(values[field])
        for run in self.runs.all if field == "stored run" and self.runs else ():
            if run.id == values[field]:
                trace = "" if run.trace is None else as_json(run.trace, 2)
                values |= {"output": run.output, "task_input": run.input, "trace": trace}

    def _task(self, field: str) -> Task:
        return self.page.session.require_project().tasks[self.page.values[field]]

    def on_list(self) -> None:
        task = self._task("source task")
        problems: list[LoadError] = []

        def show(runs: list[TaskRun]) -> None:
            if problems:
                text = f"Runs that do not load are left out ({len(problems):,}). {problems[0]}"
                self.page.tell(text, "warn")
            if not runs:
                raise FieldError("source task", f"The task {task.name} has no stored runs.")
            self.runs = StoredRuns(runs)
            self.page.values |= {"find run": "", "stored run": ""}

        self.page.start("list", lambda cancel: partial(show, task.runs(problems)))

    def on_leaf(self, pages: str) -> None:
        if self.runs:
            self.runs.leaf(int(pages))

    def on_start(self) -> None:
        scorer, values = self.page.artifact(), self.page.values
        given = {"output": values["output"], "task_input": values["task_input"] or None}
        for name, shape, expected in (("reference_data", dict, "object"), ("trace", list, "list")):
            given[name] = None
            if name in self.takes() and values[name].strip():
                given[name] = parse_json(name, values[name])
                if not isinstance(given[name], shape):
                    raise FieldError(name, f"Enter a JSON {expected}.")
        self._call(partial(self.page.session.runner.score, scorer, **given))

    def on_score_file(self) -> None:
        if not (path := self.page.values["dataset"].strip()):
            raise FieldError("dataset", "Give the path of a data file.")
        column = self.page.values["column"].strip()
        self._score(path, "dataset", columns={"output": column} if column else None)

    def on_score_task(self) -> None:
        self._score(self._task("dataset task"), "dataset task")

    def _score(self, rows: object, field: str, **options: Any) -> None:
        scorer, session = self.page.artifact(), self.page.session
        self.scored = None

        def show(report: Report, html: str) -> None:
            name = Desk.of(session).bind_report(scorer.key, report)
            self.scored = Scored(Markup(html), name, scorer.code)

        def work(cancel: Cancel) -> Callable[[], None] | None:
            with self.page.reporting(field):
                report = session.runner.score_rows(
                    [scorer], rows, cancel=cancel, progress=False, **options
                )
                if not len(report) and not cancel.is_set():
                    raise KilnError("It holds nothing to score.")
                return partial(show, report, report._repr_html_())
            return None

        self.page.start("score", work)
