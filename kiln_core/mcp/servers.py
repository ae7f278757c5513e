"""A runner's MCP servers: adding them, deciding who may use them, and offering their tools."""

import asyncio
import threading
from collections.abc import Callable, Container, Iterable, Mapping
from concurrent.futures import Future
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import partial
from typing import TYPE_CHECKING, Any

from kiln_core.base.background import shared_loop
from kiln_core.base.errors import KilnError, NotTrusted
from kiln_core.calls.nested_tools import ANY_ARGUMENTS, CallContext, NestedTool
from kiln_core.calls.tool_sources import ToolSource
from kiln_core.mcp.client_settings import entries_in
from kiln_core.mcp.definitions import define
from kiln_core.mcp.errors import BadServer
from kiln_core.mcp.target import Address, Launch, describe, identity, resolve
from kiln_core.store import NotFound, ToolServer
from kiln_core.store.names import to_kiln_name
from kiln_core.store.tool_ids import mcp_tool_id, parse_tool_id
from kiln_sandbox.remedies import Remedy

if TYPE_CHECKING:
    from kiln_core.calls.engine import Engine
    from kiln_core.mcp.connection import ListedTool, McpConnection


@dataclass(frozen=True)
class ServerStatus:
    """A server, with its tools or the reason why it offers none."""

    name: str
    target: str
    tools: list[NestedTool] = field(default_factory=list)
    problem: str | None = None
    saved: bool = False
    id: str = ""
    remedy: Remedy | None = None
    """The way to allow the server, if that is the problem."""


@dataclass(frozen=True)
class _HeldServer:
    """A server that was added or connected here, as it was defined at that time."""

    server: ToolServer
    connection: "McpConnection"
    typed: bool


@dataclass(frozen=True)
class PackedServer:
    """A server with its secrets, to hand to another process of ours. It must never be stored."""

    server: ToolServer
    typed: bool
    target: Launch | Address
    allowed: bool = False


