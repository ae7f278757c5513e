"""The panel that runs an artifact once, and its fields for a tool's arguments."""

from __future__ import annotations

from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import TYPE_CHECKING, Any

from kiln_core import testing
from kiln_core.base.errors import KilnError
from kiln_nb import display
from kiln_nb.widgets.artifact_page import ArtifactPage, Output, Panel
from kiln_nb.widgets.inputs import Inputs
from kiln_nb.widgets.panels.tests import TestsPanel
from kiln_sandbox import Cancel

if TYPE_CHECKING:
    from kiln_core import CallResult


class RunPanel(Panel):
    """A panel that shows a call's result, and keeps it as a test."""

    name = "run"

    @property
    def can_be_kept(self) -> bool:
        """Whether the result is of the present code and inputs, and one that a test can expect."""
        result = self.fresh
        is_expectable = result and (not result.failure or result.failure.kind == "exception")
        return bool(is_expectable) and self.page.panel(TestsPanel).can_be_edited

    def call(self, call: Callable[..., CallResult]) -> None:
        """Make a call on a thread, and show its result."""

        def work(cancel: Cancel) -> Output:
            result = call(cancel=cancel, on_print=self.page.show_printed)
            view = display.result(result)
            view.title = "Result"
            view.facts.pop("Arguments", None)
            needed = [(artifact, remedy) for remedy, artifact in result.needed.items()]
            line = result.failure and result.failure.line
            return Output(result, view.html, needed, line or 0)

        self.produce("run", work)

    def on_keep(self) -> None:
        if not self.can_be_kept:
            raise KilnError("That result is out of date. Run it again, then keep it.")
        record = partial(testing.from_call, self.fresh, runner=self.page.session.runner)
        self.page.panel(TestsPanel).add_recorded(record)


class ToolRunPanel(RunPanel):
    def __init__(self, page: ArtifactPage) -> None:
        super().__init__(page)
        self.arguments = Inputs(page, {})

    def inputs(self) -> dict[str, Any]:
        return self.arguments.typed()

    def reload(self) -> None:
        with suppress(KilnError):  # The parameters are half typed.
            self.arguments = Inputs(self.page, self.page.schema())

    def edited(self, field: str) -> None:
        self.arguments.edited(field)

    def on_start(self) -> None:
        tool = self.page.artifact()
        self.reload()
        if (arguments := self.arguments.read()) is not None:
            self.call(partial(self.page.session.runner.call, tool, arguments))
