import base64
import subprocess
import sys

import pytest

from kiln_core import Project, Runner

SHOP = '''
from datetime import date
from langchain_core.tools import tool
LATE = 2

def orders(): return {"A1": "pending"}

def cancel(data, order: str, day: date, fee: int = LATE) -> str:
    """Cancel an order.

    Args:
        order: Its "id".
    """
    return f"{data[order]} {day.year} {fee}"

@tool("find_order")
def find(order: str) -> str:
    """Find an order."""
    return orders()[order]

class Think:
    @staticmethod
    async def invoke(thought: str, /):
        """Think."""
        return thought
'''
SCRIPT = '''
import sys
import kiln_nb
from helpers import RATE

PRICES = {}
def load():
    PRICES["tea"] = 450
load()
print("The top level ran.", file=sys.stderr)

@kiln_nb.tool(project="demo", save=True)
def price(sku: str, count: int = 1) -> int:
    """A price."""
    return PRICES[sku] * RATE + (price(sku, count - 1) if count > 1 else 0)

if __name__ == "__main__":
    print(price("tea", count=2))
'''


def test_a_decorated_function_is_cut_out_of_its_cell(kernel):
    kernel.run("import kiln_nb, json\nfrom datetime import date\n%kiln_project demo\nRATE = 3")
    cell = '''
%env UNUSED=1
DAYS = ["Mon", "Tue"]
DAYS.append("Wed")
noise = print("in the kernel")

@kiln_nb.tool(save=True)
def weekday(day: date) -> str:
    """Name the day."""
    return json.dumps(DAYS[day.weekday()])

@kiln_nb.scorer(scores={"short": "pass_fail"}, uses=[weekday])
def brief(output):
    from kiln import tools
    return {"short": float(len(tools.weekday(day=output)) < 9)}
'''
    assert "validate_call" in kernel.run(cell).text
    assert kernel.run("print(weekday('2027-03-03'), brief('2027-03-03'))").stdout == (
        "\"Wed\" {'short': 1.0}\n"
    )
    code = Project.open(kernel.folder / "demo").tools["weekday"].code
    assert "def run(day: date)" in code and "noise" not in code and "kiln_nb" not in code
    assert "unchanged" in kernel.run(cell).text
    assert "only in the notebook" in kernel.fails("@kiln_nb.tool\ndef f(): return RATE").error
    assert "no option 'svae'" in kernel.fails("kiln_nb.tool(svae=True)").error


def test_tests_need_not_reach_the_lines_that_convert_arguments(kernel):
    cell = "%%kiln_tool year\nfrom datetime import date\ndef run(day: date): return day.year"
    assert "string (date)" in kernel.run(cell).text
    test = "%%kiln_test year\nimport tool\ndef test_it(): assert tool.run('2027-03-01') == 2027"
    assert "every line reached" in kernel.run(test).text


def test_functions_and_tools_of_a_module_are_imported_as_they_are(kernel):
    (file := kernel.folder / "shop_tools.py").write_text(SHOP)
    kernel.run("""
%kiln_project demo
import kiln_nb, shop_tools
from shop_tools import cancel
saved = kiln_nb.tool(cancel, given={"data": shop_tools.orders}, save=True)
assert cancel is shop_tools.cancel and saved("A1", "2027-03-01") == "pending 2027 2"
assert saved.schema["properties"]["order"]["description"] == 'Its "id".'
assert kiln_nb.tool(shop_tools.find)(order="A1") == find_order("A1") == "pending"
assert kiln_nb.tool(shop_tools.Think.invoke, name="think")("hm") == "hm"
""")
    file.write_text(SHOP.replace("pending", "sent"))
    assert "Updated 1 artifact" in kernel.run("%kiln_update").text
    assert kernel.run("saved('A1', '2027-03-01')").result == "'sent 2027 2'"
    file.write_text(SHOP.replace("= LATE)", "= 9)"))
    assert "signature or docstring of cancel has changed" in kernel.fails("%kiln_update").error


def test_a_wrapper_or_fixed_argument_is_never_dropped(kernel):
    (kernel.folder / "sums.py").write_text(
        "from functools import cache\ndef add(a: int, b: int = 1): return a + b\n"
        "def double(a: int): return 2 * a\ndouble = cache(double)\n"
    )
    kernel.run("import kiln_nb, sums\nfrom functools import cache, partial")
    assert "given=" in kernel.fails("kiln_nb.tool(partial(sums.add, b=5))").error
    assert "without the wrapper" in kernel.fails("kiln_nb.tool(cache(sums.add))").error
    kernel.run("assert kiln_nb.tool(sums.double)(4) == '8'")


