"""What the forms for tools and scorers share: settings, code, and saving."""

from __future__ import annotations

import builtins
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, Any

from kiln_core import authoring
from kiln_core.authoring import CodeError
from kiln_core.calls.results import CallFailed
from kiln_core.store import Artifact, Conflict, SaveResult
from kiln_nb.display.view import View
from kiln_nb.session.bound import Bound
from kiln_nb.widgets.page import FieldError
from kiln_nb.widgets.picker import Picker
from kiln_nb.widgets.running import ArtifactPage
from kiln_nb.widgets.servers import Servers
from kiln_nb.widgets.tests import Tests
from kiln_sandbox import Cancel

if TYPE_CHECKING:
    from kiln_core.authoring import Draft
    from kiln_nb.session import Session


# Fields that only look for something: typing in them leaves nothing to save.
LOOKING = ("find tool", "find run", "source task", "dataset task")


class Editor(ArtifactPage):
    def __init__(self, session: Session, model: type[Artifact], start: Any, copy: bool) -> None:
        """`start` fills the form. Unless this is a `copy`, a save makes a new version of it."""
        super().__init__(session)
        self.kind, self.origin = model.kind, start
        self.base = self.shown = None if copy else start
        usual_timeout = model.model_fields["timeout_seconds"].default
        self.values |= {
            "name": start.name + " copy" * copy if start else "",
            "code": start.code if start else "",
            "timeout_seconds": str(start.timeout_seconds if start else usual_timeout),
            "reuse": bool(start and start.reuse),
        }
        self.focus = "name"
        self.picker = Picker(self, start)
        self.tests = Tests(self, start, saves=False)
        #: The code that we last wrote. While the author has not touched it, it follows the form.
        self.stub = ""
        self._undo: Callable[[], None] = lambda: None

    @property
    def code(self) -> str:
        return str(self.values["code"])

    @property
    def title(self) -> str:
        return f"Edit {self.base.key}" if self.base else f"New {self.kind}"

    def static(self) -> View:
        return View(self.title, notes=["Run this cell to use the form."])

    def reload(self) -> None:
        self.picker.reload()

    def edited(self, name: str) -> None:
        self.is_unsaved = self.is_unsaved or name not in LOOKING
        self.run.edited(name)
        self.tests.edited(name)
        if name == "code":
            self.line = 0

    def report(self, error: Exception, field: str | None) -> None:
        if isinstance(error, CallFailed):
            error = CodeError(error.failure.traceback, error.failure.line)
        if isinstance(error, CodeError):
            field, self.line = "code", error.line or 0
        super().report(error, field)

    def draft(self, code: str) -> Draft[Any]:
        raise NotImplementedError

    def settings(self) -> dict[str, Any]:
        timeout = self.values["timeout_seconds"].strip()
        if not (timeout.isdecimal() and len(timeout) < 10):
            raise FieldError("timeout_seconds", "Enter a whole number of seconds.")
        return {
            "uses": self.picker.chosen(),
            "timeout": int(timeout),
            "reuse": self.values["reuse"],
            "base": self.base if self.base and self.base.path else None,
            "outside": dict(self.session.shell.user_ns),
            "probe": False,
        }

    def artifact(self) -> Any:
        self.shown = self._finished(self.draft(self.code).artifact)
        return self.shown

    def _finished(self, artifact: Artifact) -> Any:
        """Code from the project's files has not been typed here just by being opened."""
        if self.origin and self.origin.origin.from_disk and artifact.code == self.origin.code:
            return artifact.changed(origin=replace(artifact.origin, from_disk=True))
        return artifact

    def replace_code(self, code: str, undo: Callable[[], None] = lambda: None) -> None:
        before = self.code
        if before not in ("", self.stub, code):
            self.tell("Your code was replaced.", "warn", "Undo", "undo")

        def put_back() -> None:
            self.values["code"] = before
            undo()

        self._undo, self.line = put_back, 0
        self.values["code"] = code

    def on_undo(self) -> None:
        self._undo()

    def on_save(self) -> None:
        key, project = self.artifact().key, self.session.require_project()
        if not (self.base and self.base.key == key) and key in project.collection(self.kind):
            message = f"The project already has a {self.kind} named {key}."
            self.tell(message, "warn", "Save as its new version", "save_over")
        else:
            self.on_save_over()

    def on_save_over(self) -> None:
        self._once_it_loads(partial(self._save, replacing=False))

    def on_replace(self) -> None:
        self._once_it_loads(partial(self._save, replacing=True))

    def on_keep_draft(self) -> None:
        self._once_it_loads(lambda made: partial(self._done, made.artifact, None, made.warnings))

    def _once_it_loads(self, then: Callable[[Draft[Any]], Callable[[], None]]) -> None:
        """As under a cell, a top level that fails is found before anything is kept."""
        made, runner = self.draft(self.code), self.session.runner
        made = replace(made, artifact=self._finished(made.artifact))

        def work(cancel: Cancel) -> Callable[[], None]:
            runner.run(made.artifact, {}, entry="builtins:len", cancel=cancel).raise_for_failure()
            return then(made)

        self.start("save", work)

    def _save(self, made: Draft[Any], replacing: bool) -> Callable[[], None]:
        try:
            saved = authoring.save(self.session.runner, made.artifact, replacing)
        except Conflict as conflict:
            offer = ("Replace", "replace") if "--replace" in str(conflict) else ()
            return partial(self.tell, str(conflict), "bad", *offer)
        if saved.status == "superseded":
            return partial(self.tell, saved.message, "warn", "Make it current", "replace")
        self.base = saved.artifact
        if tests := ", ".join(self.tests.unsaved):
            saved = replace(saved, message=f"{saved.message} Saved {tests} beside it.")
        self.tests.save_beside(saved.artifact, copy=saved.status == "created")
        return partial(self._done, saved.artifact, saved, made.warnings)

    def _done(self, artifact: Artifact, saved: SaveResult[Any] | None, warnings: list[str]) -> None:
        from kiln_nb.widgets.detail import detail_of

        session, key = self.session, artifact.key
        page = detail_of(session, artifact)
        page.tell(saved.message if saved else f"{key} is a draft: it lasts until the kernel stops.")
        present = session.shell.user_ns.get(key, vars(builtins).get(key))
        if present is None or isinstance(present, Bound):
            session.define(artifact, show=False)
        else:
            page.tell(f"The name {key} is in use in the notebook, and was left alone.", "warn")
        for warning in warnings:
            page.tell(warning, "warn")
        if saved:
            page.tell_of_callers(saved.previous)
        else:
            page.tests.unsaved = self.tests.unsaved
            page.is_unsaved = bool(page.tests.unsaved)
        self.is_unsaved = False
        self.hand_over(page)

    def on_discard(self) -> None:
        if self.is_unsaved:
            self.tell("Discard what you have typed?", "warn", "Yes, discard it", "really_discard")
        else:
            self.on_home()

    def on_really_discard(self) -> None:
        self.is_unsaved = False
        self.on_home()

    def on_servers(self) -> None:
        self.go_to(Servers(self.session, back=self))
