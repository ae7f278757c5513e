"""The panel that tries a scorer on one output, which is typed or taken from a task's runs."""

from __future__ import annotations

from contextlib import suppress
from functools import partial
from typing import TYPE_CHECKING, Any

from kiln_core import authoring
from kiln_core.base.errors import KilnError
from kiln_core.scoring.needs import ARGUMENTS, needs_of
from kiln_core.views.layout import line
from kiln_nb.widgets.artifact_page import ArtifactPage
from kiln_nb.widgets.inputs import as_json, parse_json
from kiln_nb.widgets.page import FieldError
from kiln_nb.widgets.panels.single_run import RunPanel

if TYPE_CHECKING:
    from kiln_core.store import KilnTask, LoadError, TaskRun

LISTED_RUNS = 200


class TaskChooser:
    """A field that chooses one of the project's tasks: at first, the scorer's own."""

    def __init__(self, page: ArtifactPage, field: str) -> None:
        self._page, self._field = page, field
        self.tasks: list[KilnTask] = []
        page.values[field] = ""

    def reload(self) -> None:
        page = self._page
        self.tasks = list(page.project.tasks) if page.project else []
        if all(task.id != page.values[self._field] for task in self.tasks):
            page.values[self._field] = self.tasks[0].id if self.tasks else ""
            self._choose(getattr(page.shown, "task", None) or "")

    def edited(self, field: str) -> None:
        if field == "task name":
            self._choose(self._page.values[field].strip())

    def _choose(self, name: str) -> None:
        for task in self.tasks:
            if task.is_called(name):
                self._page.values[self._field] = task.id

    def options(self) -> list[tuple[str, str]]:
        return [(task.id, task.name) for task in self.tasks]

    def chosen(self) -> KilnTask:
        return self._page.session.require_project().tasks[self._page.values[self._field]]


class StoredRuns:
    """A task's runs, for the author to search and to leaf through."""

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
        listed = [
            (run.id, f"{line(run.input, 40)} → {line(run.output, 40)}") for run in self.listed
        ]
        return [("", "Choose a run…" if listed else "No run fits that search"), *listed]


class ScorerRunPanel(RunPanel):
    def __init__(self, page: ArtifactPage) -> None:
        super().__init__(page)
        self.task = TaskChooser(page, "source task")
        self.runs: StoredRuns | None = None
        self._takes: tuple[str, ...] = ARGUMENTS
        page.values |= dict.fromkeys((*ARGUMENTS, "stored run"), "")

    def inputs(self) -> dict[str, Any]:
        return {name: self.page.values[name] for name in ARGUMENTS}

    def reload(self) -> None:
        self.task.reload()

    def takes(self) -> tuple[str, ...]:
        """Return the arguments that `score` declares, or declared before it was half typed."""
        with suppress(KilnError):
            authoring.signature_of(self.page.code, "score")
            self._takes = needs_of(self.page.code).sent
        return self._takes

    def edited(self, field: str) -> None:
        values = self.page.values
        self.task.edited(field)
        if field in ("source task", "task name"):
            self.runs = None
        elif field == "find run" and self.runs:
            self.runs.search(values[field])
        for run in self.runs.all if field == "stored run" and self.runs else ():
            if run.id == values[field]:
                trace = "" if run.trace is None else as_json(run.trace, 2)
                values |= {"output": run.output, "task_input": run.input, "trace": trace}

    def on_list(self) -> None:
        task = self.task.chosen()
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
        self.call(partial(self.page.session.runner.score, scorer, **given))
