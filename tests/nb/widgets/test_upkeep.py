"""Renaming, moving, deleting, archiving and discarding say beforehand what they break."""

import json

from kiln_core.authoring.renaming import with_tools_renamed
from kiln_nb.widgets.tool_form import function_name_for
from tests.core.mcp.helpers import DESK
from tests.core.store.samples import scorer, tool, verifier, world
from tests.nb.widgets.test_following import CALLER, TEST
from tests.nb.widgets.test_tool_pages import DOUBLE


def test_a_display_name_shows_in_the_title_and_the_list(bench, project):
    project.tools.save(tool())
    page = bench.open("add", "Manage").fill({"Name": "Sum up"}).click("Save details")
    assert "Sum up" in page.page.header.text
    assert "add Sum up" in bench.open().part("Artifacts")


def test_a_new_function_name_renames_the_tool_and_offers_to_move_its_callers(bench, project):
    bench.run(DOUBLE)
    bench.run(CALLER)
    project.tools.save_file("double", "test_tool.py", TEST)
    form = bench.open("double", "Edit", "1. Define").fill({"Function name": "caller"})
    assert "already has" in form.click("Save").error("Function name")
    assert ": caller." in form.fill({"Function name": "twice"}).click("Save").notices
    form.click("Rename it", "Update callers", "Versions")
    assert "as double" in form.part("Versions")
    assert project.tools.keys() == ["caller", "twice"] and project.tools["twice"].test_files()
    assert bench.run("caller(), 'double' in globals()") == ("8", False)

    form.click("Edit", "1. Define").fill({"Function name": "again"}).click("Save", "Save as a copy")
    assert project.tools.keys() == ["again", "caller", "twice"]
    assert project.tools["again"].test_files()


def test_a_scorer_is_moved_or_given_a_score_after_a_question_and_keeps_its_history(bench, project):
    project.scorers.save(scorer())
    form = bench.open("short", "Edit").fill({"Eval": "other"}).click("Save")
    assert "from Notebook / short to Notebook / other" in form.notices
    form.click("Move it", "Edit", "Add a score").fill({"Score 2 name": "tone"}).click("Save")
    assert "never change" in form.notices and "--" not in form.notices
    assert "v3" in form.click("Move it to a new eval").page.header.text
    assert list(project.scorers["short"].scores) == ["short", "tone"]


def test_typing_an_evals_name_leaves_the_scores_alone(bench, project):
    project.scorers.save(scorer("slow"))
    form = bench.open("New scorer").fill({"Score 1 name": "mine"})
    assert "slow has other scores" in form.fill({"Eval": "slow"}).banners
    assert form.fill({"Eval": "slow and careful"}).value("Score 1 name") == "mine"


def test_deleting_says_what_it_breaks_and_the_caller_is_then_shown_broken(bench, project):
    bench.run(DOUBLE.replace("n * 2", "n + n"))
    bench.run(DOUBLE)
    bench.run(CALLER)
    page = bench.open("double", "Versions", "Version 1", "Open version 1", "Manage", "Delete…")
    assert "double Double it. tool v2" in page.click("Yes, delete it").part("Artifacts")
    page.click("double", "Manage", "Delete…")
    assert "would break: caller" in page.notices and "leaves the project" in page.notices
    assert "calls a missing tool" in page.click("Yes, delete it").part("Artifacts")
    assert "caller is broken" in page.click("caller").banners


def test_deleting_the_current_version_says_that_the_name_leaves_the_list(bench, project):
    for n in range(2):
        project.tools.save(tool(n=n))
    assert "leaves the list" in bench.open("add", "Manage", "Delete…").notices


def test_losing_a_verifier_names_the_kept_tests_that_use_it(bench, project):
    project.worlds.save(world())
    project.verifiers.save(verifier())
    project.worlds.save_file("shop", "test_recorded.py", "kiln_episode.verify('bought')")
    page = bench.open("bought", "Manage")
    assert "shop/test_recorded.py" in page.click("Delete…").notices
    assert "shop/test_recorded.py" in page.click("Archive").notices
    assert "shop/test_recorded.py" in page.fill({"Name": "sold"}).click("Save details").notices
    assert "no world to run in: bought" in bench.open("shop", "Manage", "Archive").notices
    assert project.verifiers.keys() == ["bought"]


