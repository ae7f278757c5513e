"""What an author, or a model, is shown when a call goes wrong."""

import pytest

from kiln_core import Limits
from kiln_core.base.json_schema import argument_problem
from tests.core.calls.test_runner import tool

NULL = {"type": "null"}
FILTER = {"type": "object", "properties": {"op": {"enum": ["eq", "lt"]}}, "required": ["op"]}
FILTERS = {"anyOf": [{"type": "array", "items": FILTER}, NULL]}


@pytest.mark.parametrize(
    ("schema", "value", "problem"),
    [
        (FILTERS, [{"op": "gt"}], 'x[0].op: "gt" is not one of "eq" or "lt"'),
        (FILTERS, [{}], 'x[0]: "op" is a required property'),
        (FILTERS, [3], 'x[0]: 3 is not of type "object"'),
        (FILTERS, "[]", 'x: "[]" is not of type "array" or "null"'),
        ({"oneOf": [{"type": "integer"}, NULL]}, "3", 'x: "3" is not of type "integer" or "null"'),
        ({"anyOf": [{"const": 1}, {"const": 2}]}, 3, "x: 1 was expected, or x: 2 was expected"),
        ({"type": "number"}, float("inf"), "x: Infinity is not a JSON value"),
        (FILTERS, [float("nan")], "x[0]: NaN is not a JSON value"),
        ({"type": "number"}, None, 'x: null is not of type "number"'),
    ],
)
def test_bad_arguments_name_the_very_value_and_what_would_fit(schema, value, problem):
    assert argument_problem({"properties": {"x": schema}}, {"x": value}) == problem


@pytest.fixture
def chain(runner):
    runner.catalog.drafts["inner"] = tool("inner", "def run():\n    print('deep')\n    {}['zz']")
    middle = "def run():\n    print('on the way')\n    tools.inner()"
    runner.catalog.drafts["middle"] = tool("middle", middle, uses=["inner"])


def test_a_nested_failure_shows_every_tools_line_and_printing(runner, chain):
    result = runner.call(tool("outer", "def run(): return tools.middle()", uses=["middle"]))
    shown = result.failure.traceback
    assert shown.index("{}['zz']") < shown.index("tools.inner()") < shown.index("tools.middle()")
    assert (
        result.error == "ToolCallError: middle failed: ToolCallError: inner failed: KeyError: 'zz'"
    )
    assert (result.stdout, result.printed_by_tools) == ("", "[middle] on the way\n[inner] deep\n")


def test_a_nested_failure_that_was_handled_is_not_blamed(runner, chain):
    code = """
        def run():
            try: tools.inner()
            except tools.ToolCallError: pass
            1 / 0
    """
    assert "zz" not in runner.call(tool("outer", code, uses=["inner"])).failure.traceback


def test_nested_printing_is_bounded(runner):
    runner.limits = Limits(printed_chars=20)
    runner.catalog.drafts["loud"] = tool("loud", "def run(): print('hello')")
    outer = tool("outer", "def run(): return [tools.loud() for _ in range(9)]", uses=["loud"])
    start, cut, end, _ = runner.call(outer).printed_by_tools.split("\n")
    assert (start, cut, end) == ("[loud] hel", "[cut: 117 bytes were printed]", "ud] hello")
