"""The tools that one artifact may call, and the checks on each call, in Kiln's order."""

import json
from typing import Any

from kiln_core.base.errors import KilnError
from kiln_core.base.json_schema import argument_problem
from kiln_core.calls.catalog import Catalog
from kiln_core.calls.nested_tools import NestedTool
from kiln_core.store import Artifact
from kiln_sandbox.remedies import Remedy
from kiln_sandbox.surface import ToolCallError, ToolNotAllowed, check_json, refuse_positional


def remedy_to_use(name: str) -> Remedy:
    """Return the remedy for a call to a tool that is not in the caller's allowlist."""
    return Remedy("use", f"Add it with --uses {name}.", name)


class AllowedTools:
    def __init__(self, catalog: Catalog, artifact: Artifact) -> None:
        self._catalog, self._artifact = catalog, artifact
        self._entries: dict[str, NestedTool | str] = {}
        """The tool for each allowed id or name, or the reason why there is none."""
        for entries, find in (
            (artifact.tool_allowlist, catalog.by_id),
            (artifact.uses, catalog.by_name),
        ):
            for entry in entries:
                try:
                    tool = find(entry)
                    self._entries[entry] = (
                        catalog.provided.get(tool.name, tool) if tool else "it was not found"
                    )
                except KilnError as error:
                    self._entries[entry] = str(error)

    def check(self, name: str, arguments: dict[str, Any], positional: bool) -> NestedTool:
        tools = [entry for entry in self._entries.values() if not isinstance(entry, str)]
        named = {tool.id: tool for tool in tools if tool.name == name}
        if not named:
            raise ToolNotAllowed(name, self._not_allowed(name, tools))
        if len(named) > 1:
            raise ToolCallError(name, f"{name} is ambiguous: it fits {' and '.join(named)}.")
        if positional:
            refuse_positional(name)
        (tool,) = named.values()
        if problem := argument_problem(tool.parameters_schema, arguments):
            raise ToolCallError(name, f"Bad arguments for {name}: {problem}")
        return tool

    def rehearse(self, name: str, arguments: dict[str, Any], positional: bool) -> NestedTool:
        """Check a call as the sandbox would, and raise the same errors, starting nothing."""
        return self.check(name, json.loads(check_json(name, arguments)), positional)

    def _not_allowed(self, name: str, tools: list[NestedTool]) -> str:
        allowed = ", ".join(tool.name for tool in tools) or "none"
        broken = [(key, why) for key, why in self._entries.items() if isinstance(why, str)]
        return (
            f"{name} is not among the tools that {self._artifact.key} may call ({allowed}). "
            f"{remedy_to_use(name).advice}"
        ) + "".join(f" Its allowlist has {key}, but {why}." for key, why in broken)

    def declarations(self) -> list[dict[str, Any]]:
        """Return what `list_tools()` gives, as far as is known without asking a server."""
        return [_declaration(key, tool) for key, tool in self._entries.items()]

    def declarations_from_servers(self, from_disk: bool) -> list[dict[str, Any]]:
        declared = []
        for key, tool in self._entries.items():
            if not isinstance(tool, str):
                try:
                    # A draft's name has no id until a server has been asked for it.
                    tool_id = tool.id or self._catalog.id_for(key)
                    tool = self._catalog.describe(tool_id, from_disk) or tool
                except KilnError as error:
                    tool = str(error)
            declared.append(_declaration(key, tool))
        return declared


def _declaration(key: str, tool: NestedTool | str) -> dict[str, Any]:
    if isinstance(tool, str):
        return {"name": key, "description": f"(unavailable: {tool})", "parameters_schema": {}}
    return {
        "name": tool.name,
        "description": tool.description,
        "parameters_schema": tool.parameters_schema,
    }
