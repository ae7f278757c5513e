import os
import threading

import pytest

TOOL = "%%kiln_tool sign{}\ndef run(n: int):\n    'The sign.'\n"
TOOL += "    if n < 0:\n        return -1\n    return 1\n"
TEST = "%%kiln_test sign{}\nimport tool\ndef test_plus():\n    assert tool.run(2) == {}\n"


@pytest.fixture
def notebook(kernel):
    kernel.run("%kiln_project demo")
    kernel.run(TOOL.format(" --save"))
    return kernel


def restart(kernel):
    kernel.forget()
    kernel.run("%kiln_project demo")


def files(kernel):
    return {path.name: path.read_text() for path in kernel.folder.glob("demo/*/*/test_*.py")}


def test_a_failure_fails_the_cell_with_the_cells_lines(kernel):
    kernel.run(TOOL.format(""))
    cell = kernel.fails(TEST.format("", '"<b>"'))
    assert "sign: 1 failed (test_plus)" in cell.error
    assert "cell:4: in test_plus" in cell.text
    assert "assert 1 == '<b>'" in cell.text
    assert "&lt;b&gt;" in cell.html
    assert "No test reached line 5" in cell.text
    assert "no tests ran" in kernel.fails("%%kiln_test sign\nx = 1").error


def test_each_run_sees_the_newest_code_and_leaves_nothing(kernel):
    kernel.run(TOOL.format(""))
    kernel.run(TEST.format("", 1))
    kernel.run(TOOL.format("").replace("return 1", "return 5"))
    kernel.run(TEST.format("", 5))
    cell = kernel.fails("%%kiln_test sign\n1 / 0\ndef test_b(): pass")
    assert "1 error" in cell.text
    assert "cell:2: in <module>" in cell.text
    left = "import sys; {'tool', 'test_plus', 'kiln'} & {*globals(), *sys.modules}"
    assert kernel.run(left).result == "set()"


def test_async_code_and_the_notebooks_names_and_fixtures(kernel):
    kernel.run(TOOL.format(""))
    kernel.run(
        "import asyncio, pytest\n@pytest.fixture\ndef two(): return 2\ndef test_old(): 1 / 0"
    )
    cell = kernel.run(
        "%%kiln_test sign -v\n"
        "async def test_awaits(two): assert await sign.acall(n=two) == '1'\n"
        "def test_runs(): assert asyncio.run(asyncio.sleep(0, 'x')) == 'x'\n"
    )
    assert "2 passed" in cell.text
    assert kernel.run("await asyncio.sleep(0, 7)").result == "7"


def test_an_interrupt_stops_the_tests(kernel):
    kernel.run(TOOL.format(""))
    pipe = kernel.folder / "started"
    os.mkfifo(pipe)
    threading.Thread(target=lambda: (pipe.read_text(), kernel.manager.interrupt_kernel())).start()
    code = "import time\ndef test_slow():\n open('started', 'w').close()\n while 1: time.sleep(.1)"
    assert "KeyboardInterrupt" in kernel.fails(f"%%kiln_test sign\n{code}").error
    kernel.run(TEST.format("", 1))


def test_a_tool_from_disk_is_tested_in_the_sandbox(notebook):
    restart(notebook)
    pid = notebook.run("import os; os.getpid()").result
    cell = notebook.run(TEST.format("", 1) + f"    assert __import__('os').getpid() != {pid}\n")
    assert "1 passed" in cell.text
    assert "No test reached line 4" in cell.text
    assert "out of reach: os" in notebook.fails(TEST.format("", "os")).error


def test_saving(notebook):
    for _ in range(2):
        assert "Saved demo" in notebook.run(TEST.format(" --save", 1)).text
    assert files(notebook) == {"test_tool.py": TEST.format("", 1).partition("\n")[2]}
    other = "%%kiln_test sign --save{}\ndef test_other(): pass"
    assert "would remove test_plus" in notebook.fails(other.format("")).error
    notebook.run(other.format(" --file edges"))
    notebook.run(other.format(" --replace"))
    assert set(files(notebook)) == {"test_tool.py", "test_edges.py"}
    assert "2 passed" in notebook.run("%kiln_test sign --junit out/r.xml").text
    assert "test_edges" in (notebook.folder / "out/r.xml").read_text()
    assert "2 passed" in notebook.run("%kiln_test -k other").text


def test_a_save_that_would_not_stand_alone_is_refused(notebook):
    notebook.run("import pytest\none = 1\n@pytest.fixture\ndef two(): return 2")
    assert "uses one from outside" in notebook.fails(TEST.format(" --save", "one")).error
    assert (
        "Nothing was saved" in notebook.fails("%%kiln_test sign --save\ndef test_a(two): pass").text
    )
    notebook.run(TOOL.format("").replace("-1", "-2"))
    assert "differs from its saved version" in notebook.fails(TEST.format(" --save", 1)).error
    assert files(notebook) == {}
    notebook.run(TOOL.format(""))
    notebook.run(TEST.format(" --save", 1))


def test_a_call_and_a_row_become_tests(notebook):
    assert "Call it first" in notebook.fails("%kiln_to_test sign").error
    notebook.run("sign(n=-3)")
    assert "1 passed" in notebook.run(notebook.run("%kiln_to_test sign").new_cell).text
    notebook.run("%kiln_to_test sign --save")
    assert "1 passed" in notebook.run("%kiln_test sign").text
    notebook.run("%%kiln_scorer short\ndef score(output): return len(output) < 3")
    notebook.run("report = short.score_rows([{'output': 'a'}, {'output': 'abc'}])")
    cell = notebook.run("%kiln_to_test report --row 1 --expect short=1").new_cell
    assert "test_short_row_1" in notebook.fails(cell).error


def test_plain_ipytest_cells_get_the_fixture(fresh_kernel):
    fresh_kernel.run("%load_ext kiln_nb\nimport ipytest\nipytest.autoconfig(raise_on_error=True)")
    cell = fresh_kernel.run(
        "%%ipytest\nfrom kiln import tools\n"
        "def test_it(kiln_tools):\n    kiln_tools.set('x', 'y')\n    assert tools.x() == 'y'"
    )
    assert "1 passed" in cell.text
