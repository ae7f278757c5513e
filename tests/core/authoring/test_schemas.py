import pytest

from kiln_core import CodeTool, Grants, Runner, authoring
from kiln_core.calls.results import CallFailed
from kiln_core.store import InvalidArtifact


@pytest.fixture(scope="module")
def runner():
    with Runner() as runner:
        yield runner


def draft(runner, code, **options):
    return authoring.draft_tool(runner, "probe", code, **options)


def schema_of(runner, code):
    return draft(runner, code).artifact.parameters_schema


def test_only_parameters_without_defaults_are_required(runner):
    assert schema_of(runner, "def run(city: str, days: int = 3): ...") == {
        "type": "object",
        "properties": {"city": {"type": "string"}, "days": {"type": "integer", "default": 3}},
        "required": ["city"],
        "additionalProperties": False,
    }


def test_postponed_annotations_with_nested_typed_dicts_and_models_inside(runner):
    code = """
from __future__ import annotations
from typing import Literal, NotRequired, TypedDict
from pydantic import BaseModel

class Point(TypedDict):
    x: float
    title: NotRequired[str]

class Trip(TypedDict):
    stops: list[Point]

class Leg(BaseModel):
    x: float

class Route(BaseModel):
    stops: list[Leg]

def run(mode: Literal["car", "bike"], trip: Trip) -> str:
    return f"{mode} {Route.model_validate(trip).stops[0].x}"
"""
    tool = draft(runner, code).artifact
    properties = tool.parameters_schema["properties"]
    assert properties["mode"] == {"enum": ["car", "bike"], "type": "string"}
    assert properties["trip"]["properties"]["stops"]["items"] == {
        "type": "object",
        "properties": {"x": {"type": "number"}, "title": {"type": "string"}},
        "required": ["x"],
    }
    assert runner.call(tool, {"mode": "car", "trip": {"stops": [{"x": 1}]}}).output == "car 1.0"


def test_a_recursive_type_is_checked_at_every_depth(runner):
    code = """
from typing import TypedDict
class Node(TypedDict):
    children: list["Node"]
def run(tree: Node): return "ok"
"""
    tool = draft(runner, code).artifact
    assert runner.call(tool, {"tree": {"children": [{"children": []}]}}).output == "ok"
    deep = {"children": [{"children": [{"children": [7]}]}]}
    assert runner.call(tool, {"tree": deep}).failure.kind == "arguments"


@pytest.mark.parametrize(
    "entry",
    [
        "Args:\n        city: Which\n            city.",
        "Parameters\n    ----------\n    city : str\n        Which city.",
        ":param city: Which city.",
    ],
)
def test_docstring_styles(runner, entry):
    tool = draft(runner, f'def run(city: str):\n    """Forecast.\n\n    {entry}\n    """').artifact
    assert tool.tool_description == "Forecast."
    assert tool.parameters_schema["properties"]["city"]["description"] == "Which city."


@pytest.mark.parametrize(
    ("parameter", "expected"),
    [
        ("a: Annotated[int, Field(ge=1)]", {"type": "integer", "minimum": 1}),
        ("a: Annotated[str, 'Words.']", {"type": "string", "description": "Words."}),
        ("a: str = Field(description='Words.')", {"type": "string", "description": "Words."}),
        ("a: int | str", {"anyOf": [{"type": "integer"}, {"type": "string"}]}),
        ("a: str = None", {"anyOf": [{"type": "string"}, {"type": "null"}], "default": None}),
        ("a: Sequence[bool]", {"type": "array", "items": {"type": "boolean"}}),
        ("a: dict[str, float]", {"type": "object", "additionalProperties": {"type": "number"}}),
        ("a: int = LIMIT", {"type": "integer", "default": 5}),
        ("a: float = time.time()", {"type": "number"}),
        ("a: Annotated[str, Field(pattern='(?=x)')]", {"type": "string", "pattern": "(?=x)"}),
        ("*, a: Any", {}),
    ],
)
def test_annotations(runner, parameter, expected):
    code = "import time\nfrom typing import *\nfrom pydantic import Field\nLIMIT = 5\n"
    assert schema_of(runner, f"{code}def run({parameter}): ...")["properties"] == {"a": expected}


@pytest.mark.parametrize(
    ("parameter", "advice"),
    [
        ("a: Plain", "asks for Plain, which cannot be made from JSON"),
        ("a: list[typing.Callable]", "cannot be made from JSON"),
        ("a: 'Missing'", "`Missing`"),
        ("a: 'in t'", "cannot be read"),
        ("**a: typing.Unpack[Stay]", "as parameters"),
        ("a: int, /", "positional-only"),
    ],
)
def test_what_json_cannot_deliver_says_what_to_write(runner, parameter, advice):
    code = f"""
import typing
class Plain: ...
class Stay(typing.TypedDict): start: str
def run({parameter}): ...
"""
    with pytest.raises(authoring.CodeError, match=f"`a` .*{advice}"):
        draft(runner, code)


