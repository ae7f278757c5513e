"""The workbench's first page: everything in the project, and the ways to add to it."""

from __future__ import annotations

import os
from collections import Counter, defaultdict
from typing import TYPE_CHECKING, NamedTuple

from kiln_core import Project
from kiln_core.markup import clip
from kiln_core.store import Artifact, CodeScorer, CodeTool, Problem
from kiln_nb.display.view import View
from kiln_nb.widgets.desk import Desk
from kiln_nb.widgets.detail import detail_of
from kiln_nb.widgets.page import FieldError, Page
from kiln_nb.widgets.running import ArtifactPage
from kiln_nb.widgets.scorer_form import ScorerForm
from kiln_nb.widgets.servers import Servers
from kiln_nb.widgets.tool_form import ToolForm

if TYPE_CHECKING:
    from kiln_nb.session import Session

PAGE_ROWS = 50
KINDS = ("tool", "scorer", "world", "verifier")


class Entry(NamedTuple):
    artifact: Artifact
    key: str
    version: int
    summary: str
    searched: str


def _entry(artifact: Artifact, version: int) -> Entry:
    summary = artifact.description or getattr(artifact, "task", None) or ""
    if isinstance(artifact, CodeTool):
        summary = artifact.tool_description
    elif isinstance(artifact, CodeScorer):
        scores = ", ".join(f"{name} ({type})" for name, type in artifact.scores.items())
        summary = artifact.description or scores
    key = artifact.key
    words = key, artifact.name, artifact.id, summary, artifact.description or "", *artifact.scope
    return Entry(artifact, key, version, summary, " ".join(words).casefold())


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

    def reload(self) -> None:
        project = self.session.project
        drafts = [bound.artifact for bound in self.session.defined.values() if not bound.is_saved]
        entries, problems = [_entry(draft, 0) for draft in drafts], []
        for collection in project.collections if project else ():
            families = defaultdict(list)
            for artifact in collection.all():
                families[artifact.scope, artifact.key].append(artifact)
            for versions in families.values():
                versions.sort(key=lambda artifact: artifact.created_at)
                entries += [_entry(each, number) for number, each in enumerate(versions, 1)]
            problems += collection.problems
        self.entries = sorted(entries, key=lambda e: (e.version > 0, e.key, -e.version))
        self.problems = problems

    @property
    def unsaved(self) -> list[ArtifactPage]:
        return list(Desk.of(self.session).unsaved.values())

    def kinds(self) -> list[tuple[str, str]]:
        counts = Counter(e.artifact.kind for e in self.entries if not e.artifact.is_archived)
        named = [(kind, f"{kind.title()}s ({counts[kind]:,})") for kind in KINDS]
        return [("", f"All kinds ({counts.total():,})"), *named]

    def matching(self) -> list[Entry]:
        words, kind = self.values["search"].casefold().split(), self.values["kind"]
        return [
            entry
            for entry in self.entries
            if kind in ("", entry.artifact.kind)
            and (self.values["archived"] or not entry.artifact.is_archived)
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
            f"{kind.title()}s": clip(", ".join(e.key for e in current if e.artifact.kind == kind))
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
        self.reload()

    def on_open(self, id: str = "") -> None:
        """Open an entry, or the first that fits the search."""
        for entry in self.matching():
            if id in ("", entry.artifact.id):
                self.go_to(detail_of(self.session, entry.artifact))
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
                self.form.follow_project()
            self.reload()
