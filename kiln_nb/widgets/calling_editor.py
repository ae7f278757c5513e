"""The part of a tool's or a scorer's form in which the tools that it may call are chosen."""

from __future__ import annotations

from typing import Any, NamedTuple

from kiln_core.store import Artifact
from kiln_core.store.tool_ids import parse_tool_id
from kiln_nb.display.cards import spell_tool
from kiln_nb.widgets.editing import Editor
from kiln_nb.widgets.page import Button
from kiln_sandbox.remedies import Remedy

SHOWN = 30
PREFIX = "use "


class PickedTool(NamedTuple):
    """A row of the list. `entry` is what `uses` takes: an id, or the name of a draft."""

    entry: str
    name: str
    note: str
    description: str

    @property
    def field(self) -> str:
        return PREFIX + self.entry


class CallingEditor(Editor):
    """The form of a tool or a scorer, whose code may call the tools that are ticked in a list."""

    def prepare(self) -> None:
        self.values["find tool"] = ""
        self._rows: list[PickedTool] = []

    def fill(self, artifact: Any) -> None:
        super().fill(artifact)
        self.values |= {PREFIX + entry: False for entry in self.uses()}
        self.values["reuse"] = bool(artifact and artifact.reuse)
        for entry in (*artifact.tool_allowlist, *artifact.uses) if artifact else ():
            self.values[PREFIX + entry] = True

    def uses(self) -> list[str]:
        ticked = (field for field, value in self.values.items() if value is True)
        return [field.removeprefix(PREFIX) for field in ticked if field.startswith(PREFIX)]

    def settings(self) -> dict[str, Any]:
        own = {"uses": self.uses(), "reuse": bool(self.values["reuse"]), "probe": False}
        return super().settings() | own

    def reload(self) -> None:
        super().reload()
        runner, chosen = self.session.runner, self.uses()
        by_name = {*runner.catalog.drafts, *runner.catalog.provided}
        rows = {}
        for tool in runner.catalog.choices():
            entry = tool.name if tool.name in by_name else tool.id
            note = spell_tool(entry, runner)[1] if parse_tool_id(entry).kind == "mcp" else ""
            rows[entry] = PickedTool(entry, tool.name, note, tool.description)
        for entry in chosen:  # Such as an archived version, which stays until it is unticked.
            rows.setdefault(entry, PickedTool(entry, *spell_tool(entry, runner), ""))
        self._rows = sorted(rows.values(), key=lambda row: row.entry not in chosen)

    def edited(self, name: str) -> None:
        super().edited(name)
        if name.startswith(PREFIX) and self.values[name]:
            self.allow(name.removeprefix(PREFIX))

    def allow(self, entry: str) -> None:
        """Tick a tool, and untick any other of its name, since code could not tell them apart."""
        names = {row.name for row in self._rows if row.entry == entry}
        self.values |= {row.field: False for row in self._rows if row.name in names}
        self.values[PREFIX + entry] = True

    def listed_tools(self) -> list[PickedTool]:
        """Return what is ticked, and the first of the rest that fit the search."""
        words = self.values["find tool"].casefold().split()
        own_names = {self.key, *(base.key for base in self.bases)} if self.kind == "tool" else ()
        fitting = [
            row.entry
            for row in self._rows
            if row.name not in own_names
            and all(word in f"{row.name} {row.note} {row.description}".casefold() for word in words)
        ]
        wanted = {*self.uses(), *fitting[:SHOWN]}
        return [row for row in self._rows if row.entry in wanted]

    def buttons_for(self, remedy: Remedy, artifact: Artifact | None = None) -> list[Button]:
        if remedy.action != "use" or (artifact and artifact.key != self.key):
            return super().buttons_for(remedy, artifact)

        def allow(row: PickedTool) -> Button:
            def tick() -> None:
                self.allow(row.entry)
                self.tell(f"{row.name} is now ticked under “Tools it may call”.")

            return Button(f"Let it call {row.name}{row.note and f' ({row.note})'}", tick)

        return [allow(row) for row in self._rows if row.name == remedy.target]

    def on_servers(self) -> None:
        self.frame.open_servers(back=self)
