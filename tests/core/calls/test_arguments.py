from kiln_core import authoring
from tests.core.store.samples import change, tool

CODE = """
from typing import Literal, TypedDict

class Line(TypedDict):
    count: int
    parts: list["Line"]

def run(order: int, price: float, either: int | float, level: Literal[1, 2] | None, line: Line,
        stock: dict[str, int], free):
    return repr([order, price, either, level, line, stock, free])
"""


def test_a_whole_float_arrives_as_an_int_where_the_schema_asks_for_one(runner):
    typed = authoring.save(runner, authoring.draft_tool(runner, "typed", CODE).artifact).artifact
    arguments = dict.fromkeys(["order", "price", "either", "free"], 7.0) | {
        "level": 2.0,
        "line": {"count": 1.0, "parts": [{"count": 3.0, "parts": []}]},
        "stock": {"a": 4.0},
    }
    line = {"count": 1, "parts": [{"count": 3, "parts": []}]}
    code = f"from kiln import tools\ndef run(): return tools.typed(**{arguments})"
    outer = tool("outer", code=code, tool_allowlist=[typed.tool_id])
    for result in runner.call(typed, arguments), runner.call(outer):
        assert result.output == repr([7, 7.0, 7.0, 2, line, {"a": 4}, 7.0])


def test_only_the_call_of_a_tool_from_a_later_kiln_is_refused(runner):
    code = "from kiln import tools\ndef run(a): return tools.add(a=a, b=1) if a else tools.x()"
    later = ["kiln_tool::openenv::1::x", "mcp::hosted::1", "kiln_tool::add_numbers"]
    change(runner.project.tools.save(tool("caller", code=code)).path, tool_allowlist=later)
    assert runner.call("caller", {"a": 1}).output == "2"
    assert "kiln_tool::openenv::1::x" in runner.call("caller", {"a": 0}).error
