"""A page follows its name, and its results know what made them."""

import shutil

import pytest

from kiln_core import Project
from kiln_core.base.errors import KilnError
from tests.nb.widgets.bench import tool
from tests.nb.widgets.test_other_pages import VERIFIER, WORLD
from tests.nb.widgets.test_tool_pages import DOUBLE, files_in

LONG = "def run(a):\n    first = 1\n    a += 0\n    a += 0\n    last = 2\n    return first + last\n"
TEST = "import tool\n\ndef test_two():\n    assert tool.run(n=2) == 4\n"
CALLER = "%%kiln_tool caller --uses double --save\nfrom kiln import tools\n" + (
    "def run():\n    return tools.double(n=4)\n"
)


@pytest.fixture
def notes(bench):
    bench.run("seed = 'create table notes (id integer primary key, text text);'")
    bench.run(WORLD)
    bench.run(VERIFIER)
    return bench


def test_a_page_moves_on_with_a_save_from_elsewhere_and_says_so(bench, project):
    project.tools.save(tool(n=1))
    page = bench.open("add").fill({"a": "1"}).click("Run")
    Project.open(project.folder).tools.save(tool(n=10))
    assert "moved on to version 2" in page.look().notices
    assert "Out of date" in page.part("Result") and "Keep as test" not in page.buttons
    assert page.click("Run").part("Result").endswith(" 11")
    project.tools["add"].code_path.write_text(tool(n=20).code)
    assert page.click("Run").part("Result").endswith(" 21")


def test_an_old_version_is_shown_only_when_asked_for_and_cannot_be_written_to(bench, project):
    bench.run(DOUBLE)
    bench.run(DOUBLE.replace("n * 2", "n + n"))
    page = bench.open("double", "Versions", "Version 1", "Open version 1")
    assert "version 1, an old one" in page.banners
    page.fill({"n": "1"}).click("Run")
    assert not {"Edit", "Keep as test"} & set(page.buttons)
    assert not page.click("Tests").page("textarea")
    assert "n + n" in page.click("Open the current one").part("Code")


def test_a_page_says_when_the_notebooks_name_runs_an_older_version(bench):
    for cell in DOUBLE, DOUBLE.replace("n * 2", "n * 3"), DOUBLE:  # As Run All does after a fix.
        bench.run(cell)
    assert "still runs version 1" in (page := bench.open("double")).banners
    assert page.click("Use this one").banners == "" and bench.run("double(n=1)") == "3"


def test_a_question_about_one_version_is_not_answered_for_the_next(bench, project):
    project.tools.save(tool())
    page = bench.open("add", "Manage", "Delete…")
    project.tools.save(tool(n=1))
    assert "Nothing was done" in page.click("Yes, delete it").notices
    assert len(project.tools.all()) == 2


def test_the_second_of_two_forms_is_shown_the_first_ones_save_and_merges_it(bench, project):
    project.tools.save(tool(code=LONG))
    one, other = bench.open("add", "Edit"), bench.open("add", "Edit")
    other.fill({"Code": LONG.replace("last = 2", "last = 20")})
    one.fill({"Code": LONG.replace("first = 1", "first = 10")}).click("1. Define")
    one.fill({"Description": "Theirs."}).click("Save")
    assert "Nothing was saved" in other.click("Save").notices
    assert "+ first = 10" in other.banners
    other.click("Merge with mine", "Save")
    saved = project.tools["add"]
    assert "first = 10" in saved.code and "last = 20" in saved.code
    assert saved.tool_description == "Theirs."


def test_an_untouched_form_moves_on_and_a_touched_one_may_overrule(bench, project):
    project.tools.save(tool())
    form = bench.open("add", "Edit")
    project.tools.save(tool(n=1))
    assert form.look().value("Code") == tool(n=1).code
    form.fill({"Code": tool(n=2).code})
    project.tools.save(tool(n=3))
    form.look().click("Keep only mine", "Save")
    assert project.tools["add"].code == tool(n=2).code


def test_a_test_typed_on_a_page_is_saved_with_the_next_version(bench, project):
    bench.run(DOUBLE)
    page = bench.open("double", "Tests").fill({"Test code": TEST}).click("Edit")
    page.fill({"Code": "def run(n: int):\n    return n + n\n"}).click("Save")
    old, new = project.tools.versions("double")
    assert (old.test_files(), [file.read_text() for file in new.test_files()]) == ([], [TEST])
    assert "Not saved" not in bench.open().text


def test_a_save_with_a_broken_test_writes_nothing(bench, project):
    bench.run(DOUBLE)
    before = files_in(project)
    form = bench.open("double", "Edit").fill({"Code": "def run(n: int):\n    return n + n\n"})
    form.click("Tests").fill({"Test code": "def test_x(:"}).click("2. Code and test", "Save")
    assert "Nothing was saved" in form.error("Test code")
    assert files_in(project) == before