def test_another_librarys_decorator_is_left_out_of_a_cell(kernel):
    kernel.run('''
import kiln_nb
from langchain_core.tools import tool
@tool
def double(n: int) -> int:
    """Double it."""
    return 2 * n
made = kiln_nb.tool(double)
assert made(n=2) == "4" and "langchain" not in made.artifact.code
''')


def test_a_script_saves_a_tool_without_a_kernel(tmp_path):
    (tmp_path / "src").mkdir()
    (tmp_path / "src/helpers.py").write_text("RATE = 2")
    (tmp_path / "src/make.py").write_text(SCRIPT)
    command = [sys.executable, "src/make.py"]
    ran = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert ran.stdout == "1800\n" and ran.stderr.count("top level ran") == 1, ran.stderr
    with Runner(Project.open(tmp_path / "demo")) as runner:
        assert runner.call("price", {"sku": "tea"}).output == "900"


def test_cells_carry_files_and_edit_them_unchanged(kernel):
    (kernel.folder / "prices.csv").write_text("450")
    (kernel.folder / "rates.py").write_text("RATE = 2")
    cell = "import rates\ndef run():\n    'Go.'\n    return rates.RATE * open('prices.csv').read()"
    assert "Add --with prices.csv" in kernel.run(f"%%kiln_tool t\n{cell}").text
    kernel.run("%kiln_project demo")
    card = kernel.run(f"%%kiln_tool t --save --with prices.csv --allow-net\n{cell}").text
    assert "prices.csv, rates.py" in card and kernel.run("t()").result == "'450450'"
    assert "unchanged" in kernel.run(kernel.run("%kiln_edit t").new_cell).text
    kernel.forget()
    assert "%kiln_grant t --allow-net" in kernel.run("%kiln_project demo").text
    assert "%kiln_grant t --allow-net" in kernel.run("t()").stderr
    assert "only in the sandbox" in kernel.fails("t.debug()").error


@pytest.mark.parametrize(("stop", "total"), [("", None), ("breakpoint()", 4055)])
def test_debug_stops_in_typed_code_and_the_sandbox_says_to_use_it(kernel, stop, total):
    (kernel.folder / "rates.py").write_text("RATE = 2")
    kernel.run("%%kiln_tool one\ndef run(): return 1")
    kernel.run(f"""%%kiln_tool t --uses one
import datetime, rates
from kiln import tools
async def run(day: datetime.date):
    total = day.year * rates.RATE + int(tools.one())
    {stop}
    return total
""")
    debugged = kernel.run("""
from unittest.mock import patch
with patch("builtins.input", side_effect=["p (day.month, locals().get('total'))", "c"]):
    print(t.debug(day="2027-03-01"))
""").text
    assert f"(3, {total})" in debugged and debugged.rstrip().endswith("4055")
    assert (".debug(...)" in kernel.run("t(day='2027-03-01')").stderr) == bool(stop)


def test_a_figure_that_a_tool_shows_is_displayed(kernel):
    code = "import matplotlib.pyplot as plt\ndef run():\n    plt.plot([1, 2])\n    plt.show()"
    kernel.run(f"%%kiln_tool plot --timeout 150\n{code}")
    (picture,) = [
        each["image/png"] for each in kernel.run("plot()").displays if "image/png" in each
    ]
    assert base64.b64decode(picture).startswith(b"\x89PNG")
    assert "showed a figure" in kernel.run("plot.last").text


@pytest.mark.parametrize("flag, advice", [("", "Define it again"), ("--save", "%kiln_update")])
def test_a_report_warns_of_a_carried_file_that_has_since_changed(kernel, tmp_path, flag, advice):
    (tmp_path / "word.txt").write_text("old")
    kernel.run("%kiln_project demo")
    code = "def score(output): return {'same': float(output == open('word.txt').read())}"
    kernel.run(f"%%kiln_scorer same --with word.txt {flag}\n{code}")
    scoring = "print(same.score_rows([{'output': 'old'}], progress=False))"
    assert "older" not in kernel.run(scoring).stdout
    (tmp_path / "word.txt").write_text("newer")
    printed = kernel.run(scoring).stdout
    assert "ran with an older word.txt" in printed and advice in printed
