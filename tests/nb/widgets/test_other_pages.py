import json

from tests.nb.widgets.driver import Driver
from tests.nb.widgets.test_tool_pages import DOUBLE, new_tool, saved_tool

COUNT_WIDGETS = "len(__import__('ipywidgets').widgets.widget._instances)"
QUIZ_SCORER = "%%kiln_scorer first --task Quiz --save\ndef score(output): return 1.0"
WORLD = '''\
%%kiln_world notes --seed seed --save
import os, sqlite3
from fastapi import FastAPI

app = FastAPI()

@app.post("/notes", operation_id="add_note")
def add_note(text: str):
    """Add a note."""
    with sqlite3.connect("notes.db") as db:
        return {"id": db.execute("insert into notes (text) values (?)", (text,)).lastrowid}
'''
VERIFIER = """\
%%kiln_verifier has_milk --world notes --task "Note that we need milk." --save
import sqlite3

def verify_task_completion(initial_db_path, final_db_path, final_answer):
    found = sqlite3.connect(final_db_path).execute("select 1 from notes where text = 'milk'")
    return {"result": "complete" if found.fetchone() else "others"}
"""


def test_the_browser_searches_filters_and_names_broken_files(show, project):
    for number in range(60):
        saved_tool(project, f"tool_{number:02}")
    project.tools.archive("tool_01")
    project.tools["tool_02"].code_path.write_text("def run(:\n")
    form = show("%kiln")
    assert "Showing 50 of 58" in form.text
    assert "tool.py" in form.part("Broken files")
    assert "tool_59" in form.click("Show more").part("Artifacts")
    assert "Nothing fits" in form.fill({"Search": "TOOL_01"}).text
    assert "archived" in form.fill({"Show archived": True}).part("Artifacts")
    assert "Nothing fits" in form.fill({"Kind": "Scorers"}).text
    assert "tool_59" in form.cell.text  # The static view.


def test_a_large_project_is_listed_without_its_code(show, kernel, project):
    saved_tool(project, "fine")
    saved_tool(project, "spoilt").code_path.write_text("def run(:\n")
    kernel.run("import kiln_nb.widgets.browser as b; most, b.MOST_READ = b.MOST_READ, 1")
    form = show("%kiln")
    assert "spoilt The tool spoilt. tool v1" in form.part("Artifacts")
    assert "tool.py" in form.click("spoilt").notices
    assert "tool.py" in form.click("Refresh").part("Broken files")
    kernel.run("b.MOST_READ = most")


def test_the_browser_follows_cells(show, kernel):
    form = show("%kiln")
    kernel.run(DOUBLE)
    form.until("double Double it. tool v1")
    kernel.run(DOUBLE.replace("double --save", "sketch"))
    form.until("sketch Double it. tool draft")
    kernel.run("%kiln_project other")
    assert "double" not in form.until("other").part("Artifacts")


def test_without_a_project_there_are_drafts_and_a_way_to_open_one(kernel, tmp_path):
    form = new_tool(lambda code: Driver(kernel, code)).click("Keep as draft")
    assert kernel.run("shout(text='a')").ok
    form.click("Back to the workbench").fill({"Project folder": "fresh"}).click("Open or create")
    assert "Saved shout" in form.click("shout", "Edit", "Save").notices
    assert list(tmp_path.glob("fresh/code_tools/*/tool.py"))


def test_unsaved_text_outlives_its_form_until_it_is_discarded(show):
    new_tool(show, "def run(text): return 'mine'").click("Close this form")
    form = show("%kiln").click("Continue")
    assert form.value("Code") == "def run(text): return 'mine'"
    assert "Not saved yet" not in form.click("Discard", "Yes, discard it").text


def test_closing_frees_every_widget_and_listener(show, kernel):
    kernel.run(DOUBLE)
    listeners = "len(get_ipython().events.callbacks['post_run_cell'])"
    show("%kiln").click("Close this form")
    before = kernel.run(f"{COUNT_WIDGETS}, {listeners}").result
    kernel.run("""
import gc, weakref
from kiln_nb import widgets
forms = [widgets.workbench(), widgets.tool_form(double), widgets.scorer_form(),
         widgets.detail_page("double"), widgets.servers_page()]
held = [weakref.ref(form) for form in forms]
while forms:
    forms.pop().close()
gc.collect()
assert not any(form() for form in held)
""")
    assert kernel.run(f"{COUNT_WIDGETS}, {listeners}").result == before


def test_displays_do_not_pile_up_where_cells_have_no_ids(show, kernel):
    kernel.run(DOUBLE)
    many = f"for _ in range(45): display(double)\n{COUNT_WIDGETS}"
    assert kernel.run(many).result == kernel.run(many).result