def test_a_callers_page_runs_the_new_version_after_update_callers(bench):
    bench.run(DOUBLE)
    bench.run(CALLER)
    bench.run(DOUBLE.replace("n * 2", "n * 3"))
    page = bench.open("caller")
    assert "double (an old version)" in page.text
    assert "→ 12" in page.click("Update callers", "Run").part("Result")
    assert "unchanged" in page.click("Edit", "Save").notices


def test_a_result_is_out_of_date_while_the_code_or_the_inputs_differ(bench):
    bench.run(DOUBLE)
    form = bench.open("double", "Edit").fill({"n": "1"}).click("Run")
    code = form.value("Code")
    assert "inputs have changed" in form.fill({"n": "2"}).part("Result")
    assert "Out of date" not in form.fill({"n": "1"}).part("Result")
    assert "Out of date" in form.fill({"Code": "def run(:"}).click("Run").part("Result")
    assert "Keep as test" not in form.buttons
    form.fill({"Code": f"{code}# More.\n"}).click("Run", "Save")
    assert "Keep as test" in form.buttons


def test_two_current_versions_are_merged_in_the_form_or_in_a_cell(bench, project, tmp_path):
    def diverge(base, *edits):
        branch = Project.open(shutil.copytree(project.folder, tmp_path / base.id))
        theirs = branch.tools.save(base.clone(code=base.code.replace(*edits[0])))
        project.tools.save(base.clone(code=base.code.replace(*edits[1])))
        shutil.copytree(theirs.folder, base.folder.with_name(theirs.folder.name))

    diverge(project.tools.save(tool(code=LONG)), ("= 1\n", "= 10\n"), ("= 1\n", "= 11\n"))
    assert "two current versions" in bench.open().part("Artifacts")
    form = bench.open("add", "Merge them")
    assert "<<<<<<<" in form.notices and "first = 10" in form.value("Code")
    assert "SyntaxError" in form.click("Save").error("Code")
    form.fill({"Code": LONG.replace("= 1\n", "= 21\n")}).click("Save")

    diverge(project.tools["add"], ("= 21\n", "= 30\n"), ("= 2\n", "= 4\n"))
    bench.run("%kiln_edit add")
    for _ in range(2):
        bench.run(bench.shell.rl_next_input)
    assert bench.run("add(a=0)") == "34"
    assert sorted(project.tools.numbers("add").values()) == [1, 2, 2, 3, 4, 4, 5]


def test_a_worlds_page_follows_a_cell_and_runs_its_verifiers_tests(notes):
    verifier = notes.open("notes", "has_milk", "Start an episode").fill({"text": "milk"})
    verifier.click("Call", "Verify", "Keep as test")
    page = notes.open("notes", "Start an episode", "Tests", "Run tests")
    assert "Tests of has_milk 1 passed" in page.part("Test results")
    notes.run(WORLD.replace("(text,)", "('spoilt',)"))
    assert "Out of date" in page.look().part("Test results")
    assert "1 failed" in page.click("Run tests").part("Test results")
    with pytest.raises(KilnError, match="1 failed"):
        notes.run("%kiln_test notes")
    assert "still runs as it did then" in page.click("Episode").text
    assert "spoilt" in page.click("Open in a cell").cells[-1]


def test_a_verdict_is_of_the_present_verifier_answer_and_task(notes):
    other = VERIFIER.replace("has_milk", "no_milk").replace("if found", "if not found")
    notes.run(other)
    page = notes.open("notes", "Start an episode").fill({"Task": "no_milk: Note that"})
    assert "no_milk complete" in page.click("Start again", "Verify").part("Verdict")
    assert "Out of date" in page.fill({"Final answer": "Done."}).part("Verdict")
    notes.run(VERIFIER.replace("has_milk", "no_milk"))
    assert "no_milk not complete" in page.click("Verify").part("Verdict")


def test_a_world_and_its_verifier_are_made_edited_and_checked_in_forms(bench, project):
    form = bench.open("New world").fill({"Name": "pad"}).click("Start an episode")
    assert "milk" in form.fill({"text": "milk"}).click("Call").part("Changed rows")
    form.fill({"Seed SQL": "CREATE TABLE ("}).click("Save")
    assert "line 1" in form.error("Seed SQL")
    form.fill({"Seed SQL": "CREATE TABLE notes (text);"}).click("Save")
    seed, code = project.worlds["pad"].seed, project.worlds["pad"].code
    assert "ZeroDivision" in form.click("Edit").fill({"Code": f"{code}1 / 0"}).click("Save").error(
        "Code"
    )
    form.fill({"Code": f"{code}# More.\n"}).click("Save", "New verifier")
    assert (project.worlds["pad"].seed, len(project.worlds.all())) == (seed, 2)

    lax = form.value("Code").replace("False", "True")
    form.fill({"Name": "lax", "Task": "Do it.", "Code": lax}).click("Start an episode", "Verify")
    assert "lax complete" in form.part("Verdict")
    form.click("Save", "pad", "Check", "Check the world", "lax")
    assert form.click("Edit").value("Task") == "Do it."
