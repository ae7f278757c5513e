"""The project's MCP servers: adding them, importing them, and seeing their tools."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import TYPE_CHECKING, Any

from kiln_core.mcp.definitions import entry_from
from kiln_nb.widgets.page import FieldError, Page
from kiln_sandbox import Cancel

if TYPE_CHECKING:
    from kiln_core.mcp.servers import McpSource, ServerStatus
    from kiln_nb.session import Session

EMPTY = {"server name": "", "target": "", "variables": "", "settings": "", "replace": False}


class Servers(Page):
    template = "servers.html"

    def __init__(self, session: Session, back: Page | None = None) -> None:
        super().__init__(session)
        self.back, self.tab, self.focus = back, "add", "server name"
        self.values |= EMPTY
        #: Changes once a server is added, which empties the fields that the kernel never echoes.
        self.added = 0
        self.statuses: list[ServerStatus] = []
        with self.reporting():
            self.reload()

    @property
    def source(self) -> McpSource:
        source: McpSource = self.session.runner.catalog.servers
        return source

    def reload(self) -> None:
        self.statuses = self.source.statuses()

    def on_back(self) -> None:
        if self.back:
            self.back.reload()
            self.go_to(self.back)

    def on_connect(self) -> None:
        source = self.source
        self.start("connect", lambda _: partial(setattr, self, "statuses", source.statuses(True)))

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
        add = partial(self.source.add, name, entry, replace=self.values["replace"])
        self._add("target", lambda: [add()])

    def on_import(self) -> None:
        settings, replace = self.values["settings"], self.values["replace"]
        self._add("settings", partial(self.source.add_all, settings, replace=replace))

    def _add(self, field: str, add: Callable[[], list[ServerStatus]]) -> None:
        def work(cancel: Cancel) -> Any:
            with self.reporting(field):
                return partial(self._added, add())

        self.start("connect", work)

    def _added(self, statuses: list[ServerStatus]) -> None:
        for status in statuses:
            if status.problem:
                self.tell(f"{status.name}: {status.problem}", "bad")
            else:
                count = len(status.tools)
                self.tell(f"Added {status.name}, with {count} tool{'s' * (count != 1)}.")
        if not any(status.problem for status in statuses):
            self.values |= EMPTY
            self.added += 1
        self.reload()

    def on_remove(self, name: str) -> None:
        self.source.remove(name)
        self.reload()
        self.tell(f"Archived {name}. Saved tools that already use it still can.")