def test_python_says_what_a_form_cannot_take(show, kernel):
    kernel.run(DOUBLE + "\n")
    failed = kernel.fails("from kiln_nb import widgets\nwidgets.scorer_form(double)")
    assert "Expected a scorer" in failed.error
    assert "%kiln_edit" in show("double").click("Open in a cell").notices


def store_runs(project, outputs):
    for number, output in enumerate(outputs):
        folder = project.tasks["Quiz"].folder / "runs" / str(number)
        folder.mkdir(parents=True)
        run = {"v": 1, "id": str(number), "input": f"Q{number}", "output": {"output": output}}
        (folder / "task_run.kiln").write_text(json.dumps(run | {"model_type": "task_run"}))


def test_every_stored_run_can_be_reached(show, kernel, project):
    kernel.run(QUIZ_SCORER)
    form = show("first").click("Score a dataset", "Score its runs")
    assert "nothing to score" in form.error("Task to score")
    store_runs(project, [f"Answer {number}!" for number in range(451)])
    (project.tasks["Quiz"].folder / "runs/450/task_run.kiln").write_text("{")
    form.click("Overview", "List its runs")
    assert "left out (1)" in form.notices
    seen = set()
    for button in ("Next runs", "Next runs", "Previous runs"):
        seen |= {option["value"] for option in form.control("Stored run")("option")}
        form.click(button)
    assert seen == {"", *map(str, range(450))}
    assert "201 to 400 of 450" in form.text
    form.fill({"Find a run": "99! ANSWER q9", "Stored run": "Q99"})
    assert form.value("output") == "Answer 99!"
    assert "No run fits" in form.fill({"Find a run": "absent"}).text


def test_a_report_gets_a_free_name_and_outlives_a_save(show, kernel, project, tmp_path):
    (tmp_path / "rows.csv").write_text("output\na\nb\n")
    kernel.run(QUIZ_SCORER)
    form = show("first").click("Edit", "Score a dataset").fill({"Data file": "rows.csv"})
    for _ in range(2):
        assert "this report is first_report ." in form.click("Score the file").part("Report")
    assert kernel.run("len(first_report.to_pandas())").result == "2"
    kernel.run("first_report = 'mine'")
    assert "first_report_ ." in form.click("Score the file").part("Report")
    assert kernel.run("first_report, len(first_report_)").result == "('mine', 2)"
    assert "Out of date" not in form.part("Report")
    form.fill({"Code": "def score(output): return 0.0"}).click("Save", "Score a dataset")
    assert "Out of date" in form.part("Report")


def test_a_scorer_is_tried_on_a_stored_run_and_scores_a_task(show, kernel, project):
    kernel.run(QUIZ_SCORER)
    store_runs(project, ["short", "word " * 60])
    form = show("%kiln").click("New scorer", "Add a score", "Run")
    assert "Give it a name" in form.error("Name")
    form.fill({"Name": "Is brief", "Score 2 name": "Tone", "Score 2 type": "Five"})
    form.click("Keep it short", "List its runs").fill({"Stored run": "Q1"}).click("Run")
    assert '{"correct": 0.0, "tone": 1.0}' in form.part("Result")
    assert "2 rows" in form.click("Score a dataset", "Score its runs").part("Report")
    form.fill({"Data file": "missing.csv"}).click("Score the file")
    assert "missing.csv" in form.error("Data file")
    form.click("Save")
    assert project.scorers["is_brief"].scores == {"correct": "pass_fail", "Tone": "five_star"}


def test_a_scorer_takes_the_scores_of_the_eval_that_it_joins(show, kernel):
    kernel.run("%%kiln_scorer first --scores tone:five_star --save\ndef score(output): return 3")
    form = show("%kiln").click("New scorer").fill({"Name": "second", "Eval": "first"})
    assert form.click("Use the eval's scores").value("Score 1 name") == "tone"
    for example in ("Valid JSON", "Called a tool"):
        assert '{"tone": 1.0}' in form.click(example, "Run").part("Result")
    form.click("Match the reference").fill({"reference_data": "[]"}).click("Run")
    assert "JSON object" in form.error("reference_data")


def test_an_episode_is_played_verified_and_kept(show, kernel, project):
    kernel.run("seed = 'create table notes (id integer primary key, text text);'")
    kernel.run(WORLD)
    kernel.run(VERIFIER)
    form = show("%kiln notes").click("Start an episode", "Verify")
    assert "not complete" in form.part("Verdict")
    form.fill({"text": "milk"}).click("Call", "Verify")
    assert "milk" in form.part("Changed rows")
    assert "not complete" not in form.part("Verdict")
    form.click("Keep as test", "See the tests", "Run tests")
    assert "1 passed" in form.part("Test results")
    assert "None so far" in form.click("Episode", "Start again").part("Changed rows")

    form.click("Back to the workbench", "has_milk", "Start an episode")
    assert "Note that we need milk." in form.part("Verification")
    assert form.click("Check", "Check the world").part("Findings")
