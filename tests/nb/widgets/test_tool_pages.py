import json

import pytest

from kiln_core import CodeTool
from tests.core.mcp.helpers import DESK

DOUBLE = '%%kiln_tool double --save\ndef run(n: int):\n    """Double it."""\n    return n * 2\n'
RICH = {
    "type": "object",
    "title": "Kept",
    "properties": {
        "text": {"type": "string", "maxLength": 5, "description": "Two\nlines."},
        "size": {"enum": [1, "1", None]},
        "count": {"anyOf": [{"type": "integer"}, {"type": "null"}], "default": None},
        "loud": {"type": "boolean", "default": True},
        "point": {"$ref": "#/$defs/point"},
    },
    "required": ["size", "text"],
    "$defs": {"point": {"type": "object", "required": ["x"]}},
}


def files_in(project):
    return {path: path.read_bytes() for path in project.folder.rglob("*") if path.is_file()}


def saved_tool(project, name="echo", code="def run(**given):\n    return given\n", schema=RICH):
    fields = {"tool_function_name": name, "tool_description": f"The tool {name}."}
    return project.tools.save(CodeTool(name=name, parameters_schema=schema, code=code, **fields))


def new_tool(show, code=None, name="Shout"):
    form = show("%kiln").click("New tool", "Add a parameter")
    form.fill({"Name": name, "Description": "Shout it.", "Parameter 1 name": "text"})
    form.click("Next: write the code")
    return form.fill({"Code": code}) if code else form


def test_errors_stand_beside_their_fields(show):
    form = show("%kiln").click("New tool", "Next: write the code")
    assert "Give it a name" in form.error("Name")
    form.fill({"Name": "a/b", "Description": "D.", "Timeout": "soon"}).click("Next: write the code")
    assert form.value("Function name") == "a_b"
    assert "whole number" in form.error("Timeout")
    form.fill({"Timeout": "5"}).click("Next: write the code")
    assert form.error("Name").startswith("The name 'a/b' cannot hold '/'")
    form.fill({"Name": "Fine", "Function name": "Bad"}).click("Next: write the code")
    assert "must start with a letter" in form.error("Function name")
    form.fill({"Function name": "ok"}).click("Add a parameter").fill({"Parameter 1 name": "class"})
    assert "Python accepts" in form.click("Next: write the code").error("Parameter 1 name")
    form.fill({"Parameter 1 name": "kind"}).click("Edit as JSON Schema")
    form.fill({"JSON Schema": "{"}).click("Edit as rows")
    assert "Enter JSON" in form.error("JSON Schema")
    assert form.value("JSON Schema") == "{"


def test_the_stub_follows_the_parameters_until_it_is_edited(show):
    form = new_tool(show).click("1. Define", "Add a parameter")
    form.fill({"Parameter 2 name": "tone", "Parameter 2 type": "Choice"})
    form.fill({"Parameter 2 choices": "soft, loud", "Parameter 2 required": False})
    stub = form.click("2. Code and test").value("Code")
    assert 'def run(text: str, tone: Literal["soft", "loud"] | None = None)' in stub
    form.fill({"text": "hi", "tone": "loud"}).click("Run")
    assert '{"text": "hi", "tone": "loud"}' in form.part("Result")

    form.fill({"Code": stub + "# mine\n"}).click("1. Define", "Remove parameter 2")
    assert form.click("2. Code and test").value("Code") == stub + "# mine\n"
    assert "run takes `tone`" in form.text


def test_following_the_code_keeps_what_was_typed_about_a_parameter(show, project):
    form = new_tool(show, "def run(text: str, times: int):\n    return text * times\n")
    assert "run needs `times`" in form.text
    assert "agree" in form.click("Run").error("Code")
    form.click("1. Define").fill({"Parameter 1 description": "What to say."})
    form.click("2. Code and test", "Follow the code")
    assert "Follow the code" not in form.text
    form.click("Save")
    assert project.tools["shout"].parameters_schema["properties"] == {
        "text": {"type": "string", "description": "What to say."},
        "times": {"type": "integer"},
    }
    assert project.tools["shout"].name == "Shout"


def test_an_example_can_be_undone(show):
    form = new_tool(show, "def run(text):\n    return 'mine'\n").click("Call another tool")
    assert "tools.add" in form.value("Code")
    assert "'mine'" in form.click("Undo").value("Code")
    assert form.control("text")


def test_nested_calls_are_listed(show):
    form = new_tool(show).click("Call another tool").fill({"numbers": "[1, 2]"}).click("Run")
    assert "add(a=1.0, b=2) → 3.0" in form.part("Result")


