"""The tools that a model is offered with plain questions: code tools, and those of servers."""

import threading
from collections import Counter
from collections.abc import Iterable
from concurrent.futures import CancelledError, Future
from dataclasses import dataclass
from typing import Any, Self

from kiln_core.agents.function import text_for_model
from kiln_core.base.chat_messages import Message
from kiln_core.base.errors import KilnError
from kiln_core.base.faults import RECORDED_AS, Fault
from kiln_core.base.json_schema import argument_problem
from kiln_core.calls.caller import Caller
from kiln_core.calls.engine import Engine
from kiln_core.rollouts.conversation import ToolAnswer, definition_of
from kiln_core.rows.results import RowError
from kiln_core.store import Artifact, CodeTool
from kiln_sandbox import Cancel
from kiln_sandbox.secrets import mask
from kiln_sandbox.surface import ToolCallError, ToolNotAllowed, ToolTimeout

SERVER_CALL_SECONDS = 60


@dataclass(frozen=True)
class ChosenTools:
    """The tools of a run, which are found once so that every conversation gets the same."""

    definitions: list[Message]
    code: dict[str, CodeTool]
    agent: CodeTool
    """A stand-in for the agent as the caller of the other tools, which it names in `uses`."""

    @classmethod
    def of(cls, runner: Engine, tools: Any) -> Self:
        """Find each tool by its name, unless it is a CodeTool or a notebook's name for one."""
        is_one = isinstance(tools, str | Artifact) or hasattr(tools, "artifact")
        listed: Iterable[Any] = [tools] if is_one else tools or ()
        definitions, code, others = [], {}, []
        for given in listed:
            tool = getattr(given, "artifact", given)
            if isinstance(tool, str):
                tool = runner.catalog.code_tool(tool) or tool
            if isinstance(tool, CodeTool):
                code[tool.key] = tool
                about = tool.key, tool.tool_description, tool.parameters_schema
            elif isinstance(tool, str):
                others.append(tool)
                about = _described(runner, tool)
            else:
                raise KilnError(f"A tool is a CodeTool or its name, not a {type(tool).__name__}.")
            definitions.append(definition_of(*about))
        names = Counter(each["function"]["name"] for each in definitions)
        if twice := [name for name, count in names.items() if count > 1]:
            raise KilnError(f"Two of the tools are called {twice[0]}. A model can be given one.")
        agent = CodeTool(
            name="The agent",
            tool_function_name="agent",
            tool_description="Calls the tools of a rollout.",
            parameters_schema={"type": "object", "properties": {}},
            code="def run(): ...\n",
            uses=tuple(others),
        )
        return cls(definitions, code, agent)

    @property
    def artifacts(self) -> list[CodeTool]:
        return [*self.code.values(), self.agent] if self.agent.uses else [*self.code.values()]


def _described(runner: Engine, name: str) -> tuple[str, str, dict[str, Any]]:
    catalog = runner.catalog
    if not (tool := catalog.provided.get(name)):
        tool_id = catalog.id_for(name)
        tool = catalog.describe(tool_id, from_disk=False) or catalog.by_id(tool_id)
    assert tool is not None
    return tool.name, tool.description, tool.parameters_schema


class RunnerTools:
    """A toolbox that calls the chosen tools, and words each failure for the model."""

    def __init__(
        self, runner: Engine, chosen: ChosenTools, timeout: float | None, reuse: bool | None
    ) -> None:
        self._runner, self._chosen, self._timeout, self._reuse = runner, chosen, timeout, reuse
        self.definitions = chosen.definitions
        functions = (each["function"] for each in chosen.definitions)
        self._schemas = {function["name"]: function["parameters"] for function in functions}

    def call(self, name: str, arguments: dict[str, Any], cancel: Cancel) -> ToolAnswer:
        if not (tool := self._chosen.code.get(name)):
            return self._call_other(name, arguments, cancel)
        if self._timeout:
            tool = tool.model_copy(update={"timeout_seconds": self._timeout})
        result = self._runner.call(tool, arguments, reuse=self._reuse, cancel=cancel)
        text = text_for_model(result)
        return ToolAnswer(
            text,
            is_error=bool(result.failure),
            has_bad_arguments=result.fault is Fault.DATA,
            printed=result.printed_by_tools + result.stdout + result.stderr,
            outside_error=_outside_error(result.fault, text),
            used=result.used,
            result=result,
        )

    def _call_other(self, name: str, arguments: dict[str, Any], cancel: Cancel) -> ToolAnswer:
        if problem := argument_problem(self._schemas[name], arguments):
            return ToolAnswer(f"Bad arguments for {name}: {problem}", True, has_bad_arguments=True)
        seconds = self._timeout or SERVER_CALL_SECONDS
        caller = Caller(self._runner, self._chosen.agent, seconds, from_disk=False)
        try:
            reply = caller.call(name, arguments, positional=False)
            text = reply if isinstance(reply, str) else _wait(reply, seconds, cancel)
            return ToolAnswer(text, used=tuple(caller.used))
        except (ToolCallError, ToolNotAllowed, ToolTimeout) as error:
            text = mask(error.message)
            return ToolAnswer(text, True, outside_error=_outside_error(caller.fault_beneath, text))
        except TimeoutError:
            return ToolAnswer(f"The tool {name} gave no answer in {seconds:g} s.", True)
        finally:
            caller.close()


def _wait(reply: Future[str], seconds: float, cancel: Cancel) -> str:
    woken = threading.Event()
    reply.add_done_callback(lambda _: woken.set())
    cancel.attach(woken.set)
    try:
        woken.wait(seconds)
    finally:
        cancel.detach(woken.set)
    return reply.result(timeout=0)


def _outside_error(fault: Fault | None, message: str) -> RowError | None:
    if fault is Fault.STOPPED:
        raise CancelledError
    return RowError("", *RECORDED_AS[fault], message) if fault and fault.is_outside else None
