"""Real JupyterLab in Chromium. The tests share a server and a tab; each has its own project."""

import os

import pytest
from playwright.sync_api import expect

from kiln_core import Project
from tests.core.llm.model_server import ModelServer, calling
from tests.nb.widgets.lab import running_lab
from tests.nb.widgets.test_other_pages import COUNT_WIDGETS, VERIFIER, WORLD
from tests.nb.widgets.test_tool_pages import DOUBLE

pytestmark = pytest.mark.timeout(400)
LONG_AND_FAILING = "def run(text):\n" + "    pass\n" * 70 + "    1 / 0\n" + "    pass\n" * 70
MARKUP = '<img src=x onerror="window.ran=1"></textarea><b id=bold>$x$'


@pytest.fixture(scope="module")
def shared_notebook(tmp_path_factory):
    with running_lab(tmp_path_factory.mktemp("lab"), trimmed=True) as lab:
        yield lab.notebook()


@pytest.fixture
def notebook(shared_notebook, project):
    shared_notebook.ensure_kernel()
    shared_notebook.clear()
    shared_notebook.run(f"%reset -f\n%reload_ext kiln_nb\n%kiln_project {project.folder}")
    shared_notebook.errors.clear()
    yield shared_notebook
    assert shared_notebook.errors == []


class Form:
    def __init__(self, notebook, source):
        self.root, self.keys = notebook.form(source), notebook.page.keyboard
        self.code = self.root.get_by_role("textbox", name="Code", exact=True)

    def __getitem__(self, label):
        return self.root.get_by_label(label, exact=True).locator("visible=true")

    def button(self, name):
        return self.root.get_by_role("button", name=name, exact=True)

    def click(self, *names):
        for name in names:
            self.button(name).click()

    def shows(self, text):
        expect(self.root).to_contain_text(text)

    def press(self, *keys):
        for key in keys:
            self.keys.press(key)

    def paste_code(self, text):
        self.code.press("ControlOrMeta+a")
        self.keys.insert_text(text)

    def type_code(self, text):
        """A line at a time, which leaves the indenting to the editor."""
        first, *rest = text.split("\n")
        self.paste_code(first)
        for line in rest:
            self.press("Enter")
            self.keys.insert_text(line)

    def start_tool(self, name):
        self.click("New tool")
        self["Name"].fill(name)
        self["Description"].fill("Made in a test.")
        self.click("Add a parameter")
        self["Parameter 1 name"].fill("text")
        self.click("Next: write the code")
        expect(self.code).to_be_focused()


def test_make_run_break_fix_save_test_clone_and_archive_a_tool(notebook, project):
    form = Form(notebook, "%kiln")
    form.start_tool("Shout it")
    expect(form.root.locator(".cm-lineNumbers")).to_be_visible()
    form["text"].fill("007")
    form.click("Run")
    expect(form["Result"]).to_contain_text('{"text": "007"}')

    form.type_code("def run(text):\nprint('before')\nreturn text.uper()")  # It indents itself.
    form.press("Shift+Enter")
    expect(form["Result"]).to_contain_text("AttributeError")
    expect(form["Result"]).to_contain_text("before")
    expect(form.root.locator(".kf-failed-line")).to_contain_text("text.uper()")
    form.press(*["ArrowLeft"] * len("er()"))
    form.keys.type("p")
    expect(form.root.locator(".kf-failed-line")).to_have_count(0)
    form["text"].fill("hi")
    form.press("Shift+Enter")
    expect(form["Result"]).to_contain_text("HI")
    assert not list(project.tools)

    form.click("Save")
    form.shows("Saved shout_it")
    assert project.tools["shout_it"].code.endswith("\n    return text.upper()")
    form.click("Run", "Keep as test", "See the tests", "Run tests")
    expect(form["Test results"]).to_contain_text("1 passed")

    form.click("Clone", "Save")
    form.shows("Saved shout_it_copy")
    form.click("Manage", "Archive")
    form.shows("Archived shout_it_copy")
    form.click("Back to the workbench")
    expect(form["Artifacts"].get_by_role("listitem")).to_have_count(1)
    form["Show archived"].check()
    expect(form["Artifacts"].get_by_role("listitem")).to_have_count(2)

    form.click("shout_it", "Open in a cell")
    expect(notebook.page.locator(".jp-CodeCell").last).to_contain_text("%%kiln_tool shout_it")