def test_inputs_give_the_types_of_the_schema_and_running_writes_nothing(show, project):
    saved_tool(project)
    before = files_in(project)
    form = show("%kiln echo").fill({"text": "007", "size": '"1"'}).click("Run")
    assert '{"text": "007", "size": "1"}' in form.part("Result")
    form.fill({"count": "3", "loud": False, "point": '{"x": 1}', "size": "null"}).click("Run")
    assert '"size": null, "count": 3, "loud": false, "point": {"x": 1}}' in form.part("Result")
    form.fill({"Give count": False}).click("Run")
    assert "count" not in form.part("Result")

    form.fill({"text": "too long", "count": "three", "point": "{}"}).click("Run")
    assert "longer than 5" in form.error("text")
    assert "Enter a whole number" in form.error("count")
    assert '"x" is a required' in form.error("point")
    assert files_in(project) == before


def test_an_untouched_form_saves_nothing_however_rich_the_schema(show, project):
    saved_tool(project, code="def run(**given):\r\n    return given\r\n")
    before = files_in(project)
    form = show("%kiln echo").click("Edit", "1. Define", "Edit as JSON Schema")
    assert json.loads(form.value("JSON Schema")) == RICH
    assert "unchanged" in form.click("Edit as rows", "Save").notices
    assert files_in(project) == before


@pytest.mark.parametrize("top_level", [False, True])
def test_stop_stops_and_the_kernel_stays_free(show, kernel, top_level):
    spin = "while True:\n    pass\n" if top_level else ""
    form = new_tool(show, f"{spin}def run(text):\n    while True:\n        pass\n")
    form.click("Run", wait=False)
    assert kernel.run("1 + 1").result == "2"
    assert "stopped" in form.click("Stop").part("Result")
    assert "Keep as test" not in form.text


@pytest.mark.parametrize("flag", ["", " --save"])
def test_a_cells_tool_has_the_same_line_numbers_on_its_page_and_in_the_editor(show, kernel, flag):
    kernel.run(DOUBLE.replace(" --save", flag).replace("n * 2", "n / 0"))
    form = show("double").fill({"n": "1"}).click("Run")
    assert "line 3" in form.part("Result")
    assert form.page.select_one(".kiln-marked").text.split()[:2] == ["3", "return"]
    assert form.click("Edit", "Run").control("Code")["data-line"] == "3"


def test_a_syntax_error_marks_its_line(show):
    form = new_tool(show, "def run(text):\n    return (\n").click("Save")
    assert "never closed" in form.error("Code")
    assert form.control("Code")["data-line"] == "2"


def test_code_whose_top_level_fails_is_not_saved(show, project):
    form = new_tool(show, "import not_installed\ndef run(text): ...\n").click("Save")
    assert "ModuleNotFoundError" in form.error("Code")
    assert form.control("Code")["data-line"] == "1"
    assert not list(project.tools)


def test_a_refused_save_keeps_the_text_and_works_later(show, project):
    code = "def run(text):\n    return text.upper()\n"
    form = new_tool(show, code)
    # Unlike a folder's mode, a file in the way also stops root.
    (project.folder / "code_tools").write_text("")
    assert "Could not write" in form.click("Save").notices
    assert form.value("Code") == code
    (project.folder / "code_tools").unlink()
    assert "Saved shout" in form.click("Save").notices


def test_a_new_tool_asks_before_it_supersedes_one(show, project):
    first = saved_tool(project, "shout")
    form = new_tool(show).click("Save")
    assert "already has a tool named shout" in form.notices
    assert project.tools["shout"].id == first.id
    form.click("Save as its new version")
    assert len(project.tools.versions("shout")) == 2


def test_a_save_binds_the_name_unless_it_is_the_authors_own(show, kernel):
    new_tool(show).click("Save")
    assert kernel.run("shout(text='a')").result == """'{"text": "a"}'"""
    kernel.run("frame = 5")
    assert "left alone" in new_tool(show, name="frame").click("Save").notices
    assert kernel.run("frame").result == "5"


def test_a_run_kept_before_the_save_is_saved_with_it_and_follows_a_clone(show, project):
    form = new_tool(show).fill({"text": "hi"}).click("Run", "Keep as test", "See the tests")
    assert "1 passed" in form.click("Run tests").part("Test results")
    assert not (project.folder / "code_tools").exists()
    form.click("Save", "Clone", "Save")
    for name in ("shout", "shout_copy"):
        assert [path.name for path in project.tools[name].test_files()] == ["test_recorded.py"]

    form.click("Edit").fill({"Code": "def run(text):\n    return 'changed'\n"})
    assert "1 failed" in form.click("Tests", "Run tests").part("Test results")


