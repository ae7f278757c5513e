"""What the forms of every kind share: code, following other people's saves, and saving."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, Any, ClassVar

from kiln_core import authoring
from kiln_core.authoring import CodeError, consequences
from kiln_core.authoring.advice import foreseen_refusals
from kiln_core.authoring.gathering import named_files
from kiln_core.base.errors import KilnError
from kiln_core.calls.results import CallFailed
from kiln_core.store import Artifact, SaveResult
from kiln_core.store.merging import Merge, merge
from kiln_core.store.names import identifier
from kiln_core.store.versions import difference
from kiln_nb.display.card_builder import CardBuilder
from kiln_nb.session.grants import without
from kiln_nb.session.unsaved import folder_of
from kiln_nb.widgets.artifact_page import ArtifactPage
from kiln_nb.widgets.file_picker import CHOSEN, FilePicker
from kiln_nb.widgets.offers import draft_text_id
from kiln_nb.widgets.page import Button, FieldError, Frame, Notice
from kiln_nb.widgets.panels import PANELS
from kiln_nb.widgets.panels.tests import TestsPanel
from kiln_nb.widgets.subject import Subject, full_name, identity
from kiln_sandbox import Cancel, Grants

if TYPE_CHECKING:
    from kiln_core.authoring import Draft
    from kiln_nb.session.unsaved import UnsavedText


class Editor(ArtifactPage):
    """The form of a new artifact, or of a new version. A subclass has the fields of one kind."""

    is_form = True
    model: ClassVar[type[Artifact]]
    #: How the names of the fields that define the artifact start, and those of its other settings.
    defining: ClassVar[tuple[str, ...]]
    settings_kept: ClassVar[tuple[str, ...]] = ("stub",)
    #: The field that gives the artifact its key.
    key_field: ClassVar[str] = "name"
    #: Code that passes for this kind, to check the other fields while the real code is half typed.
    blank_code: ClassVar[str]

    def __init__(self, frame: Frame, edited: Sequence[Artifact] = (), copy: bool = False) -> None:
        """Several `edited` versions are merged. A `copy` starts from one and leaves it alone."""
        super().__init__(frame, self.model.kind, None)
        self.tab, self.focus = "code", "code" if edited and not copy else "name"
        #: The versions that a save takes over from.
        self.bases: list[Artifact] = []
        #: What the form was filled from, which supplies whatever it has no field for.
        self.origin: Any = edited[0] if edited else None
        self._made: Any = None
        self._granted_here = Grants()
        self._newer: Notice | None = None
        self.files = self.parts["files"] = FilePicker(self.values)
        self.prepare()
        self.add_panels(PANELS[self.kind])
        if edited and not copy:
            self._start_from(edited)
        else:
            self.fill(self.origin and self.copy_of(self.origin))
            self.original = self.typed()

    # What a subclass supplies

    def prepare(self) -> None:
        """Make the parts that `fill` needs."""

    def fill(self, artifact: Any) -> None:
        """Set the fields from an artifact, or for None to those of a new one."""
        usual_timeout = self.model.model_fields["timeout_seconds"].default
        self.values |= {
            "name": artifact.name if artifact else "",
            "code": artifact.code.replace("\r\n", "\n") if artifact else "",
            CHOSEN: "\n".join(named_files(artifact)) if artifact else "",
            "timeout_seconds": str(artifact.timeout_seconds if artifact else usual_timeout),
        }

    def copy_of(self, artifact: Any) -> Any:
        """Return the artifact under the name that a clone of it starts with."""
        return artifact.own_copy(name=f"{artifact.name} copy")

    def draft(self, code: str) -> Draft[Any]:
        """Make an artifact of the fields and this code, running nothing, or raise an error."""
        raise NotImplementedError

    def try_loading(self, artifact: Any, cancel: Cancel) -> None:
        """Run the code's top level in the sandbox, and raise if it fails."""
        self.session.runner.run(
            artifact, {}, entry="builtins:len", cancel=cancel
        ).raise_for_failure()

    # The artifact

    @property
    def key(self) -> str:
        name = self.values["name"].strip()
        return identifier(name, self.kind) if name else ""

    def typed_name(self, example: str) -> str:
        """Return the name that is typed, or raise an error that asks for one like the example."""
        if not (name := self.values["name"].strip()):
            raise FieldError("name", f"Give it a name, such as {example}.")
        return str(name)

    @property
    def code(self) -> str:
        return str(self.values["code"])

    @property
    def shown(self) -> Any:
        return self._made or (self.bases[0] if self.bases else None)

    @property
    def home(self) -> Any:
        is_copy = not self.bases and self.origin and self.origin.path
        return self.origin if is_copy else super().home

    @property
    def title(self) -> str:
        if not self.bases:
            return f"New {self.kind}"
        return f"{'Merge' if self.bases[1:] else 'Edit'} {self.bases[0].key}"

    def static(self) -> CardBuilder:
        return CardBuilder(self.title, notes=["Run this cell to use the form."])

    def uses(self) -> list[str]:
        return super().uses() if self.shown else []

    def typed(self) -> dict[str, Any]:
        return {
            k: v for k, v in self.values.items() if v and k.startswith((*self.defining, CHOSEN))
        }

    def behaviour(self) -> object:
        return self.typed()

    def settings(self) -> dict[str, Any]:
        """Return the arguments that drafting takes for every kind."""
        timeout = self.values["timeout_seconds"].strip()
        if not (timeout.isdecimal() and len(timeout) < 10):
            raise FieldError("timeout_seconds", "Enter a whole number of seconds.")
        outside = dict(self.session.shell.user_ns)
        # Files that are left as they were stay frozen, and are not read from this folder.
        is_same = self.origin and self.files.chosen() == named_files(self.origin)
        files = None if is_same else self.files.chosen()
        return {"timeout": int(timeout), "base": self.origin, "outside": outside, "files": files}

    def artifact(self) -> Any:
        return self._drafted().artifact

    def _drafted(self) -> Draft[Any]:
        made = self.draft(self.code)
        artifact = self.with_origin(made.artifact)
        if self.bases:
            artifact = artifact.own_copy(description=self.origin.description)
        self._carry_grants(self.shown, artifact)
        self._made = artifact
        return replace(made, artifact=artifact)

    def with_origin(self, artifact: Artifact) -> Any:
        """Mark code that is still as the project's files had it: opening it is not typing it."""
        if self.origin and self.origin.origin.from_disk and artifact.code == self.origin.code:
            return artifact.changed(origin=replace(artifact.origin, from_disk=True))
        return artifact

    def grant(self, artifact: Artifact, grants: Grants) -> None:
        super().grant(artifact, grants)
        if (artifact.kind, artifact.key) == (self.kind, self.shown.key):
            self._granted_here |= grants

    def _carry_grants(self, before: Artifact | None, now: Artifact) -> None:
        """Grants go by name, so those of this form's artifact follow a change of its name."""
        if before is None or before.key == now.key:
            return
        own_grants = self.session.own_grants
        granted = self.session.runner.permissions.granted(before) or Grants()
        if all(base.key != before.key for base in self.bases):
            granted = without(granted, without(granted, self._granted_here))  # Not another's.
            own_grants.remove(before, granted)
        self._granted_here = granted
        own_grants.add(now, granted)

    def edited(self, name: str) -> None:
        super().edited(name)
        if name == "code":
            self.line = 0

    def report(self, error: Exception, field: str | None) -> None:
        failure = getattr(error, "failure", None)
        if failure and self.kind != "verifier":  # There, it is the world's code that has failed.
            found = error.result.needed if isinstance(error, CallFailed) else {}
            needed = [(artifact, remedy) for remedy, artifact in found.items()]
            if buttons := [b for each, remedy in needed for b in self.buttons_for(remedy, each)]:
                self.tell("The code's top level was refused something.", "warn", *buttons)
            error = CodeError(self.without_advice(needed, failure.traceback), failure.line)
        if isinstance(error, CodeError):
            field, self.line = "code", error.line or 0
        super().report(error, field)

    def bring_up(self, field: str) -> bool:
        if field == "code":
            self.tab = "code"
        return super().bring_up(field)

    def replace_code(self, code: str) -> None:
        """Put other code into the editor, with a way to get back all that the form held."""
        if self.code not in ("", self.values["stub"], code):
            self.tell("Your code was replaced.", "warn", self.undo_button())
        self.values["code"], self.line = code, 0

    def undo_button(self) -> Button:
        """Return a button that puts the fields back as they are now."""
        return Button("Undo", partial(self._set_typed, self.typed()))

    def _set_typed(self, typed: dict[str, Any]) -> None:
        self.values |= dict.fromkeys(self.typed(), "") | typed
        self.reload()

    # Following other saves

    def _start_from(self, versions: Sequence[Artifact]) -> None:
        """Fill the form from the versions that it will take over from, merging several."""
        merged = self._merged(versions)
        self.bases, self.origin = list(versions), merged.artifact
        self._made = self._newer = None
        self.subject = Subject(self.session, versions[0])
        if len(versions) > 1:
            self._tell_of_merge(merged.conflicts)
        self.fill(self.origin)
        self.original = self.typed()

    def _merged(self, versions: Sequence[Artifact]) -> Merge[Any]:
        if len(versions) == 1:
            return Merge(versions[0], [])
        return self.session.require_project().collection(self.kind).merge(list(versions))

    def _rebase(self, versions: Sequence[Artifact]) -> None:
        """Keep what is typed, and make it an edit of these versions."""
        typed = self.typed()
        self._start_from(versions)
        self._set_typed(typed)

    def _tell_of_merge(self, conflicts: list[str]) -> None:
        said = conflicts or ["Both edits are in, with no conflict."]
        self.tell("\n".join([*said, "Look it over, then save."]), "warn" if conflicts else "good")

    def reload(self) -> None:
        super().reload()
        current = self.subject.now.current if self.subject else []
        if not current or list(map(identity, current)) == list(map(identity, self.bases)):
            self._newer = None
        elif self.typed() == self.original:
            self.notices = []
            self.tell(f"{self._who_saved(current)}, and this form has moved on to that.")
            self._start_from(current)
            super().reload()
        else:
            self._newer = Notice(
                f"{self._who_saved(current)} since you began. Yours would drop this change:",
                "warn",
                [
                    Button("Merge with mine", partial(self._merge, current)),
                    Button("Keep only mine", partial(self._rebase, current)),
                ],
                difference(self.origin, current[0]) or "Only its name, notes or place differ.",
            )

    def _who_saved(self, versions: Sequence[Artifact]) -> str:
        newest = versions[0]
        if newest.path is None:
            return f"The draft {newest.key} has been defined again"
        if any(base.id == newest.id for base in self.bases) and not versions[1:]:
            return f"The files of {newest.key} have changed"
        return f"{newest.created_by} has saved version {self.number_of(newest)} of {newest.key}"

    def _merge(self, versions: Sequence[Artifact]) -> None:
        mine = self.draft(self.blank_code).artifact.own_copy(code=self.code)
        merged = merge(self.origin, mine, self._merged(versions).artifact, ("yours", "theirs"))
        undo = Button("Undo", partial(self._undo_merge, self.bases, self.typed()))
        self._rebase(versions)
        self.fill_merged(merged.artifact.own_copy(uses=mine.uses))
        self.reload()
        self.notices = []
        self._tell_of_merge(merged.conflicts)
        self.notices[0] = self.notices[0]._replace(buttons=[undo])

    def _undo_merge(self, bases: list[Artifact], typed: dict[str, Any]) -> None:
        self._start_from(bases)
        self._set_typed(typed)

    def fill_merged(self, artifact: Any) -> None:
        """Set the fields from a merge of what they hold with someone else's save."""
        self.fill(artifact)

    def banners(self) -> Iterator[Notice]:
        now = self.subject.now if self.subject else None
        if self._newer:
            yield self._newer
        elif now and not now.current:
            fate = "deleted" if now.state == "gone" else "archived"
            what = now.problem or f"{now.artifact.key} has been {fate}."
            yield Notice(f"{what} What you typed is still here.", "warn")
        yield from super().banners()

    # Unsaved text

    def keep_in(self, text: UnsavedText) -> None:
        text.bases = {base.id: base.code for base in self.bases if base.path}
        text.copy_of = self.origin.id if self.origin and not self.bases else ""
        kept = {name: self.values[name] for name in self.settings_kept}
        text.values = self.typed() | kept | {"tab": self.tab}

    def restore(self, text: UnsavedText) -> None:
        if text.values:
            self.values |= dict.fromkeys(self.typed(), "")
        super().restore(text)

    def on_discard(self) -> None:
        def discard() -> None:
            self._set_typed(self.original)
            self.panel(TestsPanel).revert_all()
            self.settle()
            if self.subject and self.subject.now.state != "gone":
                self.frame.open_artifact(self.subject.now.artifact)
            else:
                self.on_home()

        if (text := self.unsaved()) is None:
            discard()
            return
        lost = [*(["the form"] if self.typed() != self.original else []), *text.tests]
        question = f"Discard what you have typed in {', '.join(lost)}? It cannot be brought back."
        self.tell(question, "warn", Button("Yes, discard it", discard, True))

    # Saving

    def on_save(self) -> None:
        new, saved = self.artifact(), [base for base in self.bases if base.path]
        project = self.session.require_project()
        if self._newer:
            raise KilnError("Nothing was saved. First choose what to do about the newer save.")
        is_renamed = bool(saved) and new.key != saved[0].key
        if (is_renamed or not saved) and (namesake := self._namesake(new)):
            taken = f"The project already has a {self.kind} named {new.key}."
            if saved:
                raise FieldError(self.key_field, f"{taken} Choose another name.")
            over = Button("Save as its new version", partial(self._save_over, namesake), True)
            self.tell(taken, "warn", over, diff=difference(namesake, new))
        elif is_renamed or (saved and not set(new.scope) <= set(saved[0].scope)):
            verb, old = "Rename" if is_renamed else "Move", saved[0]
            names = (old.key, new.key) if is_renamed else map(" / ".join, (old.scope, new.scope))
            question = "{} it from {} to {}? It keeps its history and its tests.".format(
                verb, *names
            )
            buttons = [Button(f"{verb} it", partial(self.save, saved))]
            if is_renamed:
                buttons.append(Button("Save as a copy", partial(self.save, [])))
            effects = consequences.of_renaming(project, old, new)
            self.tell("\n".join([question, *effects]), "warn", *buttons)
        else:
            self.save(saved)

    def _namesake(self, new: Artifact) -> Artifact | None:
        name = full_name(new) if self.kind == "verifier" else new.key
        versions = self.session.require_project().collection(self.kind).versions(name)
        return next((v for v in versions if v.key == new.key and not v.is_archived), None)

    def _save_over(self, namesake: Artifact) -> None:
        self._rebase(Subject(self.session, namesake).now.current)
        self.save(self.bases)

    def save(self, over: Sequence[Artifact], replacing: bool = False) -> None:
        """Save the artifact and its edited tests together, in place of the versions `over`."""
        made, typed, tests = self._drafted(), self.typed(), self.panel(TestsPanel)
        if (edited := tests.checked(partial(self.save, over, replacing))) is None:
            return
        files = edited if over else tests.all_files() | edited

        def work(cancel: Cancel) -> Callable[[], None]:
            self.try_loading(made.artifact, cancel)
            runner = self.session.runner
            saved = authoring.save(runner, made.artifact, replacing, over=over, files=files)
            return partial(done, saved)

        def done(saved: SaveResult[Any]) -> None:
            tests.mark_saved(edited)
            for old in {*(base.key for base in over), saved.artifact.key}:
                self.session.unsaved.drop(folder_of(self.project), draft_text_id(self.kind, old))
                self.session.rebind(self.kind, old)
            beside = f" Saved {', '.join(edited)} beside it." if edited else ""
            self._finish(saved.artifact, typed, saved.message + beside, made.warnings)

        self.start("save", work)

    def on_keep_draft(self) -> None:
        made, typed = self._drafted(), self.typed()

        def work(cancel: Cancel) -> Callable[[], None]:
            self.try_loading(made.artifact, cancel)
            return done

        def done() -> None:
            if text := self.unsaved():  # A draft ends with the kernel, and its text must not.
                text.id, text.tests = draft_text_id(self.kind, made.artifact.key), {}
                self.session.unsaved.keep(text)
            said = f"{made.artifact.key} is a draft, and nothing is written to the project."
            self._finish(made.artifact, typed, said, made.warnings)

        self.start("save", work)

    def _finish(
        self, artifact: Artifact, typed: dict[str, Any], said: str, warnings: list[str]
    ) -> None:
        """Bind the name and go to its page, unless more has been typed since `typed`."""
        self.session.define(artifact, show=False, if_free=True)
        if not self.session.is_free(artifact.key):
            taken = f"The name {artifact.key} is in use in the notebook, and was left alone."
            warnings = [*warnings, taken]
        now = self.typed()
        self._start_from([artifact])
        self.original, self.notices = typed, []
        self._set_typed(now)
        page: Any = self
        if self.is_shown and now == typed:
            page = self.frame.open_artifact(artifact)
            page.take_over(self)
        page.tell(said)
        foreseen = {
            f"{c} {r.advice}": (c, r) for c, r in foreseen_refusals(self.session.runner, artifact)
        }
        for warning in warnings:
            cause, remedy = foreseen.get(warning, ("", None))
            buttons = page.buttons_for(remedy) if remedy else []
            page.tell(cause if buttons else warning, "warn", *buttons)
