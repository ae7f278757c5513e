"""Choosing the tools that an artifact may call."""

from __future__ import annotations

from typing import NamedTuple

from kiln_core.store import Artifact
from kiln_nb.widgets.page import Page

SHOWN = 30
PREFIX = "use "


class Choice(NamedTuple):
    entry: str
    """What `uses` takes: an id, or the name of a draft."""
    name: str
    description: str

    @property
    def field(self) -> str:
        return PREFIX + self.entry


class Picker:
    def __init__(self, page: Page, start: Artifact | None) -> None:
        self.page = page
        page.values["find tool"] = ""
        for entry in (*start.tool_allowlist, *start.uses) if start else ():
            self.choose(entry)
        self.reload()

    def choose(self, entry: str) -> None:
        self.page.values[PREFIX + entry] = True

    def chosen(self) -> list[str]:
        ticked = (field for field, value in self.page.values.items() if value is True)
        return [field.removeprefix(PREFIX) for field in ticked if field.startswith(PREFIX)]

    def reload(self) -> None:
        catalog = self.page.session.runner.catalog
        by_name = {*catalog.drafts, *catalog.provided}
        offered = [
            Choice(tool.name if tool.name in by_name else tool.id, tool.name, tool.description)
            for tool in catalog.choices()
        ]
        known, kept = {choice.entry for choice in offered}, []
        for entry in self.chosen():
            if entry not in known:  # Such as an archived version, which stays until it is unticked.
                with self.page.reporting():
                    kept.append(Choice(entry, catalog.by_name(entry).name, entry))
        chosen = set(self.chosen())
        self.choices = sorted(kept + offered, key=lambda choice: choice.entry not in chosen)

    def shown(self, own_name: str) -> list[Choice]:
        """What is ticked, and the first of the rest that fit the search."""
        words, chosen = self.page.values["find tool"].casefold().split(), set(self.chosen())
        fitting = [
            choice.entry
            for choice in self.choices
            if choice.name != own_name
            and all(word in f"{choice.name} {choice.description}".casefold() for word in words)
        ]
        wanted = chosen | set(fitting[:SHOWN])
        return [choice for choice in self.choices if choice.entry in wanted]