def test_make_and_try_a_scorer_from_the_keyboard(notebook, project, tmp_path):
    (tmp_path / "rows.csv").write_text("output,answer\n007,007\n7,007\n")
    form = Form(notebook, "%kiln")
    form.button("New scorer").press("Enter")
    expect(form["Name"]).to_be_focused()
    form.keys.type("exact")
    form.button("Match the reference").press("Space")
    expect(form["reference_data"]).to_be_visible()
    form.code.focus()
    form.press("Escape", "Tab")  # The way out of the editor.
    expect(form.button("A stub of the scores")).to_be_focused()
    form["output"].press_sequentially("42")
    form.press("Tab")
    form.keys.insert_text('{"answer": "42"}')
    form.press("Shift+Enter")
    expect(form["Result"]).to_contain_text('{"correct": 1.0}')
    form.button("Score a dataset").press("Enter")
    form["Data file"].fill(str(tmp_path / "rows.csv"))
    form.press("Enter")
    expect(form["Report"]).to_contain_text("2 rows")
    form.button("Save").press("Enter")
    form.shows("Saved exact")
    assert project.scorers["exact"].reference_keys == ["answer"]


def test_label_rows_from_the_keyboard(notebook):
    notebook.run("%%kiln_scorer short\ndef score(output): return {'short': float(len(output) < 3)}")
    rows = f"[{{'output': {MARKUP!r}}}, *({{'output': 'x' * n}} for n in range(20))]"
    form = Form(notebook, f"short.score_rows({rows}).review()")
    form["Open row"].click()
    form.press("p", "p", "j", "f", "ArrowRight")
    expect(form["Open row"]).to_contain_text("Row 12")
    expect(form["Agreement"]).to_contain_text("1 of 3")
    form["Search"].press_sequentially("pf")  # In a field, these keys only type.
    form["Open row"].click()
    form.press("t")
    expect(notebook.page.locator(".jp-CodeCell").last).to_contain_text("test_short_row_3")
    expect(form["Labels"]).to_contain_text("3 labelled")
    assert notebook.page.evaluate("window.ran") is None


def test_stop_undo_and_the_hosts_theme(notebook):
    form = Form(notebook, "%kiln")
    form.start_tool("spin")
    form.type_code("def run(text):\nwhile True: pass")
    form.click("Run")
    form["text"].fill("typed while it runs")
    form.click("Stop")
    expect(form["Result"]).to_contain_text("stopped")
    expect(form.button("Run")).to_be_focused()
    expect(form["text"]).to_have_value("typed while it runs")

    form.click("1. Define")
    expect(form["Name"]).to_be_focused()
    form.click("2. Code and test")
    expect(form.code).to_be_focused()
    form.press(*["ControlOrMeta+z"] * 4)
    expect(form.code).to_contain_text("def run(text: str) -> dict")

    notebook.page.emulate_media(color_scheme="dark")
    expect(form.root).to_have_css("background-color", "rgb(33, 33, 33)")
    notebook.page.emulate_media(color_scheme="light")


def test_two_forms_keep_their_printing_apart_and_markup_stays_text(notebook):
    code = f"def run(text: str):\n    {MARKUP!r}\n    for n in range(50): print(n)\n    return text"
    notebook.run(f"%%kiln_tool noisy --save\n{code}")
    first, second = Form(notebook, "noisy"), Form(notebook, "noisy")
    second["text"].fill(MARKUP)
    second.click("Run")
    expect(second["Result"]).to_contain_text(MARKUP)
    expect(second["Result"]).to_contain_text(" ".join(map(str, range(50))))
    expect(second["text"]).to_have_value(MARKUP)
    expect(first["Result"]).to_have_count(0)
    first.click("Back to the workbench")
    expect(first["Artifacts"]).to_contain_text(MARKUP)
    assert notebook.page.evaluate("[window.ran, document.getElementById('bold')]") == [None, None]