@pytest.mark.parametrize(
    ("properties", "required", "problem"),
    [
        (["a", "c"], ["a"], "has `c`, but run does not take it"),
        (["b"], [], "run needs `a`"),
        (["a"], [], "`a` is optional in the schema"),
    ],
)
def test_a_schema_by_hand_must_fit_the_signature(runner, properties, required, problem):
    schema = {"type": "object", "properties": {p: {} for p in properties}, "required": required}
    with pytest.raises(InvalidArtifact, match=problem):
        draft(runner, "def run(a, b=1): ...", schema=schema)


def test_a_decorator_may_not_hide_the_parameters(runner):
    code = "import functools\n@{}\ndef run(a: int): ..."
    assert schema_of(runner, code.format("functools.cache"))["required"] == ["a"]
    with pytest.raises(authoring.CodeError, match=r"functools\.wraps"):
        draft(runner, code.format("(lambda f: lambda **given: f(**given))"))


def test_a_failing_top_level_is_the_authors_traceback(runner):
    with pytest.raises(CallFailed, match="no_such_package"):
        draft(runner, "import no_such_package\ndef run(): ...")


def test_warnings_name_what_a_model_would_miss(runner):
    code = 'def run(a):\n    """\n    Args:\n        b: Gone.\n    """\n    return jsno.dumps(a)'
    warnings = " ".join(draft(runner, code).warnings)
    for part in ("Line 6 uses `jsno`", "will pass for `a`", "describes `b`"):
        assert part in warnings


def test_names_that_the_code_defines_in_any_scope_are_not_missed(runner):
    code = """
try:
    import json
except ImportError as error:
    print(error)
def load():
    global cache
    cache = [item for item in range(3) if (last := item)]
class Box:
    size = 1
    twice = size * 2
def run(text: str):
    "Go."
    return json.dumps([cache, Box, lambda item: text + item, __name__])
"""
    outside = dict.fromkeys(["json", "cache", "item", "size", "text", "last", "error"])
    assert draft(runner, code, outside=outside).warnings == []


def test_a_secret_never_reaches_the_schema(monkeypatch):
    monkeypatch.setenv("SCHEMA_KEY", "sk-schema-secret")
    code = """
import os
from typing import Annotated
KEY = os.environ["SCHEMA_KEY"]
def run(key: Annotated[str, f"Usually {KEY}"] = KEY): ...
"""
    with Runner(grants=Grants(env=["SCHEMA_KEY"])) as runner:
        assert "sk-schema-secret" not in str(schema_of(runner, code))


STORED = CodeTool(
    name="Forecast",
    description="For people.",
    tool_function_name="probe",
    tool_description="Written by hand.",
    parameters_schema={
        "type": "object",
        "properties": {
            "city": {"type": "string", "enum": ["Oslo"], "description": "By hand."},
            "days": {"type": "integer", "maximum": 9, "description": "Also by hand."},
        },
        "required": ["city"],
    },
    code="def run(city: str, days: int = 3):\r\n    return city",
)


def test_an_edit_of_the_body_keeps_all_that_was_written_by_hand(runner):
    tool = draft(runner, "def run(city: str, days: int = 3): return 1", base=STORED).artifact
    for field in ("name", "description", "tool_description", "parameters_schema"):
        assert getattr(tool, field) == getattr(STORED, field)


def test_an_editors_line_ends_are_no_edit(runner):
    code = STORED.code.replace("\r\n", "\n") + "\n"
    assert draft(runner, code, base=STORED).artifact.behaviour() == STORED.behaviour()


def test_an_edit_of_the_signature_changes_only_that_part(runner):
    code = "def run(city: str, days: float, wind: bool = False):\n    'New words.'"
    tool = draft(runner, code, base=STORED).artifact
    assert tool.tool_description == "New words."
    assert tool.parameters_schema == {
        "type": "object",
        "properties": {
            "city": STORED.parameters_schema["properties"]["city"],
            "days": {"type": "number", "description": "Also by hand."},
            "wind": {"type": "boolean", "default": False},
        },
        "required": ["city", "days"],
    }


def test_a_version_that_no_longer_loads_can_be_mended(runner):
    broken = STORED.changed(code="import no_such_package\n" + STORED.code)
    tool = draft(runner, STORED.code, base=broken).artifact
    assert tool.parameters_schema == STORED.parameters_schema


@pytest.mark.parametrize(
    ("decorator", "words"),
    [
        ("from langchain_core.tools import tool", "StructuredTool object.*probe.as_function"),
        ("class tool:\n    def __init__(self, f): ...", "tool object"),
        ("def tool(f): return lambda tool_input, config=None: f(**tool_input)", "`a` is hidden"),
    ],
)
def test_another_librarys_tool_decorator_is_named(runner, decorator, words):
    with pytest.raises(authoring.CodeError, match=words):
        draft(runner, f'{decorator}\n@tool\ndef run(a: int):\n    "Add."')


def test_a_decorator_may_supply_a_parameter(runner):
    code = "def given(f):\n    def inner(a: int): f(1, a)\n    return inner\n"
    assert schema_of(runner, code + "@given\ndef run(db, a): ...")["required"] == ["a"]
