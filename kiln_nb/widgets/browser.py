"""The workbench's first page: everything in the project, and the ways to add to it."""

from __future__ import annotations

import os
from collections import Counter
from collections.abc import Iterator, Mapping
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

from kiln_core import Project
from kiln_core.store import Artifact, LoadError, Problem, history
from kiln_core.store.index import allowlist_in
from kiln_core.store.names import is_same_name
from kiln_core.store.tool_ids import parse_tool_id
from kiln_core.views.markup import clip
from kiln_nb.display.card_builder import CardBuilder
from kiln_nb.widgets.offers import UnsavedOffers
from kiln_nb.widgets.page import FieldError, Frame, Notice, Page

if TYPE_CHECKING:
    from kiln_core.store.lookup import Version

PAGE_ROWS = 50
# More tools are listed from their JSON alone, since reading code takes ten times as long.
MOST_READ = 2_000
# Past this many versions, a file that is edited in place is noticed only by Refresh.
MOST_WATCHED = 200
KINDS = ("tool", "scorer", "world", "verifier")


class ListRow(NamedTuple):
    """A row of the list. A draft has no `version`."""

    kind: str
    id: str
    key: str
    name: str
    """Its display name, if that says more than its key."""
    version: int
    is_archived: bool
    summary: str
    searched: str
    fault: str = ""


def _row(kind: str, of: Artifact | Version, fields: Mapping[str, Any], version: int = 0) -> ListRow:
    scope = of.scope if isinstance(of, Artifact) else of.place.scope
    is_archived = not isinstance(of, Artifact) and of.archived
    scores = fields["scores"] if kind == "scorer" else {}
    listed = ", ".join(f"{name} ({type})" for name, type in scores.items())
    texts = fields.get("tool_description"), fields.get("description"), listed, fields.get("task")
    told, name = [str(text) for text in texts if text], str(fields.get("name"))
    searched = " ".join([of.key, of.id, name, *told, *scope]).casefold()
    name, summary = "" if is_same_name(name, of.key) else name, told[0] if told else ""
    return ListRow(kind, of.id, of.key, name, version, is_archived, summary, searched)


class BrowserPage(Page):
    template = "browser.html"

    def __init__(self, frame: Frame) -> None:
        super().__init__(frame)
        self.values |= {"search": "", "kind": "", "archived": False, "folder": "", "trust": False}
        self.focus = "search"
        self.limit = PAGE_ROWS
        self.rows: list[ListRow] = []
        self.problems: list[Problem] = []
        self.unsaved_offers = UnsavedOffers(self, lambda text: True)
        self._files: list[Path] = []

    def watched(self) -> Iterator[Path]:
        yield from super().watched()
        if project := self.session.project:
            yield from (project.folder / name for name in ("code_tools", "tasks", "worlds"))
            yield from self._files

    def catch_up(self) -> bool:
        return super().catch_up() | self.unsaved_offers.catch_up()

    def reload(self, read_code: bool = False) -> None:
        project = self.session.project
        rows = [_row(draft.kind, draft, vars(draft)) for draft in self.session.drafts()]
        listings = {each: each.listing() for each in project.collections} if project else {}
        present = {("code", v.id) for v in listings[project.tools]} if project else set()
        present |= {("mcp", server.id) for server in project.servers.all()} if project else set()
        self.problems, self._files = [], []
        for collection, listing in listings.items():
            kind = collection.kind
            loads = read_code or kind != "tool" or len(listing) <= MOST_READ
            self.problems += collection.problems_in(listing, loads)
            for versions in history.histories(listing).values():
                numbers = history.numbers(versions)
                has_rivals = sum(not version.archived for version in versions) > 1
                for each in versions:
                    with suppress(LoadError):  # It is among the problems.
                        each.entry.raise_if_unreadable()
                        entry = each.entry
                        fields = vars(entry.load(collection.model)) if loads else entry.document
                        fault = "" if each.archived else _fault(each, present, has_rivals)
                        rows.append(
                            _row(kind, each, fields, numbers[each.id])._replace(fault=fault)
                        )
            for each in listing if sum(map(len, listings.values())) <= MOST_WATCHED else ():
                code = each.path.with_name(collection.model.code_file)
                self._files += [each.path.parent.parent, each.path.parent, each.path, code]
        self.rows = sorted(rows, key=lambda row: (row.version > 0, row.key, -row.version))

    def banners(self) -> Iterator[Notice]:
        return self.unsaved_offers.banners()

    def kinds(self) -> list[tuple[str, str]]:
        counts = Counter(row.kind for row in self.rows if not row.is_archived)
        named = [(kind, f"{kind.title()}s ({counts[kind]:,})") for kind in KINDS]
        return [("", f"All kinds ({counts.total():,})"), *named]

    def matching(self) -> list[ListRow]:
        words, kind = self.values["search"].casefold().split(), self.values["kind"]
        return [
            row
            for row in self.rows
            if kind in ("", row.kind)
            and (self.values["archived"] or not row.is_archived)
            and all(word in row.searched for word in words)
        ]

    def broken(self) -> list[tuple[str, str]]:
        """Return each file with a problem that fits the search, and the cause."""
        words, project = self.values["search"].casefold().split(), self.session.project
        to_merge = {row.key for row in self.rows if row.fault == TO_MERGE}
        return [
            (os.path.relpath(problem.path, project.folder), problem.cause)
            for problem in self.problems
            if project
            and not (problem.name in to_merge and "git merge" in problem.cause)
            and all(word in f"{problem.name} {problem}".casefold() for word in words)
        ]

    def static(self) -> CardBuilder:
        project, current = self.session.project, self.matching()
        names = {
            f"{kind.title()}s": clip(", ".join(row.key for row in current if row.kind == kind))
            for kind in KINDS
        }
        title = project.name if project else "No project is open"
        notes = ["Run this cell to use the workbench."]
        return CardBuilder(title, [("workbench", "muted")], facts=names, notes=notes)

    def edited(self, name: str) -> None:
        self.limit = PAGE_ROWS

    def on_more(self) -> None:
        self.limit += 4 * PAGE_ROWS

    def on_reload(self) -> None:
        self.reload(read_code=True)

    def on_open(self, id: str = "") -> None:
        """Open the row with this id, even if it was saved over since, or else the first row."""
        shown = self.matching()
        for row in shown if not id else (row for row in self.rows if row.id == id):
            found = self.session.find(row.id if row.version else row.key, row.kind)
            self.frame.open_artifact(found, pinned=row.is_archived and row in shown)
            return

    def on_new(self, kind: str) -> None:
        self.frame.open_form(kind)

    def on_servers(self) -> None:
        self.frame.open_servers()

    def on_project(self) -> None:
        session = self.session
        with self.reporting("folder"):
            if not (folder := self.values["folder"].strip()):
                raise FieldError("folder", "Name a folder. It is made if it does not exist.")
            project = Project.open(folder, create=True, trust=self.values["trust"])
            session.open(project, session.runner.grants, session.runner.limits)
            session.bind_saved()
            session.shell.user_ns.setdefault("project", project)
            self.tell(f"{'Created' if project.created else 'Opened'} {project.folder}.")
            self.catch_up()


TO_MERGE = "two current versions"


def _fault(version: Version, present: set[tuple[str, str]], has_rivals: bool) -> str:
    """Say what is wrong with a current version. `present` are the project's tools and servers."""
    for id in allowlist_in(version.entry.document):
        kind, owner, _ = parse_tool_id(str(id))
        if kind in ("code", "mcp") and (kind, owner) not in present:
            return "calls a missing tool"
    return TO_MERGE if has_rivals else ""