def test_tests_are_written_and_saved_but_not_over_a_change_on_disk(show, kernel, project):
    kernel.run(DOUBLE)
    test = "import tool\n\ndef test_two():\n    assert tool.run(n=2) == 4\n"
    form = show("double").click("Tests").fill({"Test code": test}).click("Save tests", "Run tests")
    assert "passed test_two" in form.part("Test results")
    (path,) = project.tools["double"].test_files()
    form.fill({"Test code": test + "# mine\n"})
    path.write_text(test + "# theirs\n")
    assert "changed on disk" in form.click("Save tests").notices
    assert path.read_text().endswith("# theirs\n")
    form.click("Back to the workbench", "Continue")
    assert form.value("Test code").endswith("# mine\n")
    assert form.click("Revert").value("Test code").endswith("# theirs\n")


def test_versions_details_and_deleting(show, kernel, project):
    kernel.run(DOUBLE)
    kernel.run(DOUBLE.replace("n * 2", "n + n"))
    form = show("double").click("Versions")
    assert "- return n * 2 + return n + n" in form.part("Changes")
    form.click("Version 1", "Open version 1", "Make current", "Manage")
    assert "n * 2" in project.tools["double"].code
    form.fill({"Name": "Twice", "Notes": "Ours."}).click("Save details")
    assert (project.tools["double"].name, project.tools["double"].description) == ("Twice", "Ours.")
    form.click("Delete…", "Not now")
    assert len(project.tools.all()) == 2
    form.click("Delete…", "Yes, delete it")
    assert [tool.is_archived for tool in project.tools.all()] == [True]


def test_callers_of_an_old_version_are_updated_in_one_click(show, kernel, project):
    kernel.run(DOUBLE)
    caller = "from kiln import tools\ndef run(text):\n    return tools.double(n=4)\n"
    new_tool(show, caller).click("1. Define").fill({"Call double": True}).click("Save")
    form = show("double").click("Edit").fill({"Code": "def run(n: int):\n    return n * 3\n"})
    assert "Still calling an old version: shout" in form.click("Save").banners
    form.click("Update callers")
    assert kernel.run("shout(text='')").result == "'12'"


def test_access_is_granted_and_revoked(show, tmp_path):
    (tmp_path / "note.txt").write_text("let in")
    form = new_tool(show, "def run(text):\n    return open(text).read()\n")
    form.fill({"text": str(tmp_path / "note.txt"), "Read paths": "note.txt"})
    assert "let in" in form.click("Grant", "Run").part("Result")
    assert "note.txt" in form.page.find("summary", string=lambda text: "Access" in text).text
    assert "Access: no network" in form.click(f"Revoke read {tmp_path / 'note.txt'}").text


def test_a_server_is_added_and_its_tool_is_picked_and_called(show, project):
    code = "from kiln import tools\ndef run(text):\n    return tools.echo(text=text)\n"
    form = new_tool(show, code)
    form.click("1. Define", "MCP servers")
    form.fill({"Server name": "gone", "Command or URL": "no-such-program-here"})
    assert "no-such-program-here" in form.click("Add the server").error("Command or URL")

    settings = {"mcpServers": {"desk": DESK | {"env": {"API_KEY": "made-up-secret-value"}}}}
    form.click("Import mcpServers JSON").fill({"Settings": json.dumps(settings)})
    assert "made-up-secret-value" not in form.html
    assert "Added desk" in form.click("Import the servers").notices
    form.click("Back to the form").fill({"Call echo, on desk": True}).click("2. Code and test")
    assert 'echo(text="hello") → hello' in form.fill({"text": "hello"}).click("Run").part("Result")
    form.click("Save")
    assert project.tools["shout"].tool_allowlist[0].endswith("::echo")
    assert not any(b"made-up-secret-value" in data for data in files_in(project).values())


def test_a_default_is_hinted_as_it_would_be_typed(show, kernel):
    kernel.run(DOUBLE.replace("n: int", "n: str = 'ab', m: list = ['ab']"))
    form = show("double")
    assert [form.control(name)["placeholder"] for name in "nm"] == ["ab", '["ab"]']


def test_unsaved_tests_fail_under_their_files_name(show, kernel):
    kernel.run(DOUBLE)
    form = show("double").click("Tests")
    for broken in ("def test_it(:", "def test_it():\n    assert 1 == 2"):
        results = form.fill({"Test code": broken}).click("Run tests").part("Test results")
        assert results.count("test_tool.py") > 1
        assert "cell" not in results
