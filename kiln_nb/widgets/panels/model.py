"""The panel that lets a model try a tool, and keeps any of its calls as a test."""

from __future__ import annotations

from functools import partial
from typing import TYPE_CHECKING, Any
from weakref import WeakKeyDictionary

from kiln_core import testing
from kiln_core.base.errors import KilnError
from kiln_nb.widgets.artifact_page import ArtifactPage, Output, Panel
from kiln_nb.widgets.page import FieldError
from kiln_nb.widgets.panels.tests import TestsPanel
from kiln_sandbox import Cancel

if TYPE_CHECKING:
    from kiln_nb.session import Session

MODEL, QUESTION = "model name", "model question"
FIELDS = MODEL, QUESTION, "model system prompt"
MOST_TURNS = 10
EXPECTABLE = ("exception", "arguments")

last_models: WeakKeyDictionary[Session, str] = WeakKeyDictionary()


def model_suggestions() -> list[str]:
    """List the beginnings of a model's name, one for each provider."""
    from kiln_core.llm.providers import PROVIDERS

    return [f"{provider}:" for provider in PROVIDERS]


def chosen_model(page: ArtifactPage, field: str) -> str:
    """Return the model that a field names, which the session's later forms then start with."""
    if not (model := str(page.values[field]).strip()):
        raise FieldError(field, "Name a model, such as openai:gpt-4.1 or ollama:qwen3.")
    last_models[page.session] = model
    return model


class ModelPanel(Panel):
    """The panel for trying a model. Its output's value is the `Transcript` of one conversation."""

    name, label = "model", "Try with a model"
    suggestions = staticmethod(model_suggestions)

    def __init__(self, page: ArtifactPage) -> None:
        super().__init__(page)
        page.values |= dict.fromkeys(FIELDS, "") | {MODEL: last_models.get(page.session, "")}

    def inputs(self) -> dict[str, Any]:
        return {name: self.page.values[name] for name in FIELDS}

    def bring_up(self, field: str) -> None:
        if field in FIELDS:
            self.page.tab = self.name

    def keepable(self) -> list[int]:
        """List the calls, counting from 1, that ran the present code and that a test can expect."""
        if not (self.fresh and self.page.panel(TestsPanel).can_be_edited):
            return []
        return [
            number
            for number, result in enumerate(self.fresh.calls, 1)
            if result and (not result.failure or result.failure.kind in EXPECTABLE)
        ]

    def on_ask(self) -> None:
        model = chosen_model(self.page, MODEL)
        question, system = (self.page.values[name].strip() for name in FIELDS[1:])
        if not question:
            raise FieldError(QUESTION, "Type what a user would ask.")
        tool, runner = self.page.artifact(), self.page.session.runner

        def work(cancel: Cancel) -> Output:
            from kiln_core.rollouts import ask

            settings = {"system_prompt": system, "max_tool_iters": MOST_TURNS}
            said = ask(runner, model, question, tools=tool, cancel=cancel, **settings)
            return Output(said, said.html)

        self.produce("ask", work)

    def on_keep(self, number: str) -> None:
        if int(number) not in self.keepable():
            raise KilnError("That conversation is out of date. Ask again, then keep a call.")
        result, runner = self.fresh.call(int(number)), self.page.session.runner
        self.page.panel(TestsPanel).add_recorded(partial(testing.from_call, result, runner=runner))
