"""Every tool that a runner knows, found by id for saved artifacts and by name for drafts."""

import contextlib
import json
from collections.abc import Iterable, Mapping
from difflib import get_close_matches
from typing import Any, NamedTuple, TypeVar

from kiln_core.base.errors import KilnError
from kiln_core.base.integers import with_integers
from kiln_core.base.json_schema import argument_problem
from kiln_core.calls.nested_tools import (
    ANY_ARGUMENTS,
    ARITHMETIC,
    CallContext,
    NestedTool,
    Reply,
    needs_the_app,
)
from kiln_core.calls.tool_sources import LazySource, ToolSource
from kiln_core.store import Artifact, CodeScorer, CodeTool, NotFound, Project
from kiln_core.store.tool_ids import (
    ToolId,
    ToolKind,
    built_in_tool_id,
    code_tool_id,
    is_tool_id,
    parse_tool_id,
)
from kiln_sandbox import surface

A = TypeVar("A", bound=Artifact)
_BUILT_IN = {tool.name: tool.id for tool in ARITHMETIC} | {
    name: built_in_tool_id(name) for name in ("llm", "llm_judge", "call_kiln_api")
}


class ToolChoice(NamedTuple):
    id: str
    name: str
    description: str


class Catalog:
    """The index of tools. It knows code and built-in tools, and asks `sources` for the rest."""

    def __init__(
        self, project: Project | None, sources: Mapping[ToolKind, LazySource[ToolSource]]
    ) -> None:
        self.project = project
        self.sources = sources
        self.drafts: dict[str, CodeTool] = {}
        self.draft_scorers: dict[str, CodeScorer] = {}
        self.provided: dict[str, NestedTool] = {}
        self._found_in_sources: dict[str, str] = {}

    def close(self) -> None:
        for source in self.sources.values():
            source.close()

    def _each_source(self) -> list[ToolSource]:
        return [source.get() for source in self.sources.values()]

    def offer(self, artifact: Artifact) -> None:
        """Let a tool or a scorer be found by its name, until it is saved."""
        self.forget(artifact.kind, artifact.key)
        if isinstance(artifact, CodeTool) and artifact.path is None:
            self.drafts[artifact.key] = artifact
        elif isinstance(artifact, CodeScorer) and artifact.path is None:
            self.draft_scorers[artifact.key] = artifact

    def forget(self, kind: str, key: str) -> None:
        """Stop finding a draft by this name."""
        if kind == "tool":
            self.drafts.pop(key, None)
        elif kind == "scorer":
            self.draft_scorers.pop(key, None)

    def provide(self, tools: Iterable[NestedTool]) -> None:
        """Offer these tools in place of any real ones, to code that is allowed their names."""
        self.provided |= {tool.name: tool for tool in tools}

    def withdraw(self, tools: Iterable[NestedTool]) -> None:
        for tool in tools:
            if self.provided.get(tool.name) is tool:
                del self.provided[tool.name]

    def forget_servers(self) -> None:
        """Look for names afresh, since a server has been added or removed."""
        self._found_in_sources = {}

    def code_tool(self, name: str) -> CodeTool | None:
        return self.drafts.get(name) or (self.project.tools.get(name) if self.project else None)

    def knows(self, name: str) -> bool:
        """Tell whether a name means a tool, as far as is known without asking a server."""
        if name in _BUILT_IN or name in self.provided or name in self._found_in_sources:
            return True
        try:
            return self.code_tool(name) is not None
        except KilnError:  # It is there, but broken or there twice.
            return True

    def by_id(self, tool_id: str) -> NestedTool | None:
        """Find a tool, or None if there is no such tool. A broken one raises a KilnError."""
        parts = parse_tool_id(tool_id)
        if parts.kind == "code":
            tool = self.code_by_id(tool_id)
            return _nested(tool) if tool else None
        if source := self.sources.get(parts.kind):
            return source.get().by_id(tool_id)
        if arithmetic := next((tool for tool in ARITHMETIC if tool.id == tool_id), None):
            return arithmetic
        name = self._name_in_app(parts)
        return needs_the_app(tool_id, name) if name else None

    def describe(self, tool_id: str, from_disk: bool) -> NestedTool | None:
        """Ask a tool's source, if it has one, for the tool's real description and schema."""
        source = self.sources.get(parse_tool_id(tool_id).kind)
        return source.get().describe(tool_id, from_disk) if source else None

    def code_by_id(self, tool_id: str) -> CodeTool | None:
        """Find the saved version or the draft that an id names, if it names a code tool."""
        kind, id, _ = parse_tool_id(tool_id)
        if kind != "code":
            return None
        saved = self.project.tools.by_id(id) if self.project else None
        return saved or next((d for d in self.drafts.values() if d.id == id and not d.path), None)

    def _name_in_app(self, tool: ToolId) -> str | None:
        if self.project and tool.kind == "task":
            server = self.project.servers.by_id(tool.owner)
            return server.properties.get("name") if server else None
        if self.project and tool.kind == "rag":
            for file in self.project.folder.glob("rag_configs/*/rag_config.kiln"):
                with contextlib.suppress(OSError, ValueError, AttributeError):
                    if (config := json.loads(file.read_bytes())).get("id") == tool.owner:
                        return str(config.get("tool_name"))
        return tool.name if tool == ToolId("built_in", name="call_kiln_api") else None

    def by_name(self, name: str) -> NestedTool:
        """Find what a draft's name means now. A name not found yet is looked up when called."""
        if not is_tool_id(name) and (tool := self.code_tool(name)):
            return _nested(tool)
        tool_id = (
            name if is_tool_id(name) else _BUILT_IN.get(name) or self._found_in_sources.get(name)
        )
        if tool_id and (found := self.by_id(tool_id)):
            return found

        def find_and_call(arguments: dict[str, Any], context: CallContext) -> Reply:
            found = self.by_id(self.id_for(name))
            assert found is not None
            if problem := argument_problem(found.parameters_schema, arguments):
                raise surface.ToolCallError(found.name, f"Bad arguments for {name}: {problem}")
            return found.invoke(arguments, context)

        return NestedTool(
            "",
            self._called_as(name) if "." in name else name,
            "Not found yet.",
            ANY_ARGUMENTS,
            lambda arguments, context: context.in_thread(lambda: find_and_call(arguments, context)),
        )

    def _called_as(self, name: str) -> str:
        return next(filter(None, (source.called_as(name) for source in self._each_source())), name)

    def id_for(self, name: str) -> str:
        """Find the id of a tool that is not a code tool. This may connect to servers."""
        if tool_id := name if is_tool_id(name) else _BUILT_IN.get(name):
            if self.by_id(tool_id) is None:
                raise NotFound(f"No tool has the id {tool_id}.")
            return tool_id
        for source in self._each_source():
            if tool_id := source.id_for(name):
                self._found_in_sources[name] = tool_id
                return tool_id
        near = get_close_matches(name, [tool.name for tool in self.choices()], n=3)
        hint = f"Did you mean {' or '.join(near)}?" if near else "Define it, or stub it in a test."
        raise NotFound(f"No tool is called {name!r}. {hint}")

    def choices(self) -> list[ToolChoice]:
        """List the tools that a draft could use, without reading any code."""
        project = self.project
        code = {
            v.key: ToolChoice(
                code_tool_id(v.id), v.key, str(v.entry.document.get("tool_description"))
            )
            for v in (project.tools.listing() if project else ())
            if not v.archived and v.key not in self.drafts
        }
        others = [*map(_nested, self.drafts.values()), *ARITHMETIC]
        others += [tool for source in self._each_source() for tool in source.choices()]
        others += self.provided.values()
        return [
            *code.values(),
            *(ToolChoice(tool.id, tool.name, tool.description) for tool in others),
        ]

    def pin(self, artifact: A) -> A:
        """Return a copy that names its tools by id, as a saved artifact has to."""
        if not artifact.uses:
            return artifact
        ids = [*artifact.tool_allowlist, *(self._saved_id(artifact, n) for n in artifact.uses)]
        return artifact.changed(tool_allowlist=list(dict.fromkeys(ids)), uses=())

    def _saved_id(self, caller: Artifact, name: str) -> str:
        if caller.kind == "tool" and name == caller.key:
            raise KilnError(f"A saved tool cannot use itself. Take {name} out of --uses.")
        project, draft = self.project, self.drafts.get(name)
        saved = project.tools.get(name) if project and not is_tool_id(name) else None
        if draft and not draft.path:
            is_same = saved and saved.behaviour() == self._pinned_behaviour(draft, saved)
            if not is_same:
                raise KilnError(
                    f"{caller.key} uses {name}, which is an unsaved draft. "
                    f"Run its cell with --save first."
                )
        if tool := saved or draft:
            return tool.tool_id
        if name in self.provided and name not in _BUILT_IN:
            with contextlib.suppress(NotFound):
                return self.id_for(name)
            raise KilnError(f"{name} is a world's tool, which Kiln cannot call from a saved one.")
        return self.id_for(name)

    def _pinned_behaviour(self, draft: CodeTool, saved: CodeTool) -> dict[str, str] | None:
        if set(self.names(draft)) != set(self.names(saved)):
            return None
        return draft.changed(tool_allowlist=saved.tool_allowlist, uses=()).behaviour()

    def names(self, artifact: Artifact) -> list[str]:
        """List an artifact's tools for `--uses`: by name if that gives the same id, else by id."""
        return [*map(self._name_for, artifact.tool_allowlist), *artifact.uses]

    def _name_for(self, tool_id: str) -> str:
        with contextlib.suppress(KilnError):
            if tool := self.code_by_id(tool_id):
                return tool_id if tool.is_archived else tool.key
            for name, known in (*_BUILT_IN.items(), *self._found_in_sources.items()):
                if known == tool_id and self.code_tool(name) is None:
                    return name
        return tool_id

    def stale(self, artifact: Artifact) -> list[tuple[CodeTool, CodeTool]]:
        """List the superseded tools that an artifact names, each with its current version."""
        found = []
        for tool_id in artifact.tool_allowlist:
            with contextlib.suppress(KilnError):
                old, project = self.code_by_id(tool_id), self.project
                if project and old and old.is_archived and (current := project.tools.current(old)):
                    found.append((old, current))
        return found


def _nested(tool: CodeTool) -> NestedTool:
    return NestedTool(
        tool.tool_id,
        tool.key,
        tool.tool_description,
        tool.parameters_schema,
        lambda arguments, context: context.call_code(
            tool, with_integers(tool.parameters_schema, arguments)
        ),
    )
