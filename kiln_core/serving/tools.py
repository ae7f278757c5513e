"""The service for a runner's tools: the project's current ones, and a notebook's drafts."""

from collections.abc import Sequence
from contextlib import suppress
from typing import TYPE_CHECKING, Any, Self

from kiln_core.agents.function import text_for_model
from kiln_core.base.errors import KilnError
from kiln_core.serving.service import Reply, ServedTool, Service, UnknownTool
from kiln_core.store import CodeTool, NotFound, World
from kiln_core.store.names import identifier
from kiln_sandbox import Cancel

if TYPE_CHECKING:
    from kiln_core.calls.engine import Engine


class ToolService:
    """A service for a runner's tools. Each call looks its tool up, so a save applies at once."""

    instructions: str | None = None
    stateful = False

    def __init__(self, runner: "Engine", only: Sequence[str] = (), reuse: bool = False) -> None:
        self.name = identifier(runner.project.name, "project") if runner.project else "kiln_nb"
        self._runner = runner
        self._only = frozenset(only)
        self._reuse = reuse or None  # None leaves it to each tool.
        for name in only:
            if self._find(name) is None:
                raise NotFound.among("tool", name, self._names())

    def tools(self) -> list[ServedTool]:
        served = []
        for name in sorted(self._only or self._names()):
            with suppress(KilnError):  # A broken or ambiguous one says so if it is called.
                if tool := self._find(name):
                    served.append(ServedTool(name, tool.tool_description, tool.parameters_schema))
        return served

    def open(self) -> Self:
        return self

    def call(self, name: str, arguments: dict[str, Any], cancel: Cancel) -> Reply:
        tool = self._find(name) if not self._only or name in self._only else None
        if tool is None:
            raise UnknownTool(f"No tool called {name!r} is served here.")
        result = self._runner.call(tool, arguments, reuse=self._reuse, cancel=cancel)
        return Reply(text_for_model(result), result.output is None, result.stdout + result.stderr)

    def close(self) -> None:
        pass

    def _names(self) -> set[str]:
        project = self._runner.project
        return {*(project.tools.keys() if project else ()), *self._runner.catalog.drafts}

    def _find(self, name: str) -> CodeTool | None:
        tool = self._runner.catalog.code_tool(name)
        # The store also answers to ids, which would reach archived versions.
        return tool if tool and tool.key == name and not tool.is_archived else None


def service_for(
    runner: "Engine", *, only: Sequence[str] = (), reuse: bool = False, world: World | None = None
) -> Service:
    """Return the service for the runner's tools, or for a world if one is given."""
    if world is None:
        return ToolService(runner, only, reuse)
    if only or reuse:
        raise KilnError("--tools and --reuse are for tools. A world is served whole.")
    from kiln_core.serving.worlds import WorldService

    return WorldService(runner, world)