def test_running_a_cell_again_frees_its_form(notebook):
    notebook.run(DOUBLE)
    notebook.form("double")
    counted = notebook.run(COUNT_WIDGETS).inner_text().split()[-1]
    for _ in range(3):
        expect(notebook.run_again(3).locator(".kf")).to_be_visible()
    assert notebook.run(COUNT_WIDGETS).inner_text().split()[-1] == counted


def test_keys_stay_in_the_form_and_the_focus_follows_the_work(notebook):
    form = Form(notebook, "%kiln")
    form.click("New tool", "Add a parameter")
    expect(form["Parameter 1 name"]).to_be_focused()
    cells = notebook.sources()
    form.keys.type("n")
    form.press("Tab", "i", "ArrowDown")  # To the notebook, these mean "interrupt" and "next cell".
    expect(form["Parameter 1 type"]).to_have_value("number")
    form.button("Add a parameter").focus()
    form.press("x", "d", "d", "b")
    assert notebook.sources() == cells

    form["Timeout"].press("Enter")
    expect(form["Name"]).to_be_focused()
    form.keys.type("keys")
    form.press("Enter")
    expect(form["Description"]).to_be_focused()
    form.keys.type("D.")
    form.press("Shift+Enter")
    expect(form.code).to_be_focused()
    form.paste_code("def run(n: float, m: int = 1): pass")
    form.button("Follow the code").press("Enter")
    expect(form["m"]).to_be_visible()
    expect(form.code).to_be_focused()

    form.button("Tests").focus()
    form.press("Tab", "Tab")  # Through the editor, which is left as it was.
    expect(form.button("A stub of the parameters")).to_be_focused()
    form.press("Shift+Tab", "Home", "Tab")
    expect(form.code).to_be_focused()
    assert form.code.inner_text().rstrip() == "    def run(n: float, m: int = 1): pass"
    form.button("Discard").press("Enter")
    expect(form.button("Not now")).to_be_focused()
    form.press("Escape")
    expect(form.button("Not now")).to_have_count(0)


def test_a_form_says_when_a_cell_holds_the_kernel(notebook, tmp_path):
    form = Form(notebook, "%kiln")
    os.mkfifo(gate := tmp_path / "gate")
    notebook.start(f"open({str(gate)!r}).read()")
    waiting = form.root.get_by_text("Waiting for the kernel")
    with gate.open("w"):
        form.click("New tool")
        expect(waiting).to_be_visible()
    expect(form["Name"]).to_be_visible()
    expect(waiting).to_be_hidden()


def test_a_reload_keeps_unsaved_text(notebook):
    notebook.run(DOUBLE)
    form = Form(notebook, "double")
    form.click("Edit")
    form.paste_code("def run(n): return f'kept {n}'")
    form["n"].fill("7")
    form.click("Run")
    expect(form["Result"]).to_contain_text("kept 7")
    notebook.reload()
    expect(form.code).to_have_text("def run(n): return f'kept {n}'")
    expect(form["n"]).to_have_value("7")
    form["n"].fill("8")
    form.press("Enter")
    expect(form["Result"]).to_contain_text("kept 8")


def test_text_outlives_a_restart_even_if_it_was_typed_after_it(notebook, project):
    form = Form(notebook, "%kiln")
    form.start_tool("lasting")
    form.paste_code(LONG_AND_FAILING)
    form.click("Run")
    expect(form.root.locator(".kf-failed-line")).to_be_in_viewport()
    form.click("Tests")
    expect(form["Test code"]).to_be_visible()
    notebook.restart_kernel()
    form["Test code"].press("ControlOrMeta+a")
    form.keys.insert_text("def test_late(): ...")

    form = Form(notebook, f"%kiln_project {project.folder}\n%kiln")
    expect(form.button("Continue")).to_have_count(1)
    form.click("Continue")
    expect(form["Test code"]).to_contain_text("test_late")
    form.button("Save").dblclick(delay=400)  # Its second half lands on the next page.
    form.shows("Saved test_tool.py beside it")
    expect(form.button("Edit")).to_be_visible()
    assert project.tools["lasting"].code == LONG_AND_FAILING


