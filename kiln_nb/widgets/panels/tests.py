"""An artifact's tests: writing them, running them in the sandbox, and keeping a run as one."""

from __future__ import annotations

import re
from collections.abc import Callable
from difflib import unified_diff
from functools import partial
from pathlib import PurePosixPath
from typing import TYPE_CHECKING, Any

from markupsafe import Markup

from kiln_core import testing
from kiln_core.authoring.parsing import undefined_names
from kiln_core.base.errors import KilnError
from kiln_core.store import InvalidArtifact, LoadError
from kiln_core.store.code_checks import check_code
from kiln_core.store.reading import read_code
from kiln_core.store.text_merge import merge_text
from kiln_core.testing.record.saving import RECORDED_FILE, appended
from kiln_nb.display.tests import view
from kiln_nb.widgets.artifact_page import ArtifactPage, Output, Panel
from kiln_nb.widgets.page import Button, FieldError
from kiln_sandbox import Cancel

if TYPE_CHECKING:
    from kiln_core.testing import TestRun
    from kiln_nb.session.unsaved import UnsavedText

MOST_BYTES = 2**20
AS_A_CELL = re.compile(r'(?<=File ")cell(?=")|^cell(?=:\d)', re.MULTILINE)
CHOSEN, TEXT = "test file", "test code "


def _card(title: str, run: TestRun) -> Markup:
    for case in run.cases:  # Unsaved text is run as a cell is, but here it has a file's name.
        case.name = title if case.name == "cell" else case.name
        case.detail = re.sub(AS_A_CELL, lambda _: title, case.detail)
    card = view(run)
    card.title, card.blocks = title, [block._replace(folded=False) for block in card.blocks]
    return card.html


