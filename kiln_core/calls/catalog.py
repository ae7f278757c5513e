"""Every tool that a runner knows, found by id for saved artifacts and by name for drafts."""

import contextlib
import json
import threading
from collections.abc import Iterable
from difflib import get_close_matches
from typing import TYPE_CHECKING, Any, NamedTuple, TypeVar

from kiln_core.base.errors import KilnError
from kiln_core.base.json_schema import argument_problem
from kiln_core.calls.allowed import Allowed
from kiln_core.calls.nested_tools import (
    ANY_ARGUMENTS,
    ARITHMETIC,
    CallContext,
    NestedTool,
    Reply,
    needs_the_app,
)
from kiln_core.store import CODE_TOOL_PREFIX, Artifact, CodeTool, NotFound
from kiln_sandbox import surface

if TYPE_CHECKING:
    from kiln_core.llm.source import ModelSource
    from kiln_core.mcp.source import McpSource
    from kiln_core.runner import Runner

A = TypeVar("A", bound=Artifact)
_BUILT_IN = {tool.name: tool.id for tool in ARITHMETIC} | {
    name: f"kiln_tool::{name}" for name in ("llm", "llm_judge", "call_kiln_api")
}


class Choice(NamedTuple):
    id: str
    name: str
    description: str


class Catalog:
    def __init__(self, runner: "Runner") -> None:
        self.runner = runner
        self.drafts: dict[str, CodeTool] = {}
        self.provided: dict[str, NestedTool] = {}
        self._servers: McpSource | None = None
        self._models: ModelSource | None = None
        self._on_servers: dict[str, str] = {}
        self._lock = threading.Lock()

    # These two are made at first use: their imports would slow every start.
    @property
    def servers(self) -> "McpSource":
        """The MCP servers."""
        from kiln_core.mcp.source import McpSource

        with self._lock:
            self._servers = self._servers or McpSource(self.runner)
            return self._servers

    @property
    def models(self) -> "ModelSource":
        """`llm` and `llm_judge`."""
        from kiln_core.llm.source import ModelSource

        with self._lock:
            self._models = self._models or ModelSource(self.runner)
            return self._models

    def close(self) -> None:
        with self._lock:
            sources, self._servers, self._models = (self._servers, self._models), None, None
        for source in sources:
            if source:
                source.close()

    def provide(self, tools: Iterable[NestedTool]) -> None:
        """Let these answer to their names, in place of any real tool, for code allowed the name."""
        self.provided |= {tool.name: tool for tool in tools}

    def withdraw(self, tools: Iterable[NestedTool]) -> None:
        for tool in tools:
            if self.provided.get(tool.name) is tool:
                del self.provided[tool.name]

    def forget_servers(self) -> None:
        """Look for names afresh, since a server has been added or removed."""
        self._on_servers = {}

    def code_tool(self, name: str) -> CodeTool | None:
        project = self.runner.project
        return self.drafts.get(name) or (project.tools.get(name) if project else None)

    def knows(self, name: str) -> bool:
        """Whether the name means a tool, as far as can be told without asking a server."""
        if name in _BUILT_IN or name in self.provided or name in self._on_servers:
            return True
        try:
            return self.code_tool(name) is not None
        except KilnError:  # It is there, but broken or there twice.
            return True

    def by_id(self, tool_id: str) -> NestedTool | None:
        """None when there is no such tool. A broken one raises a KilnError."""
        if tool_id.startswith(CODE_TOOL_PREFIX):
            tool = self._code_by_id(tool_id)
            return _nested(tool) if tool else None
        if arithmetic := next((tool for tool in ARITHMETIC if tool.id == tool_id), None):
            return arithmetic
        if tool_id.startswith("mcp::"):
            return self.servers.by_id(tool_id)
        if tool_id.startswith("kiln_tool::llm"):
            return next((tool for tool in self.models.tools if tool.id == tool_id), None)
        name = self._name_in_app(tool_id)
        return needs_the_app(tool_id, name) if name else None

    def _code_by_id(self, tool_id: str) -> CodeTool | None:
        id, project = tool_id.removeprefix(CODE_TOOL_PREFIX), self.runner.project
        saved = project.tools.by_id(id) if project else None
        return saved or next((d for d in self.drafts.values() if d.id == id and not d.path), None)

    def _name_in_app(self, tool_id: str) -> str | None:
        project, id = self.runner.project, tool_id.rpartition("::")[2]
        if project and tool_id.startswith("kiln_task::"):
            server = project.servers.by_id(id)
            return server.properties.get("name") if server else None
        if project and tool_id.startswith("kiln_tool::rag::"):
            for file in project.folder.glob("rag_configs/*/rag_config.kiln"):
                with contextlib.suppress(OSError, ValueError, AttributeError):
                    if (config := json.loads(file.read_bytes())).get("id") == id:
                        return str(config.get("tool_name"))
        return id if id == "call_kiln_api" else None

    def by_name(self, name: str) -> NestedTool:
        """The tool that a draft's name means now. One not found yet is looked for when called."""
        if "::" not in name and (tool := self.code_tool(name)):
            return _nested(tool)
        tool_id = name if "::" in name else _BUILT_IN.get(name) or self._on_servers.get(name)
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
            self.servers.called_as(name) if "." in name else name,
            "Not found yet.",
            ANY_ARGUMENTS,
            lambda arguments, context: context.in_thread(lambda: find_and_call(arguments, context)),
        )

    def id_for(self, name: str) -> str:
        """May connect to servers, so it is asked last."""
        if tool_id := name if "::" in name else _BUILT_IN.get(name):
            if self.by_id(tool_id) is None:
                raise NotFound(f"No tool has the id {tool_id}.")
            return tool_id
        if tool_id := self.servers.id_for(name):
            self._on_servers[name] = tool_id
            return tool_id
        near = get_close_matches(name, [tool.name for tool in self.choices()], n=3)
        hint = f"Did you mean {' or '.join(near)}?" if near else "Define it, or stub it in a test."
        raise NotFound(f"No tool is called {name!r}. {hint}")

    def choices(self) -> list[Choice]:
        """What a draft could use, for pickers. No code is read."""
        project = self.runner.project
        code = {
            v.key: Choice(
                CODE_TOOL_PREFIX + v.id, v.key, str(v.entry.document.get("tool_description"))
            )
            for v in (project.tools.listing() if project else ())
            if not v.archived and v.key not in self.drafts
        }
        others = [*map(_nested, self.drafts.values()), *ARITHMETIC, *self.models.tools]
        others += [*self.servers.choices(), *self.provided.values()]
        return [*code.values(), *(Choice(tool.id, tool.name, tool.description) for tool in others)]

    def pin(self, artifact: A) -> A:
        """A copy that names its tools by id, as a saved artifact has to."""
        if not artifact.uses:
            return artifact
        ids = [*artifact.tool_allowlist, *(self._saved_id(artifact, n) for n in artifact.uses)]
        return artifact.changed(tool_allowlist=list(dict.fromkeys(ids)), uses=())

    def _saved_id(self, caller: Artifact, name: str) -> str:
        if caller.kind == "tool" and name == caller.key:
            raise KilnError(f"A saved tool cannot use itself. Take {name} out of --uses.")
        project, draft = self.runner.project, self.drafts.get(name)
        saved = project.tools.get(name) if project and "::" not in name else None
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
        """For `--uses`: a name wherever it would lead back to the same id, and else the id."""
        return [*map(self._name_for, artifact.tool_allowlist), *artifact.uses]

    def _name_for(self, tool_id: str) -> str:
        with contextlib.suppress(KilnError):
            if tool_id.startswith(CODE_TOOL_PREFIX):
                tool = self._code_by_id(tool_id)
                return tool.key if tool and not tool.is_archived else tool_id
            for name, known in (*_BUILT_IN.items(), *self._on_servers.items()):
                if known == tool_id and self.code_tool(name) is None:
                    return name
        return tool_id

    def stale(self, artifact: Artifact) -> list[tuple[CodeTool, CodeTool]]:
        """The superseded tools that it still names, each with its current version."""
        found = []
        for tool_id in artifact.tool_allowlist:
            if tool_id.startswith(CODE_TOOL_PREFIX) and (project := self.runner.project):
                with contextlib.suppress(KilnError):
                    old = self._code_by_id(tool_id)
                    if old and old.is_archived and (current := project.tools.current(old)):
                        found.append((old, current))
        return found

    def check(
        self, artifact: Artifact, name: str, args: tuple[Any, ...], kwargs: dict[str, Any]
    ) -> NestedTool:
        """Raise what the sandbox would for this call, starting nothing."""
        arguments = json.loads(surface.check_json(name, kwargs))
        return Allowed(self, artifact).check(name, arguments, bool(args))

    def list_tools(self, artifact: Artifact) -> list[dict[str, Any]]:
        return Allowed(self, artifact).declarations()


def _nested(tool: CodeTool) -> NestedTool:
    return NestedTool(
        tool.tool_id,
        tool.key,
        tool.tool_description,
        tool.parameters_schema,
        lambda arguments, context: context.call_code(tool, arguments),
    )
