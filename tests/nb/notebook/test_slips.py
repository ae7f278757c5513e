"""Slips that people make in a notebook, and files that change under it."""

import shutil

import pytest

PRICE = '%%kiln_tool price --save\ndef run():\n    "The price."\n    print("looking")\n    return 1'


@pytest.fixture
def saved(kernel):
    kernel.run("%kiln_project demo")
    kernel.run(PRICE)
    assert kernel.run("price()").stderr == ""
    (file,) = kernel.folder.glob("demo/code_tools/*/tool.py")
    return file


@pytest.mark.parametrize(
    ("change", "told"),
    [
        (lambda file: file.write_text("def run(): return 22"), "%kiln_edit price"),
        (lambda file: file.write_text("<<<<<<< HEAD"), "files are broken"),
        (lambda file: shutil.rmtree(file.parent), "is gone"),
    ],
)
def test_a_cells_name_says_when_its_files_have_changed(kernel, saved, change, told):
    change(saved)
    cell = kernel.run("price(), price()")
    assert cell.result == "('1', '1')"
    assert cell.stderr.count(told) == 1


def test_a_cells_name_says_when_another_process_saved_a_version(kernel, saved):
    from kiln_core import Project

    tools = Project.open(kernel.folder / "demo").tools
    tools.save(tools["price"].clone(code="def run(): return 2"))
    assert "%kiln_edit price" in kernel.run("price()").stderr
    kernel.run(kernel.run("%kiln_edit price").new_cell)
    cell = kernel.run("price()")
    assert (cell.result, cell.stderr) == ("'2'", "")


def test_lists_take_spaces_and_a_nested_tools_printing_is_shown(kernel, saved):
    kernel.run("import os; os.environ.update(SHOP_A='a', SHOP_B='b')")
    kernel.run(
        "%%kiln_tool quote --uses add, price, --env SHOP_A, SHOP_B\n"
        "import os\nfrom kiln import tools\n"
        "def run(): return tools.price() + os.environ['SHOP_A'] + os.environ['SHOP_B']"
    )
    cell = kernel.run("quote()")
    assert (cell.result, cell.stdout) == ("'1ab'", "[price] looking\n")


def test_a_grant_of_a_missing_path_is_refused_and_the_tool_still_works(kernel, saved):
    assert "no file or folder" in kernel.fails("%kiln_grant price --allow-read dta").text
    assert kernel.run("price()").result == "'1'"


def test_an_interrupt_hides_the_sandboxs_frames_and_the_call_before(kernel):
    kernel.run("%%kiln_tool nap\nimport time\ndef run(s: int): print(s + 700); time.sleep(s)")
    cell = kernel.fails(
        "import os, signal, threading\nnap(0)\n"
        "threading.Timer(3, os.kill, [os.getpid(), signal.SIGINT]).start()\nnap(50)"
    )
    assert "KeyboardInterrupt: nap was stopped" in cell.error
    assert cell.stdout == "700\n750\n"
    assert "kiln_sandbox" not in cell.error
    assert kernel.run("nap.last is None").result == "True"


def test_a_name_that_hides_a_builtin_or_a_module_is_told(kernel):
    kernel.run("import time")
    assert "hides Python's own filter" in kernel.run("%%kiln_tool filter\ndef run(): ...").text
    assert "replaces the notebook's own" in kernel.run("%%kiln_tool time\ndef run(): ...").text


@pytest.mark.parametrize(
    ("given", "told"),
    [
        ({"type": "function", "function": {"parameters": {}}}, "given['function']['parameters']"),
        ({"name": "f", "input_schema": {}}, "given['input_schema']"),
        ({"type": "object", "properties": {"a": {"type": "str"}}}, '"str" is not one of'),
    ],
)
def test_a_wrong_schema_says_what_to_give(kernel, given, told):
    kernel.run(f"given = {given!r}")
    assert told in kernel.fails("%%kiln_tool f --schema given\ndef run(a=1): ...").text


@pytest.mark.parametrize("above", ["\n\n", "# %%\n\n", "\n  # Halves a number.\n"])
def test_comments_and_blank_lines_may_stand_above_a_cell_magic(kernel, above):
    body = 'def run():\n    text = """\n    \n"""\n    return 1 / 0\n'
    kernel.run(f"{above}%%kiln_tool half\n{body}")
    assert kernel.run("print(end=half.artifact.code)").stdout == body
    assert "line 8" in kernel.fails("half()").error


def test_code_above_a_cell_magic_is_refused_before_any_of_it_runs(kernel):
    cell = kernel.fails("ran = True\n%%kiln_tool half\ndef run(): ...")
    assert "%%kiln_tool must start its cell" in cell.text
    assert kernel.run("'ran' in dir()").result == "False"
    assert kernel.run('text = """\n%%kiln_tool half\n"""\nlen(text)').result == "18"


@pytest.mark.parametrize(
    "handing",
    [
        "from pydantic_ai import Tool; Tool(price)",
        "from langchain_core.tools import StructuredTool; StructuredTool.from_function(price)",
        "from strands.tools.registry import ToolRegistry; ToolRegistry().process_tools([price])",
    ],
)
def test_an_agent_framework_given_the_bare_name_is_told_of_as_function(kernel, saved, handing):
    assert "Give an agent price.as_function()" in kernel.fails(handing).error.splitlines()[-1]


def test_a_variable_on_a_magics_line_is_never_taken_for_a_name(kernel):
    kernel.run("import pathlib; folder = pathlib.Path('my demo')")
    for typed in "$folder", "{folder}/sub", '"$folder"', "$HOME/demo":
        assert "--variable NAME" in kernel.fails(f"%kiln_project {typed}").text
    assert list(kernel.folder.iterdir()) == []
    kernel.run("%kiln_project --variable folder")
    cell = "%%kiln_scorer one --save --task $folder\ndef score(output): return 1"
    assert "run_cell_magic" in kernel.fails(cell).text
    assert [path.name for path in (kernel.folder / "my demo").iterdir()] == ["project.kiln"]
