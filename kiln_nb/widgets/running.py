"""The panels that run an artifact, and the one that says what it may touch."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import TYPE_CHECKING, Any

from markupsafe import Markup

from kiln_core.scoring.needs import ARGUMENTS
from kiln_nb import display
from kiln_nb.display.cards import spell_grants
from kiln_nb.widgets.desk import Desk
from kiln_nb.widgets.inputs import Inputs
from kiln_nb.widgets.page import Page
from kiln_sandbox import Grants

if TYPE_CHECKING:
    from kiln_core.calls.results import CallResult
    from kiln_nb.session import Session
    from kiln_nb.widgets.tests import Tests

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
        """Go to another page of this artifact, with what was typed and found here."""
        kept = ("argument ", "give argument ", *ARGUMENTS, "dataset", "column")
        page.values |= {key: value for key, value in self.values.items() if key.startswith(kept)}
        page.run.take_over(self.run)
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

    def reload(self) -> None:
        """Catch up with the project, which has changed."""

    def take_over(self, before: RunPanel) -> None:
        """Keep what the same panel of the last page had found."""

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
