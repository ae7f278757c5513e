"""The project's MCP servers: adding, allowing, archiving and restoring them, and their tools."""

from __future__ import annotations

import time
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, Any

from kiln_core.authoring.consequences import listed, users_of_server
from kiln_core.base.words import counted
from kiln_core.mcp.client_settings import entries_in
from kiln_core.mcp.definitions import entry_from
from kiln_core.store import ToolServer, to_kiln_name
from kiln_nb.widgets.page import Button, FieldError, Frame, Page
from kiln_nb.widgets.remedies import ask_to_allow_server
from kiln_sandbox import Cancel

if TYPE_CHECKING:
    from kiln_core.mcp.servers import McpSource, ServerStatus

EMPTY = {"server name": "", "target": "", "variables": "", "settings": ""}


class ServersPage(Page):
    """The servers' page. Nothing typed here is kept or echoed, since any of it may be a secret."""

    template = "servers.html"

    def __init__(self, frame: Frame, back: Page | None = None) -> None:
        super().__init__(frame)
        self.back, self.tab, self.focus = back, "add", "server name"
        self.values |= EMPTY
        #: Changes once a server is added, which empties the fields that the kernel never echoes.
        self.added = 0
        self.statuses: list[ServerStatus] = []
        self.archived: list[ToolServer] = []
        self.checked_at = time.strftime("%H:%M")
        self._failures: dict[str, ServerStatus] = {}
        with self.reporting():
            if connected := [status.name for status in self.source.statuses() if status.tools]:
                self._ask(connected)

    @property
    def source(self) -> McpSource:
        return self.session.runner.catalog.servers

    def reload(self) -> None:
        project = self.session.project
        self.statuses = [self._failures.get(each.name, each) for each in self.source.statuses()]
        servers = project.servers.all() if project else []
        self.archived = [each for each in servers if each.is_archived and each.type != "kiln_task"]

    def _ask(self, names: list[str] | bool) -> None:
        """Ask these servers, or all, for their tools: only an answer shows that one is there."""
        source = self.source

        def show(statuses: list[ServerStatus]) -> None:
            self._failures = {
                s.name: replace(s, tools=[]) for s in statuses if s.problem and not s.remedy
            }
            self.checked_at = time.strftime("%H:%M")
            self.reload()

        self.start("connect", lambda cancel: partial(show, source.statuses(connect=names)))

    def on_back(self) -> None:
        if self.back:
            self.frame.show(self.back).reload()

    def on_connect(self) -> None:
        self._ask(True)

    def on_allow(self, id: str) -> None:
        ask_to_allow_server(self, id)

    def on_add(self) -> None:
        if not (name := self.values["server name"].strip()):
            raise FieldError("server name", "Give the server a name.")
        with self.reporting("target"):
            entry = entry_from(self.values["target"].strip())
        if self.errors:
            return
        lines = [line for line in self.values["variables"].splitlines() if line.strip()]
        if not all("=" in line for line in lines):
            raise FieldError("variables", "Write each line as NAME=VALUE.")
        pairs = (line.split("=", 1) for line in lines)
        entry["headers" if "url" in entry else "env"] = {k.strip(): v.strip() for k, v in pairs}
        self._add("target", [name], lambda: [self.source.add(name, entry, replace=True)])

    def on_import(self) -> None:
        settings = self.values["settings"]
        with self.reporting("settings"):
            add_all = partial(self.source.add_all, settings, replace=True)
            self._add("settings", list(entries_in(settings)), add_all)

    def _add(self, field: str, names: list[str], add: Callable[[], list[ServerStatus]]) -> None:
        def work(cancel: Cancel) -> Any:
            with self.reporting(field):
                return partial(self._added, add())

        start, wanted = partial(self.start, "connect", work), set(map(to_kiln_name, names))
        said = [
            f"A server is already named {status.name}: {status.target}{self._users(status.id)}"
            for status in self.source.statuses(archived=True)
            if status.name in wanted
        ]
        if said:
            self.tell("\n".join(said), "warn", Button("Replace it", start, True))
        else:
            start()

    def _users(self, id: str) -> str:
        users = users_of_server(self.session.project, id) if self.session.project else []
        return f"\nThese call its tools: {listed(users)}." if users else ""

    def _added(self, statuses: list[ServerStatus]) -> None:
        for status in statuses:
            if status.problem:
                self.tell(f"{status.name}: {status.problem}", "bad")
            else:
                self._failures.pop(status.name, None)
                self.tell(f"Added {status.name}, with {counted(len(status.tools), 'tool')}.")
        if not any(status.problem for status in statuses):
            self.values |= EMPTY
            self.added += 1
        self.reload()

    def on_remove(self, id: str) -> None:
        name = next(status.name for status in self.statuses if status.id == id)

        def archive() -> None:
            self.source.remove(name)
            self.reload()
            self.tell(f"Archived {name}." if self.session.project else f"Removed {name}.")

        if users := self._users(id):
            effect = "They keep it, and it can be restored. No other tool can pick it meanwhile."
            question = f"Archive {name}?{users} {effect}"
            self.tell(question, "warn", Button("Yes, archive it", archive, True))
        else:
            archive()

    def on_restore(self, id: str) -> None:
        self.tell(f"Restored {self.source.restore(id).name}.")
        self.reload()
