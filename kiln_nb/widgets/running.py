"""The panels that run an artifact, and the one that says what it may touch."""

from __future__ import annotations

from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import TYPE_CHECKING, Any

from markupsafe import Markup

from kiln_core import authoring
from kiln_core.errors import KilnError
from kiln_core.markup import clip
from kiln_core.scoring.needs import ARGUMENTS, needs_of
from kiln_nb import display
from kiln_nb.display.cards import spell_grants
from kiln_nb.widgets.desk import Desk
from kiln_nb.widgets.inputs import Inputs, as_json, parse_json
from kiln_nb.widgets.page import FieldError, Page
from kiln_sandbox import Cancel, Grants

if TYPE_CHECKING:
    from kiln_core.results import CallResult
    from kiln_core.store import TaskRun
    from kiln_nb.session import Session
    from kiln_nb.widgets.tests import Tests

LISTED_RUNS = 200
NO_GRANTS = {"grant net": False, "grant read": "", "grant write": "", "grant env": ""}


class ArtifactPage(Page):
    """A page about one artifact, saved or still being typed."""

    kind: str
    run: RunPanel
    tests: Tests
    #: The artifact; in a form, the last one that the text made.
    shown: Any = None

    def __init__(self, session: Session) -> None:
        super().__init__(session)
        self.access = Access(self)

    @property
    def is_unsaved(self) -> bool:
        """While it is, the workbench offers this page, whatever becomes of its form."""
        return self.id in Desk.of(self.session).unsaved

    @is_unsaved.setter
    def is_unsaved(self, value: bool) -> None:
        if value:
            Desk.of(self.session).unsaved[self.id] = self
        else:
            Desk.of(self.session).unsaved.pop(self.id, None)

    def hand_over(self, page: ArtifactPage) -> None:
        """Go to another page of this artifact, with the arguments that were typed here."""
        kept = ("argument ", "give argument ", *ARGUMENTS, "dataset", "column")
        page.values |= {key: value for key, value in self.values.items() if key.startswith(kept)}
        self.go_to(page)

    def on_tab(self, tab: str) -> None:
        super().on_tab(tab)
        if tab == "tests":
            self.tests.show()

    @property
    def key(self) -> str:
        raise NotImplementedError

    @property
    def code(self) -> str:
        raise NotImplementedError

    def artifact(self) -> Any:
        """Raises an error that names the field, if what is typed does not make one."""
        raise NotImplementedError


class Access:
    """%kiln_grant, as a panel."""

    def __init__(self, page: ArtifactPage) -> None:
        self.page = page
        page.values |= NO_GRANTS

    def granted(self) -> str:
        runner, artifact = self.page.session.runner, self.page.shown
        return spell_grants(runner.grants_for(artifact) if artifact else runner.grants)

    def on_grant(self) -> None:
        values, artifact = self.page.values, self.page.artifact()
        read, write, env = (
            [line.strip() for line in values[f"grant {name}"].splitlines() if line.strip()]
            for name in ("read", "write", "env")
        )
        with self.page.reporting("grant env"):
            self.page.session.own_grants.add(
                artifact, Grants(values["grant net"], read, write, env)
            )
            values |= NO_GRANTS

    def on_revoke(self) -> None:
        self.page.session.own_grants.revoke(self.page.artifact())


class RunPanel:
    def __init__(self, page: ArtifactPage) -> None:
        self.page = page
        self.result: CallResult | None = None
        self.shown = Markup()

    @property
    def can_be_kept(self) -> bool:
        """A call that timed out or was stopped has no result that a test could expect."""
        failure = self.result and self.result.failure
        return self.result is not None and (not failure or failure.kind == "exception")

    def edited(self, field: str) -> None:
        """React to a new value in one of the page's fields."""

    def _call(self, call: Callable[..., CallResult]) -> None:
        self.page.line = 0
        self.page.start("run", lambda cancel: partial(self._show, call(cancel=cancel)))

    def _show(self, result: CallResult) -> None:
        view = display.result(result)
        view.title = "Result"
        view.facts.pop("Arguments", None)
        self.result, self.shown = result, view.html
        if result.failure and self.page.code.split() == result.artifact.code.split():
            self.page.line = result.failure.line or 0


class ToolRun(RunPanel):
    def __init__(self, page: ArtifactPage, schema: dict[str, Any]) -> None:
        super().__init__(page)
        self.inputs = Inputs(page, schema)

    def edited(self, field: str) -> None:
        self.inputs.edited(field)

    def on_start(self) -> None:
        tool = self.page.artifact()
        self.inputs = Inputs(self.page, tool.parameters_schema)
        if (arguments := self.inputs.arguments()) is not None:
            self._call(partial(self.page.session.runner.call, tool, arguments))


class ScorerRun(RunPanel):
    """Tries a scorer on one output, typed or stored, or on a dataset."""

    def __init__(self, page: ArtifactPage, task: str | None) -> None:
        super().__init__(page)
        self.report = Markup()
        self._takes: tuple[str, ...] = ARGUMENTS
        self.runs: list[TaskRun] = []
        page.values |= dict.fromkeys(
            ("output", "task_input", "reference_data", "trace", "stored run", "dataset", "column"),
            "",
        )
        self.reload()
        its_own = (each.id for each in self.tasks if task and each.is_called(task))
        page.values["source task"] = next(its_own, self.tasks[0].id if self.tasks else "")

    def reload(self) -> None:
        project = self.page.session.project
        self.tasks = list(project.tasks) if project else []

    def takes(self) -> tuple[str, ...]:
        """The arguments that `score` declares. They hold still while the code is half typed."""
        with suppress(KilnError):
            authoring.signature_of(self.page.code, "score")
            self._takes = needs_of(self.page.code).sent
        return self._takes

    def task_options(self) -> list[tuple[str, str]]:
        return [(task.id, task.name) for task in self.tasks]

    def run_options(self) -> list[tuple[str, str]]:
        def line(text: str) -> str:
            return clip(" ".join(text[:500].split()), 500)[:40]

        listed = [(run.id, f"{line(run.input)} → {line(run.output)}") for run in self.runs]
        return [("", "Choose a run…"), *listed]

    def edited(self, field: str) -> None:
        values = self.page.values
        if field == "source task":
            self.runs = []
        for run in self.runs if field == "stored run" else ():
            if run.id == values[field]:
                trace = "" if run.trace is None else as_json(run.trace, 2)
                values |= {"output": run.output, "task_input": run.input, "trace": trace}

    def on_list(self) -> None:
        task = self.page.session.require_project().tasks[self.page.values["source task"]]

        def show(runs: list[TaskRun]) -> None:
            self.runs = runs[:LISTED_RUNS]
            if not runs:
                raise FieldError("source task", f"The task {task.name} has no stored runs.")

        self.page.start("list", lambda cancel: partial(show, task.runs([])))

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

    def on_score_task(self, id: str) -> None:
        self._score(self.page.session.require_project().tasks[id], None)

    def _score(self, rows: object, field: str | None, **options: Any) -> None:
        scorer, runner = self.page.artifact(), self.page.session.runner
        self.report = Markup()

        def work(cancel: Cancel) -> None:
            with self.page.reporting(field):
                report = runner.score_rows([scorer], rows, cancel=cancel, progress=False, **options)
                self.report = Markup(report._repr_html_())

        self.page.start("score", work)
