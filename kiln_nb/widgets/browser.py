"""The workbench's first page: everything in the project, and the ways to add to it."""

from __future__ import annotations

import math
import os
from collections import Counter
from collections.abc import Mapping
from contextlib import suppress
from datetime import datetime
from typing import TYPE_CHECKING, Any, NamedTuple

from kiln_core import Project
from kiln_core.store import Artifact, LoadError, Problem
from kiln_core.views.markup import clip
from kiln_nb.display.view import View
from kiln_nb.widgets.desk import Desk
from kiln_nb.widgets.detail import detail_of
from kiln_nb.widgets.page import FieldError, Page
from kiln_nb.widgets.running import ArtifactPage
from kiln_nb.widgets.scorer_form import ScorerForm
from kiln_nb.widgets.servers import Servers
from kiln_nb.widgets.tool_form import ToolForm

if TYPE_CHECKING:
    from kiln_core.store.catalogue import Version
    from kiln_nb.session import Session

PAGE_ROWS = 50
# More tools are listed from their JSON alone, since reading code takes ten times as long.
MOST_READ = 2_000
KINDS = ("tool", "scorer", "world", "verifier")


class Entry(NamedTuple):
    """A row of the list. A draft has no `version`."""

    kind: str
    id: str
    key: str
    version: int
    is_archived: bool
    summary: str
    searched: str


def _entry(kind: str, of: Artifact | Version, said: Mapping[str, Any], version: int = 0) -> Entry:
    """`said` holds its fields."""
    scope = of.scope if isinstance(of, Artifact) else of.place.scope
    is_archived = not isinstance(of, Artifact) and of.archived
    scores = said["scores"] if kind == "scorer" else {}
    listed = ", ".join(f"{name} ({type})" for name, type in scores.items())
    texts = said.get("tool_description"), said.get("description"), listed, said.get("task")
    told = [str(text) for text in texts if text]
    searched = " ".join([of.key, of.id, str(said.get("name")), *told, *scope]).casefold()
    return Entry(kind, of.id, of.key, version, is_archived, told[0] if told else "", searched)


def _age(version: Version) -> float:
    with suppress(ValueError):
        return datetime.fromisoformat(str(version.entry.document.get("created_at"))).timestamp()
    return math.inf


class Browser(Page):
    template = "browser.html"

    def __init__(self, session: Session) -> None:
        super().__init__(session)
        self.values |= {"search": "", "kind": "", "archived": False, "folder": "", "trust": False}
        self.focus = "search"
        self.limit = PAGE_ROWS
        self.entries: list[Entry] = []
        self.problems: list[Problem] = []
        with self.reporting():
            self.reload()

    def reload(self, read_code: bool = False) -> None:
        project = self.session.project
        drafts = [bound.artifact for bound in self.session.defined.values() if not bound.is_saved]
        entries, problems = [_entry(draft.kind, draft, vars(draft)) for draft in drafts], []
        for collection in project.collections if project else ():
            kind, listing = collection.kind, collection.listing()
            loads = read_code or kind != "tool" or len(listing) <= MOST_READ
            problems += collection.problems_in(listing, loads)
            numbers = Counter[tuple[str, str]]()
            for each in sorted(listing, key=_age):
                with suppress(LoadError):  # It is among the problems.
                    each.entry.raise_if_unreadable()
                    said = vars(each.entry.load(collection.model)) if loads else each.entry.document
                    numbers[each.family] += 1
                    entries.append(_entry(kind, each, said, numbers[each.family]))
        self.entries = sorted(entries, key=lambda e: (e.version > 0, e.key, -e.version))
        self.problems = problems

    @property
    def unsaved(self) -> list[ArtifactPage]:
        return list(Desk.of(self.session).unsaved.values())

    def kinds(self) -> list[tuple[str, str]]:
        counts = Counter(e.kind for e in self.entries if not e.is_archived)
        named = [(kind, f"{kind.title()}s ({counts[kind]:,})") for kind in KINDS]
        return [("", f"All kinds ({counts.total():,})"), *named]

    def matching(self) -> list[Entry]:
        words, kind = self.values["search"].casefold().split(), self.values["kind"]
        return [
            entry
            for entry in self.entries
            if kind in ("", entry.kind)
            and (self.values["archived"] or not entry.is_archived)
            and all(word in entry.searched for word in words)
        ]

    def broken(self) -> list[tuple[str, str]]:
        """Each file with a problem that fits the search, and the cause."""
        words, project = self.values["search"].casefold().split(), self.session.project
        return [
            (os.path.relpath(problem.path, project.folder), problem.cause)
            for problem in self.problems
            if project and all(word in f"{problem.name} {problem}".casefold() for word in words)
        ]

    def static(self) -> View:
        project, current = self.session.project, self.matching()
        names = {
            f"{kind.title()}s": clip(", ".join(e.key for e in current if e.kind == kind))
            for kind in KINDS
        }
        title = project.name if project else "No project is open"
        notes = ["Run this cell to use the workbench."]
        return View(title, [("workbench", "muted")], facts=names, notes=notes)

    def edited(self, name: str) -> None:
        self.limit = PAGE_ROWS

    def on_more(self) -> None:
        self.limit += 4 * PAGE_ROWS

    def on_reload(self) -> None:
        self.reload(read_code=True)

    def on_open(self, id: str = "") -> None:
        """Open an entry, or the first that fits the search."""
        for entry in self.matching():
            if id in ("", entry.id):
                name = entry.id if entry.version else entry.key
                self.go_to(detail_of(self.session, self.session.find(name, entry.kind)))
                return

    def on_new_tool(self) -> None:
        self.go_to(ToolForm(self.session))

    def on_new_scorer(self) -> None:
        self.go_to(ScorerForm(self.session))

    def on_servers(self) -> None:
        self.go_to(Servers(self.session))

    def on_resume(self, id: str) -> None:
        if page := Desk.of(self.session).unsaved.get(id):
            page.reload()
            self.go_to(page)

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
            if self.form:
                self.form.follow_session()
            self.reload()