class McpSource(ToolSource):
    """The source of MCP tools: those of the project's servers, or of those added to the runner."""

    def __init__(self, runner: "Engine") -> None:
        self._runner = runner
        self._loop = shared_loop()
        self._lock = threading.RLock()
        self._known: dict[str, _HeldServer] = {}
        self._allowed: dict[str, ToolServer] = {}
        self._closing: list[Future[None]] = []

    def add(self, name: str, entry: object, *, replace: bool = False) -> ServerStatus:
        """Connect to the server in one `mcpServers` entry, then save it in the project, if any.

        If it cannot be opened, this raises and changes nothing.
        """
        project = self._runner.project
        definition = define(entry, project.folder if project else None)
        server = ToolServer(
            name=to_kiln_name(name), type=definition.type, properties=definition.properties
        )
        if old := next((s for s in self._servers(tasks=True) if s.name == server.name), None):
            if old.type == "kiln_task":
                raise BadServer(f"A Kiln task is offered as {old.name!r}. Choose another name.")
            if not (replace or _same(old, server) or self._is_typed(old)):
                raise BadServer(
                    f"The project already has a server {old.name!r}: {describe(old)}\n"
                    "Use --replace (replace=True) to change it."
                )
            server.id = old.id
        for archived in [] if old else self._archived():
            if archived.name == server.name and (replace or _same(archived, server)):
                server.id = archived.id  # The tools that used it are mended.
        connection = _connection(server, self._target_finder(server, definition.secrets))
        try:
            self._loop.wait(connection.tools())
            if old and _same(old, server) and not definition.relative_paths:
                server = old
            elif project:
                server = project.servers.save(server, definition.relative_paths)
        except BaseException:
            self._loop.wait(connection.close())
            raise
        self._keep(_HeldServer(server, connection, typed=True))
        self._runner.catalog.forget_servers()
        return self._status(server)

    def add_all(
        self, settings: str | bytes | Mapping[str, Any], *, replace: bool = False
    ) -> list[ServerStatus]:
        """Add each server of a client's settings. One that fails has a `problem`."""
        statuses = []
        for name, entry in entries_in(settings).items():
            try:
                statuses.append(self.add(name, entry, replace=replace))
            except KilnError as error:
                statuses.append(ServerStatus(name, "", problem=f"Not added. {error}"))
        return statuses

    def remove(self, name: str) -> None:
        """Archive a server. As in Kiln, saved tools that already use it still can."""
        servers = {server.name: server for server in self._servers()}
        if (server := servers.get(to_kiln_name(name))) is None:
            raise NotFound.among("server", name, servers)
        known = self._known.get(server.id)
        if project := self._runner.project:
            server.properties = server.properties | {"is_archived": True}
            project.servers.save(server)
        else:
            self._known.pop(server.id, None)
        self._runner.catalog.forget_servers()
        if known:  # It keeps its secrets and its permission, and opens again if it is called.
            self._loop.wait(known.connection.close())

    def restore(self, id: str) -> ToolServer:
        """Bring back an archived server."""
        server = next((each for each in self._archived() if each.id == id), None)
        if server is None or self._runner.project is None:
            raise NotFound(f"The project has no archived server with the id {id}.")
        if any(other.name == server.name for other in self._servers(tasks=True)):
            raise BadServer(f"Another server is now called {server.name!r}. Archive that first.")
        server.properties = server.properties | {"is_archived": False}
        return self._runner.project.servers.save(server)

    def allow(self, server: ToolServer) -> None:
        """Let any code use this one server, for as long as its settings stay as they are here."""
        self._allowed[server.id] = server

    def statuses(
        self, connect: bool | Container[str] = False, archived: bool = False
    ) -> list[ServerStatus]:
        """Return each server with its tools, and with `archived` the archived ones too.

        `connect` opens the servers that may be opened, or those that it names, and lists afresh.
        """
        servers = self._servers() + (self._archived() if archived else [])
        asked = [
            s for s in servers if (connect if isinstance(connect, bool) else s.name in connect)
        ]
        problems = self._list(asked, refresh=True)
        statuses = [self._status(server, problems.get(server.id)) for server in servers]
        broken = self._runner.project.servers.problems if self._runner.project else []
        return statuses + [ServerStatus(p.path.parent.name, "", problem=str(p)) for p in broken]

    def choices(self) -> list[NestedTool]:
        """Return the tools of the servers that have been opened."""
        return [tool for status in self.statuses() for tool in status.tools]

    def by_id(self, tool_id: str) -> NestedTool | None:
        """Return a tool without opening its server. Until that is open, any arguments fit."""
        _, server_id, name = parse_tool_id(tool_id)
        if not (server := self._server(server_id)):
            return None
        tool = self._nested(server, name, self._listed(server).get(name))
        return replace(tool, id=tool_id)

    def describe(self, tool_id: str, from_disk: bool) -> NestedTool:
        """Open a tool's server, and return the tool with its real description and schema."""
        _, server_id, name = parse_tool_id(tool_id)
        if not (server := self._server(server_id)):
            raise NotFound(f"This project has no MCP server for {tool_id}.")
        tools = self._loop.wait(self._open(server, from_disk).tools())
        if name not in tools:
            raise NotFound.among(f"tool of {server.name}", name, tools)
        return self._nested(server, name, tools[name])

    def id_for(self, name: str) -> str | None:
        """Return the id of `tool` or `server.tool`, looking in the servers that may be opened."""
        servers = self._servers()
        if named := [server for server in servers if name.startswith(f"{server.name}.")]:
            servers, name = named[:1], name.removeprefix(f"{named[0].name}.")
        for refresh in (False, True):
            problems = self._list(servers, refresh)
            offering = [server for server in servers if name in self._listed(server)]
            if offering or problems:
                break
        if len(offering) > 1:
            choices = " or ".join(f"{server.name}.{name}" for server in offering)
            raise KilnError(f"Several MCP servers have a tool {name!r}. Use {choices}.")
        if problems and not offering:
            causes = "\n".join(map(str, problems.values()))
            untrusted = all(isinstance(problem, NotTrusted) for problem in problems.values())
            raise (NotTrusted if untrusted else KilnError)(
                f"No tool is called {name!r}, unless on a server that is not open.\n{causes}"
            )
        if not offering and (meant := [server for server in servers if server.name == name]):
            tools = ", ".join(self._listed(meant[0])) or "it has none"
            raise NotFound(f"{name} is an MCP server. Name the tools that you want of it: {tools}.")
        return _tool_id(offering[0], name) if offering else None

    def called_as(self, name: str) -> str:
        """Return the name by which code calls `tool` or `server.tool`. It may hold dots itself."""
        servers = self._servers()
        if named := [server for server in servers if name.startswith(f"{server.name}.")]:
            return name.removeprefix(f"{named[0].name}.")
        is_whole = any(name in self._listed(server) for server in servers)
        return name if is_whole else name.rpartition(".")[2]

    def identify(self, name: str) -> dict[str, str]:
        if server := next((each for each in self._servers() if each.name == name), None):
            known = self._current(server)
            with suppress(KilnError):
                target = (
                    known.connection.find_target() if known else self._target_finder(server, {})()
                )
                return {f"the MCP server {server.name}": identity(target)}
        return {}

    def pack(self, tool_ids: Iterable[str]) -> list[PackedServer]:
        """Return what a worker elsewhere needs to reach these tools' servers, and start none.

        One that is not trusted, or lacks a secret, is left out: the worker says so if it is called.
        """
        packed = []
        for id in {parse_tool_id(tool_id).owner for tool_id in tool_ids}:
            if server := self._server(id):
                with suppress(KilnError):
                    target = self._open(server, from_disk=False).find_target()
                    packed.append(
                        PackedServer(
                            server, self._is_typed(server), target, self._is_allowed(server)
                        )
                    )
        return packed

    def unpack(self, packed: Iterable[PackedServer]) -> None:
        for each in packed:
            connection = _connection(each.server, partial(replace, each.target))
            self._keep(_HeldServer(each.server, connection, each.typed))
            if each.allowed:
                self.allow(each.server)

    def close(self) -> None:
        with self._lock:
            closing = [self._loop.submit(k.connection.close()) for k in self._known.values()]
            closing += self._closing
            self._known, self._closing = {}, []
        for future in closing:
            future.result()

    def _servers(self, tasks: bool = False) -> list[ToolServer]:
        """Return the servers by name. With `tasks`, add the tasks that Kiln files among them."""
        if project := self._runner.project:
            found = [server for server in project.servers if tasks or server.type != "kiln_task"]
        else:
            found = [known.server for known in list(self._known.values())]
        return sorted(found, key=lambda server: server.name)

    def _archived(self) -> list[ToolServer]:
        servers = self._runner.project.servers.all() if self._runner.project else []
        return [each for each in servers if each.is_archived and each.type != "kiln_task"]

    def _is_allowed(self, server: ToolServer) -> bool:
        return server.id in self._allowed and _same(self._allowed[server.id], server)

    def _server(self, id: str) -> ToolServer | None:
        if project := self._runner.project:
            server = project.servers.by_id(id)
            return server if server and server.type != "kiln_task" else None
        known = self._known.get(id)
        return known.server if known else None

    def _current(self, server: ToolServer) -> _HeldServer | None:
        """Return the connection that we hold for a server, unless its file has changed since."""
        known = self._known.get(server.id)
        return known if known and _same(known.server, server) else None

    def _is_typed(self, server: ToolServer) -> bool:
        known = self._current(server)
        return known is not None and known.typed

    def _listed(self, server: ToolServer) -> dict[str, "ListedTool"]:
        known = self._current(server)
        return known.connection.known_tools if known else {}

    def _refusal(self, server: ToolServer, from_disk: bool) -> NotTrusted | None:
        typed = self._is_typed(server)
        if self._runner.trusted or self._is_allowed(server) or (typed and not from_disk):
            return None
        action = "start, outside the sandbox" if server.type == "local_mcp" else "contact"
        asking = "Code from the project's files asks" if typed else "The project's files ask"
        return NotTrusted(
            f"{asking} for the MCP server {server.name!r}. That would {action}:\n"
            f"    {describe(server)}\n",
            remedy=Remedy(
                "server", "To allow it, open the project with --trust (trust=True).", server.id
            ),
        )

    def _open(self, server: ToolServer, from_disk: bool) -> "McpConnection":
        """Return a server's connection. This is the only way to one, so trust is checked here."""
        with self._lock:
            if refusal := self._refusal(server, from_disk):
                raise refusal
            if (known := self._current(server)) is None:
                connection = _connection(server, self._target_finder(server, {}))
                self._keep(known := _HeldServer(server, connection, typed=False))
            return known.connection

    def _target_finder(
        self, server: ToolServer, secrets: Mapping[str, str]
    ) -> Callable[[], Launch | Address]:
        project = self._runner.project
        return partial(resolve, server, secrets, project.folder if project else None)

    def _keep(self, known: _HeldServer) -> None:
        with self._lock:
            if old := self._known.get(known.server.id):
                self._closing.append(self._loop.submit(old.connection.close()))
            self._known[known.server.id] = known

    def _list(self, servers: list[ToolServer], refresh: bool) -> dict[str, KilnError]:
        """Open and list servers side by side, and return the problems by server id."""
        problems: dict[str, KilnError] = {}

        async def list_one(server: ToolServer) -> None:
            try:
                await self._open(server, from_disk=False).tools(refresh)
            except KilnError as error:
                problems[server.id] = error

        async def list_all() -> None:
            await asyncio.gather(*map(list_one, servers))

        if servers:
            self._loop.wait(list_all())
        return problems

    def _status(self, server: ToolServer, problem: KilnError | None = None) -> ServerStatus:
        problem = problem or self._refusal(server, from_disk=False)
        tools = [self._nested(server, name, tool) for name, tool in self._listed(server).items()]
        return ServerStatus(
            server.name,
            describe(server),
            tools,
            str(problem or "") or None,
            bool(server.path),
            server.id,
            problem.remedy if problem else None,
        )

    def _nested(self, server: ToolServer, name: str, tool: "ListedTool | None") -> NestedTool:
        return NestedTool(
            _tool_id(server, name),
            name,
            (tool.description if tool else None) or f"A tool of the MCP server {server.name}.",
            tool.parameters_schema if tool else ANY_ARGUMENTS,
            partial(self._invoke, server, name),
            is_service=True,
        )

    def _invoke(
        self, server: ToolServer, name: str, arguments: dict[str, Any], context: CallContext
    ) -> Future[str]:
        context.used.add(f"mcp:{server.name}")

        async def call() -> str:  # The first `_open` imports the SDK, and `invoke` must not block.
            return await self._open(server, context.from_disk).call(name, arguments)

        return self._loop.submit(call())


def _connection(server: ToolServer, find_target: Callable[[], Launch | Address]) -> "McpConnection":
    from kiln_core.mcp.connection import McpConnection

    return McpConnection(server.name, find_target)


def _tool_id(server: ToolServer, name: str) -> str:
    return mcp_tool_id(server.type, server.id, name)


def _same(first: ToolServer, second: ToolServer) -> bool:
    def settings(server: ToolServer) -> dict[str, Any]:
        return {k: v for k, v in server.properties.items() if v and k != "is_archived"}

    return first.type == second.type and settings(first) == settings(second)
