"""An artifact's tests: writing them, running them in the sandbox, and keeping a run as one."""

from __future__ import annotations

import re
from collections.abc import Callable
from functools import partial
from pathlib import PurePosixPath
from typing import TYPE_CHECKING

from markupsafe import Markup

from kiln_core import testing
from kiln_core.store import Artifact
from kiln_core.store.reading import read_code
from kiln_core.testing.record.saving import RECORDED_FILE, appended
from kiln_nb.display.tests import view
from kiln_nb.widgets.page import FieldError
from kiln_sandbox import Cancel

if TYPE_CHECKING:
    from kiln_core.testing import TestRun
    from kiln_nb.widgets.running import ArtifactPage

MOST_BYTES = 2**20
AS_A_CELL = re.compile(r'(?<=File ")cell(?=")|^cell(?=:\d)', re.MULTILINE)
FILE, TEXT = "test file", "test code"


def _shown(title: str, run: TestRun) -> Markup:
    for case in run.cases:  # Unsaved text is run as a cell is, but here it has a file's name.
        case.name = title if case.name == "cell" else case.name
        case.detail = re.sub(AS_A_CELL, lambda _: title, case.detail)
    card = view(run)
    card.title, card.blocks = title, [block._replace(folded=False) for block in card.blocks]
    return card.html


class Tests:
    """`home` is the artifact whose folder holds them. If `saves`, they are written there."""

    def __init__(self, page: ArtifactPage, home: Artifact | None, saves: bool) -> None:
        self.page, self.home, self.saves = page, home, saves
        self.unsaved: dict[str, str] = {}
        self.results: list[Markup] = []
        #: Each file as it was when it was shown, to notice a change made elsewhere since.
        self._read: dict[str, str] = {}
        self.page.values |= {FILE: "", TEXT: ""}

    def files(self) -> list[str]:
        saved = [path.name for path in self.home.test_files()] if self.home else []
        return sorted({*saved, *self.unsaved}) or [f"test_{self.page.kind}.py"]

    def options(self) -> list[tuple[str, str]]:
        return [(name, name) for name in self.files()]

    def _on_disk(self, name: str) -> str:
        path = self.home.folder / name if self.home and self.home.folder else None
        if not (path and path.exists()):
            return ""
        return read_code(str(path), MOST_BYTES).removeprefix("\ufeff")

    def show(self, name: str = "") -> None:
        """Put a file in the editor: this one, or else the one that is there."""
        name, files = name or self.page.values[FILE], self.files()
        name = name if name in files else files[0]
        self.page.values |= {FILE: name, TEXT: self.unsaved.get(name, "")}
        if name not in self.unsaved:
            self.page.values[TEXT] = self._read[name] = self._on_disk(name)

    def reload(self, home: Artifact) -> None:
        self.home = home
        if self.page.tab == "tests":
            self.show()

    def edited(self, field: str) -> None:
        if field == FILE:
            self.show()
        elif field == TEXT:
            self.unsaved[self.page.values[FILE]] = self.page.values[TEXT]

    def on_revert(self) -> None:
        self.unsaved.pop(self.page.values[FILE], None)
        self.show()

    def on_run(self) -> None:
        artifact, runner, unsaved = self.page.artifact(), self.page.session.runner, self.unsaved
        unsaved = {name: text for name, text in unsaved.items() if text.strip()}
        if self.home and self.home.path:  # Edited code meets the tests of the version it came from.
            artifact = artifact.own_copy(path=self.home.path)
        drafts = [bound.artifact for bound in self.page.session.defined.values()]
        needs_saved = not unsaved or set(self.files()) > set(unsaved)

        def work(cancel: Cancel) -> None:
            runs = {
                name: testing.run_source(runner, artifact, text, drafts=drafts, cancel=cancel)
                for name, text in unsaved.items()
            }
            if needs_saved:
                runs["Saved tests"] = run = testing.run_saved(runner, artifact, cancel=cancel)
                run.cases = [c for c in run.cases if PurePosixPath(c.file).name not in unsaved]
            self.results = [_shown(title, run) for title, run in runs.items()]

        self.page.start("test", work)

    def on_save(self) -> None:
        assert self.home is not None
        for name in self.unsaved:
            if self._on_disk(name) != (before := self._read.get(name, "")):
                self._read[name] = self._on_disk(name)
                changed = "has changed on disk since you opened it" if before else "exists by now"
                raise FieldError(TEXT, f"{name} {changed}. Save again to overwrite it.")
        names = ", ".join(self.unsaved)
        with self.page.reporting(TEXT):
            self.save_beside(self.home)
            self.page.tell(f"Saved {names}." if names else "The tests are saved already.")

    def save_beside(self, saved: Artifact, copy: bool = False) -> None:
        """Write what is unsaved; for a `copy` of an artifact, its saved tests too."""
        runner = self.page.session.runner
        if copy and self.home and self.home.folder:
            collection = self.page.session.require_project().collection(saved.kind)
            for name in (*self.files(), "conftest.py"):
                if name not in self.unsaved and (text := self._on_disk(name)):
                    collection.save_file(saved, name, text)
        for name, text in list(self.unsaved.items()):
            if text.strip() or self._on_disk(name):
                testing.save_tests(runner, saved, text, name, replace=True)
            self._read[name] = self.unsaved.pop(name)

    def on_keep(self) -> None:
        assert self.page.run.result is not None
        self.keep(partial(testing.from_call, self.page.run.result, runner=self.page.session.runner))

    def keep(self, record: Callable[[], str]) -> None:
        """Recording a run repeats it, which may take a while."""
        self.page.start("keep", lambda cancel: partial(self._add, record()))

    def _add(self, test: str) -> None:
        name = RECORDED_FILE
        if self.saves and self.home and name not in self.unsaved:
            testing.append_test(self.page.session.runner, self.home, test)
            self.page.tell(f"Kept this run in {name}.", "good", "See the tests", "tests.see")
        else:
            self.show(name)
            self.unsaved[name] = appended(self.unsaved.get(name, self._on_disk(name)), test)
            self.page.is_unsaved = True
            text = f"Kept this run in {name}, which is not saved yet."
            self.page.tell(text, "good", "See the tests", "tests.see")
        self.show(name)

    def on_see(self) -> None:
        self.page.on_tab("tests")