def test_a_draft_is_discarded(bench):
    bench.run(DOUBLE.replace(" --save", ""))
    bench.run(CALLER.replace(" --save", ""))
    page = bench.open("double", "Discard…")
    assert "would break: caller" in page.notices
    assert "double" not in page.click("Yes, discard it").part("Artifacts")
    assert not bench.run("'double' in globals()")


def test_one_version_of_a_tool_is_ticked_at_a_time(bench, project):
    bench.run(DOUBLE)
    bench.run(CALLER)
    bench.run(DOUBLE.replace("n * 2", "n + n"))
    form = bench.open("caller", "Edit", "1. Define")
    assert form.value("Call double, an old version")
    form.fill({"Call double": True}).click("Save")
    assert project.tools["caller"].tool_allowlist == [project.tools["double"].tool_id]


def test_access_takes_only_paths_that_exist_and_follows_a_new_name(bench, tmp_path):
    (tmp_path / "note.txt").write_text("let in")
    form = bench.open("New tool").fill({"Name": "first", "Description": "D."})
    form.click("2. Code and test").fill({"Read paths": "absent.txt"}).click("Grant")
    assert "no file or folder" in form.error("Read paths")
    form.fill({"Read paths": "note.txt"}).click("Grant", "1. Define").fill({"Name": "second"})
    code = f"def run():\n    return open({str(tmp_path / 'note.txt')!r}).read()\n"
    assert "let in" in form.click("2. Code and test").fill({"Code": code}).click("Run").part(
        "Result"
    )


def test_a_server_is_replaced_archived_and_restored_only_after_a_question(bench, project):
    def add(page):
        settings = json.dumps({"mcpServers": {"desk": DESK}})
        return page.click("Import mcpServers JSON").fill({"Settings": settings})

    page = add(bench.open("MCP servers")).click("Import the servers")
    assert "already named desk" in add(page).click("Import the servers").notices
    bench.run(CALLER.replace("double(n=4)", "echo(text='hi')").replace("double", "echo"))
    assert "call its tools: caller" in page.click("Archive desk").notices
    page.click("Yes, archive it")
    assert bench.run("caller()") == "hi"
    page.click("Restore desk")
    assert [server.name for server in project.servers] == ["desk"]

    bench.restart()
    page = bench.open("MCP servers", "Allow desk")
    assert DESK["args"][-1] in page.notices and "--trust" not in page.text
    page.click("Yes, allow it")
    assert bench.run("caller()") == "hi"


def test_fields_suggest_what_fits_them(bench, project):
    assert function_name_for("Größe prüfen") == "grosse_prufen"
    seats = {"type": "array", "items": {"$ref": "#/$defs/seat"}}
    schema = {"type": "object", "properties": {"a": {"type": "integer"}, "seats": seats}}
    schema["$defs"] = {"seat": {"type": "object", "properties": {"row": {"type": "integer"}}}}
    project.tools.save(tool(parameters_schema=schema))
    page = bench.open("add").fill({"a": "x"}).click("Run")
    assert page.error("a") == "Enter a whole number, such as 3."
    assert page.control("seats")["placeholder"] == '[{"row": 1}]'


def test_a_server_that_has_stopped_is_not_shown_as_connected(bench):
    bench.run(DOUBLE)
    url = bench.run("server = %kiln_serve --no-token\nserver.url")
    page = bench.open("MCP servers").fill({"Server name": "own", "Command or URL": url})
    assert "own connected" in page.click("Add the server").part("Servers")
    bench.run("%kiln_serve stop")
    assert "own not connected" in bench.open("MCP servers").part("Servers")


def test_a_rename_names_the_callers_of_earlier_versions_too(bench, project):
    bench.run(DOUBLE)
    bench.run(CALLER)
    bench.run(DOUBLE + "\n# A second edit.")
    form = bench.open("double", "Edit", "1. Define").fill({"Function name": "twice"})
    assert ": caller." in form.click("Save").notices


def test_a_callers_tests_expect_the_new_name_and_keep_their_data():
    test = """
assert kiln_tools.calls[0].name == "{0}"
assert [call.name for call in kiln_tools.calls] == ["{0}", "other", "{0}"]
assert kiln_tools.calls[0].arguments["text"] == "old"
"""
    assert with_tools_renamed(test.format("old"), {"old": "new"}) == test.format("new")