class TestsPanel(Panel):
    """The panel of tests. A file's text is a field, unsaved while it differs from the disk's."""

    name, label = "tests", "Tests"

    def __init__(self, page: ArtifactPage) -> None:
        super().__init__(page)
        self._read: dict[str, str] = {}
        self._on_disk: dict[str, str] = {}
        #: Why a file cannot be shown, by its name.
        self.unreadable: dict[str, str] = {}
        self.failed_line = 0

    @property
    def chosen(self) -> str:
        return str(self.page.values[CHOSEN])

    @property
    def field(self) -> str:
        """The field that holds the chosen file's text."""
        return TEXT + self.chosen

    @property
    def unsaved(self) -> dict[str, str]:
        """The text of each file that has been edited, by its name."""
        return {name: text for name, text in self._texts().items() if text != self._read[name]}

    @property
    def can_be_edited(self) -> bool:
        """Whether tests may be typed here. Nothing is written into an archived version."""
        page = self.page
        return page.is_form or not (page.subject and page.subject.now.state in ("old", "archived"))

    @property
    def saves_at_once(self) -> bool:
        """Whether the page has a current version to save tests in, with no save of its code."""
        page = self.page
        return not page.is_form and bool(page.subject and page.subject.now.state == "current")

    def options(self) -> list[tuple[str, str]]:
        return [(name, name) for name in sorted(self._read)]

    def inputs(self) -> dict[str, Any]:
        theirs = [file for each in self._verifiers() for file in each.test_files()]
        changed = {str(file): file.stat().st_mtime_ns for file in theirs if file.exists()}
        return {name: text for name, text in self._texts().items() if text} | changed

    def _texts(self) -> dict[str, str]:
        return {name: self.page.values[TEXT + name] for name in self._read}

    def _verifiers(self) -> list[Any]:
        return [each for each in self.page.related if each.kind == "verifier" and each.path]

    def _set(self, name: str, read: str, text: str) -> None:
        self._read[name], self.page.values[TEXT + name] = read, text

    def reload(self) -> None:
        """Show each file as it is on disk, unless it has been edited here."""
        home, unsaved, self._on_disk, self.unreadable = self.page.home, self.unsaved, {}, {}
        for path in home.test_files() if home else ():
            try:
                text = read_code(path, MOST_BYTES).removeprefix("\ufeff").replace("\r\n", "\n")
                self._on_disk[path.name] = text
            except LoadError as error:
                self.unreadable[path.name] = error.cause
        before, self._read = self._read, {}
        for name in {*self._on_disk, *self.unreadable, *unsaved} or [f"test_{self.page.kind}.py"]:
            on_disk = self._on_disk.get(name, "")
            if unsaved.get(name, on_disk) == on_disk:
                self._set(name, on_disk, on_disk)
            else:
                self._read[name] = before[name]
        if self.chosen not in self._read:
            self.page.values[CHOSEN] = min(unsaved or self._read)

    def edited(self, field: str) -> None:
        if field.startswith(TEXT):
            self._read.setdefault(field.removeprefix(TEXT), "")
        if field.startswith(TEXT) or field == CHOSEN:
            self.failed_line = 0

    def bring_up(self, field: str) -> None:
        if field.startswith(TEXT):
            self.page.tab, self.page.values[CHOSEN] = self.name, field.removeprefix(TEXT)

    def keep_in(self, text: UnsavedText) -> None:
        text.tests = {name: (self._read[name], typed) for name, typed in self.unsaved.items()}

    def restore(self, text: UnsavedText) -> None:
        for name, (read, typed) in text.tests.items():
            self._set(name, read, typed)
            self.page.values[CHOSEN] = name

    def take_over(self, before: Panel) -> None:
        assert isinstance(before, TestsPanel)
        if before.page.home and not self.page.home:  # A draft has no folder to find them in.
            self._set_all(before._on_disk)
        for name, text in before.unsaved.items():
            self._set(name, before._read[name], text)
            before._set(name, before._read[name], before._read[name])
        self.page.values[CHOSEN] = before.chosen
        self.reload()
        super().take_over(before)

    def _set_all(self, files: dict[str, str]) -> None:
        for name, text in files.items():
            self._set(name, text, text)

    def revert_all(self) -> None:
        self._set_all(self._read)
        self.reload()

    def on_revert(self) -> None:
        name, typed, read = self.chosen, self.page.values[self.field], self._read[self.chosen]
        self._set(name, read, read)
        self.reload()
        undo = Button("Undo", partial(self._set, name, read, typed))
        self.page.tell(f"Your changes to {name} were dropped.", "warn", undo)

    # Running

    def on_run(self) -> None:
        page, artifact, runner = self.page, self.page.artifact(), self.page.session.runner
        unsaved, has_saved = self.unsaved, bool(self._on_disk.keys() - self.unsaved.keys())
        if page.home:  # Edited code meets the tests of the version that it came from.
            artifact = artifact.own_copy(path=page.home.path)
        page.find_related()
        options: dict[str, Any] = {"drafts": [artifact, *page.related]}
        verifiers = [each for each in self._verifiers() if each.test_files()]

        def work(cancel: Cancel) -> Output:
            options["cancel"] = cancel
            runs = {
                name: testing.run_source(runner, artifact, text, **options)
                for name, text in unsaved.items()
                if text.strip()
            }
            if has_saved or not (runs or verifiers):
                runs["Saved tests"] = run = testing.run_saved(runner, artifact, **options)
                run.cases = [c for c in run.cases if PurePosixPath(c.file).name not in unsaved]
            for verifier in verifiers:
                runs[f"Tests of {verifier.key}"] = testing.run_saved(runner, verifier, **options)
            html = Markup().join(_card(title, run) for title, run in runs.items())
            needed = {
                (run.artifact.key, remedy): (run.artifact, remedy)
                for run in runs.values()
                for remedy in run.remedies
            }
            return Output(runs, html, list(needed.values()))

        self.produce("test", work)

    # Saving

    def checked(self, then: Callable[[], object]) -> dict[str, str] | None:
        """Return the edited files, fit to be saved, or raise an error beside the one that is not.

        If one has changed on disk meanwhile, this asks what to do, calls `then` if the answer is
        to overwrite it, and returns None.
        """
        files = {n: text for n, text in self.unsaved.items() if text.strip() or n in self._on_disk}
        for name, text in files.items():
            if self._on_disk.get(name, self._read[name]) != self._read[name]:
                self._ask_about(name, then)
                return None
            try:
                check_code(text, name, None, MOST_BYTES)
            except InvalidArtifact as error:
                self.failed_line = error.line or 0
                raise FieldError(TEXT + name, f"Nothing was saved. {error}") from None
            for unknown, line in undefined_names(text).items():
                if unknown != "__file__":
                    self.failed_line = line
                    problem = f"Line {line} uses `{unknown}`, which {name} never defines."
                    raise FieldError(TEXT + name, f"Nothing was saved. {problem}")
        return files

    def all_files(self) -> dict[str, str]:
        """Return the saved tests and their conftest, which a copy of the artifact takes along."""
        home = self.page.home
        conftest = home and home.folder / "conftest.py"
        has_one = conftest and conftest.exists()
        return self._on_disk | ({conftest.name: read_code(conftest, MOST_BYTES)} if has_one else {})

    def _ask_about(self, name: str, then: Callable[[], object]) -> None:
        read, theirs = self._read[name], self._on_disk[name]

        def merge() -> None:
            mine = self.page.values[TEXT + name]
            text, has_conflicts = merge_text(read, mine, theirs, ("yours", "on disk"))
            self._set(name, theirs, text)
            self.bring_up(TEXT + name)
            advice = "Choose between the two at each <<<<<<<" if has_conflicts else "Look it over"
            self.page.tell(f"Merged {name}. {advice}, then save.", "warn")

        def overwrite() -> None:
            self._read[name] = theirs
            then()

        names = f"{name} (as you opened it)", f"{name} (on disk)"
        diff = "\n".join(unified_diff(read.splitlines(), theirs.splitlines(), *names, lineterm=""))
        self.page.tell(
            f"Nothing was saved: {name} has changed on disk since you opened it.",
            "warn",
            Button("Merge with mine", merge),
            Button("Overwrite it", overwrite, True),
            diff=diff,
        )

    def mark_saved(self, files: dict[str, str]) -> None:
        """Note that these texts are now on disk."""
        self._read |= files

    def on_save(self) -> None:
        if (files := self.checked(self.on_save)) is not None:
            self._write(files)
            self.page.tell(
                f"Saved {', '.join(files)}." if files else "The tests are saved already."
            )

    def _write(self, files: dict[str, str]) -> None:
        page = self.page
        if not (self.saves_at_once and page.project):
            raise KilnError(f"Nothing was saved: {page.key} has no one current version to test.")
        page.project.collection(page.kind).save_files(page.home, files)
        self.mark_saved(files)
        self.reload()

    def add_recorded(self, record: Callable[[], str]) -> None:
        """Add the test that `record` writes. It repeats the run, which may take a while."""
        self.page.start("keep", lambda cancel: partial(self._add, record()))

    def _add(self, test: str) -> None:
        name, page = RECORDED_FILE, self.page
        page.reload()
        if name in self.unreadable:
            raise KilnError(f"{name} cannot be added to: {self.unreadable[name]}")
        is_written = self.saves_at_once and name not in self.unsaved
        text = appended(self._texts().get(name, ""), test, name)
        self._set(name, self._read.get(name, ""), text)
        page.values[CHOSEN] = name
        if is_written:
            self._write({name: text})
        said = f"Kept this run in {name}{'' if is_written else ', which is not saved yet'}."
        page.tell(said, "good", Button("See the tests", partial(page.on_tab, self.name)))
