"""Random edits, saves, restarts, renames and outside changes lose no text and show no stale page.

Each edit adds a line that no other has, so a line that goes missing has been lost.
"""

import re
import shutil
import tempfile
from itertools import count
from pathlib import Path

from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, invariant, rule

from kiln_core import Project
from tests.nb.widgets.bench import Bench, tool

WINDOWS = st.integers(0, 1)
OUTSIDE = st.sampled_from(["save", "by hand", "rename", "tests", "branch"])
MARK = re.compile(r"# mark \d+\.")


class Workbench(RuleBasedStateMachine):
    def __init__(self):
        super().__init__()
        self.folder = Path(tempfile.mkdtemp())
        self.project = Project.open(self.folder / "demo", create=True)
        self.project.tools.save(tool())
        self.bench = Bench(self.project.folder).__enter__()
        self.windows = [self.bench.open("add"), self.bench.open("add")]
        self.numbers = count()
        self.typed, self.saved = set(), set()

    def teardown(self):
        self.bench.__exit__()
        shutil.rmtree(self.folder)

    def mark(self):
        return f"# mark {next(self.numbers)}.\n"

    def current(self):
        return [v for v in self.project.tools.all() if not v.is_archived]

    def click_any(self, window, *labels):
        """Click the first of these that is there, and say whether one was."""
        found = [label for label in labels if label in window.buttons]
        return bool(found) and bool(window.click(found[0]))

    def form(self, which):
        """Go to a form if there is a way to one, by unsaved text or else by the tool's page."""
        window = self.windows[which]
        for _ in range(3):
            if "Save" in window.buttons:
                return window
            self.click_any(window, "Continue", "Merge them", "Edit", self.current()[0].key)
        return None

    @initialize(typing=st.lists(st.tuples(WINDOWS, st.booleans()), min_size=2, max_size=3))
    def begin_with_unsaved_text(self, typing):
        for which, at_top in typing:
            self.type_code(which, at_top)

    @rule(which=WINDOWS, at_top=st.booleans())
    def type_code(self, which, at_top):
        if form := self.form(which):
            code, mark = form.value("Code"), self.mark()
            form.fill({"Code": mark + code if at_top else code + mark})
            self.typed.add(mark.strip())

    @rule(which=WINDOWS)
    def type_a_test(self, which):
        if self.click_any(window := self.windows[which], "Tests"):
            window.fill({"Test code": window.value("Test code") + (mark := self.mark())})
            self.typed.add(mark.strip())

    @rule(which=WINDOWS)
    def rename(self, which):
        if form := self.form(which):
            form.click("1. Define").fill({"Function name": f"add_{next(self.numbers)}"})

    @rule(which=WINDOWS)
    def save(self, which):
        """Save as a careful author would, who merges when asked and keeps both sides."""
        window = self.windows[which]
        for _ in range(3):
            self.click_any(window, "Merge with mine")
            for area in window.page.select("textarea[data-language]"):
                resolved = re.sub(r"(?m)^([<=>])\1{6}.*\n", "", area.text.removeprefix("\n"))
                window.fill({area["aria-label"]: resolved})
            self.click_any(window, "Save", "Save tests")
            self.click_any(window, "Rename it")

    @rule(which=WINDOWS, at_top=st.booleans(), how=OUTSIDE)
    def save_after_someone_else(self, which, at_top, how):
        self.type_code(which, at_top)
        self.change_outside(how)
        self.no_save_drops_another()
        self.windows[which].look()
        self.save(which)

    @rule(which=WINDOWS)
    def run(self, which):
        if self.click_any(window := self.windows[which], "Overview"):
            window.fill({"a": "1"}).click("Run")

    @rule(which=WINDOWS)
    def go_home(self, which):
        self.windows[which] = self.bench.open()

    @rule()
    def restart(self):
        self.bench.restart()
        self.windows = [self.bench.open(), self.bench.open()]

    @rule(how=OUTSIDE)
    def change_outside(self, how):
        (now, *rivals), mark = self.current(), self.mark()
        tools, code = Project.open(self.project.folder).tools, mark + now.code
        if how == "tests":
            with (now.folder / "test_tool.py").open("a") as file:
                file.write(mark)
        elif how == "by hand":
            now.code_path.write_text(code)
        elif rivals:
            return
        elif how == "branch":
            branch = Project.open(shutil.copytree(self.project.folder, self.folder / now.id))
            theirs = branch.tools.save(now.clone(code=code))
            tools.save(now.clone(code=now.code + self.mark()))
            shutil.copytree(theirs.folder, now.folder.with_name(theirs.folder.name))
        else:
            name = f"add_{next(self.numbers)}" if how == "rename" else now.key
            tools.save_version(now.clone(code=code, tool_function_name=name), over=[now])

    def on_disk(self):
        files = [file for each in self.current() for file in (each.code_path, *each.test_files())]
        return {mark for file in files for mark in MARK.findall(file.read_text())}

    @invariant()
    def no_typed_text_is_lost(self):
        files = self.bench.session.unsaved.files(self.project)
        kept = {mark for file in files for mark in MARK.findall(file.read_text())}
        assert self.typed <= kept | self.on_disk()

    @invariant()
    def no_save_drops_another(self):
        assert self.saved <= self.on_disk()
        self.saved = self.on_disk()

    @invariant()
    def pages_show_the_disk(self):
        current = self.current()
        assert len({each.key for each in current}) == 1
        for window in self.windows:
            window.look()
            if window.page.find(attrs={"aria-label": "Artifacts"}):
                assert window.page.select_one(".kf-entry button").text == current[0].key
            elif len(current) > 1 and "Save" not in window.buttons:
                assert "several current versions" in window.banners
            elif "Overview" in window.buttons:
                assert window.page.h2.text == current[0].key
                assert window.window.page.code == current[0].code
                result = window.window.page.panels["run"].fresh
                assert result is None or result.artifact.code == current[0].code


TestWorkbench = Workbench.TestCase
TestWorkbench.settings = settings(max_examples=12, stateful_step_count=15)