def test_the_plain_editor_does_the_job(notebook, project, request):
    # As in VS Code, or with a server in another environment, no extension lends an editor.
    notebook.page.evaluate("window.hiddenHost = kilnHost; delete window.kilnHost")
    request.addfinalizer(lambda: notebook.page.evaluate("void (window.kilnHost = hiddenHost)"))
    form = Form(notebook, "%kiln")
    form.start_tool("later")
    expect(form.root.locator(".cm-editor")).to_have_count(0)
    form.type_code("def run(text):\nreturn 1 / 0")
    form.press("Shift+Enter")
    expect(form["Result"]).to_contain_text("ZeroDivisionError")
    expect(form.code).to_have_css("--line", "2")
    form.press("Escape", "Tab")
    expect(form.button("A stub of the parameters")).to_be_focused()
    form.click("Save")
    form.shows("Saved later")
    assert Project.open(project.folder).tools["later"].code == "def run(text):\n    return 1 / 0"
    form.click("Edit")
    form.paste_code(LONG_AND_FAILING)
    form.click("Run")
    expect(form.code).to_have_css("--line", "72")
    assert 0 < 71 * 20 - form.code.evaluate("area => area.scrollTop") < 500


def test_the_author_plays_the_user_and_keeps_a_test_and_a_solution(notebook, project):
    notebook.run("seed = 'create table notes (id integer primary key, text text);'")
    notebook.run(WORLD)
    notebook.run(VERIFIER)
    with ModelServer() as server:
        server.script = ["What shall I note?", calling(("add_note", {"text": "milk"})), "Noted."]
        notebook.run(f"%env OLLAMA_BASE_URL={server.url}")
        form = Form(notebook, "%kiln has_milk")
        form.click("Start an episode")
        form["Model"].fill("ollama:m")
        for message, reply in (("Note it.", "What shall I note?"), ("Milk.", "Noted.")):
            form["Your message"].fill(message)
            form.click("Send")
            expect(form["Conversation"]).to_contain_text(reply)
            expect(form["Your message"]).to_have_value("")
    expect(form["Final answer"]).to_have_value("Noted.")
    form.click("Verify")
    expect(form["Verdict"]).to_contain_text("complete")
    form.click("Keep as solution")
    form.shows("Kept this episode as the solution")
    saved = Project.open(project.folder).verifiers["has_milk"]
    assert (saved.solution, saved.answer) == ([("add_note", {"text": "milk"})], "Noted.")
    assert saved.solution_effects == [{"call": "add_note", "changes": ["notes"]}]
    form.click("Keep as test")
    form.shows("Kept this run in test_recorded.py")
    form.click("Tests", "Run tests")
    form.shows("1 passed")


# Last, since the shared page shows no further widget after this.
def test_with_no_kernel_a_form_says_so_and_a_static_view_remains(notebook):
    notebook.run(DOUBLE)
    output = notebook.run("double")
    expect(output.locator(".kf")).to_be_visible()
    expect(output.locator(".kiln-title:visible")).to_have_count(0)
    expect(output.get_by_text("Waiting for the kernel")).to_be_hidden()
    notebook.stop_kernel()
    output.get_by_role("button", name="Edit").click()
    expect(output.get_by_text("Waiting for the kernel")).to_be_visible()
    assert notebook.errors == []

    notebook.reopen_without_kernel()
    expect(output.locator(".kiln-title:visible")).to_have_text("double")
    widget = output.locator(".jp-OutputArea-child").nth(1)
    expect(widget).to_be_attached()
    expect(widget).to_be_hidden()
    assert "Double it." in output.inner_text()
    notebook.errors.clear()  # The widget manager's own, at finding no kernel.
