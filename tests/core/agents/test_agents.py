"""A tool in the hands of the real frameworks, with scripted models."""

import inspect
import json

import pytest

from kiln_core import KilnError
from kiln_core.agents import as_anthropic, as_function, as_openai
from tests.core.mcp.helpers import make_tool

STOP = {
    "type": "object",
    "properties": {"city": {"type": "string", "pattern": "^[A-Z]"}},
    "required": ["city"],
}
PROPERTIES = {
    "mode": {"type": "string", "enum": ["rail", "road"], "description": "How to travel."},
    "stops": {"type": "array", "items": STOP, "minItems": 1, "description": "Where to call."},
    "days": {"type": "integer", "minimum": 1, "default": 3, "description": "How long."},
    "budget": {"type": "number", "description": "At most this much."},
}
REFERRING = PROPERTIES | {"stops": PROPERTIES["stops"] | {"items": {"$ref": "#/$defs/Stop"}}}
SCHEMA = {"type": "object", "properties": REFERRING, "required": ["mode", "stops"]}
SCHEMA["$defs"] = {"Stop": STOP}
CODE = "def run(mode, stops, days=3, budget='open'): return [mode, stops, days, budget]"
ARGUMENTS = {"mode": "rail", "stops": [{"city": "Oslo"}]}
OUTPUT = json.dumps(["rail", [{"city": "Oslo"}], 3, "open"])


@pytest.fixture
def tool():
    return make_tool("plan", CODE, parameters_schema=SCHEMA, tool_description="Plan a trip.")


@pytest.fixture
def plan(runner, tool):
    return as_function(runner, tool)


def assert_real(schema):
    assert schema["required"] == ["mode", "stops"]
    assert list(schema["properties"]) == list(PROPERTIES)
    for name, wanted in PROPERTIES.items():
        assert schema["properties"][name].items() >= wanted.items()


def test_pydantic_ai(plan):
    from pydantic_ai import Agent
    from pydantic_ai.messages import ModelResponse, TextPart, ToolCallPart
    from pydantic_ai.models.function import FunctionModel

    def model(messages, info):
        [offered] = info.function_tools
        assert (offered.name, offered.description) == ("plan", "Plan a trip.")
        assert_real(offered.parameters_json_schema)
        if len(messages) == 1:
            return ModelResponse([ToolCallPart("plan", ARGUMENTS)])
        return ModelResponse([TextPart(messages[-1].parts[0].content)])

    assert Agent(FunctionModel(model), tools=[plan]).run_sync("Go").output == OUTPUT


def test_strands(plan):
    import strands
    from strands.models import Model

    class Unused(Model):
        update_config = structured_output = stream = None
        get_config = dict

    agent = strands.Agent(model=Unused(), tools=[strands.tool(plan)], callback_handler=None)
    [offered] = agent.tool_registry.get_all_tool_specs()
    assert (offered["name"], offered["description"]) == ("plan", "Plan a trip.")
    assert_real(offered["inputSchema"]["json"])
    assert agent.tool.plan(**ARGUMENTS)["content"] == [{"text": OUTPUT}]


def test_langchain(plan):
    from langchain_core.tools import tool
    from langchain_core.utils.function_calling import convert_to_openai_tool

    for given in (plan, tool(plan)):
        assert_real(convert_to_openai_tool(given)["function"]["parameters"])
    assert tool(plan).invoke(ARGUMENTS) == OUTPUT
    assert "not of type" in tool(plan).invoke(ARGUMENTS | {"days": "3"})


def test_it_reads_as_a_typed_function(plan):
    assert str(inspect.signature(plan)) == (
        "(*, mode: str, stops: list, days: int = 3, budget: float = None) -> str"
    )


def test_a_failure_is_text_for_the_model_without_the_source(project, runner):
    project.tools.save(make_tool("broken", "def run(): return {}['city']  # private"))
    text = as_function(runner, "broken")()
    assert "KeyError: 'city'" in text and "private" not in text


def test_a_type_that_contains_itself_ends(runner):
    node = {"type": "object", "properties": {"next": {"$ref": "#/$defs/Node"}}}
    schema = {"type": "object", "properties": {"n": {"$ref": "#/$defs/Node"}}}
    schema["$defs"] = {"Node": node}
    walk = as_function(runner, make_tool("w", "def run(n): return n", parameters_schema=schema))
    assert walk(n={"next": {"next": {}}}) == '{"next": {"next": {}}}'
    assert "failed" in walk(n={"next": {"next": 1}})


def test_a_parameter_that_python_cannot_name_is_refused(runner):
    with pytest.raises(KilnError, match="'max-results'"):
        as_function(runner, make_tool("find", "def run(**given): pass", {"max-results": {}}))


def test_a_parameter_that_a_framework_would_swallow_is_warned_of(runner):
    with pytest.warns(UserWarning, match="LangChain keeps the parameter name 'config'"):
        as_function(runner, make_tool("find", "def run(config=1): pass", {"config": {}}))


def test_definitions_fit_the_providers_own_types(tool):
    from anthropic.types import ToolParam
    from openai.types.chat import ChatCompletionFunctionTool
    from openai.types.responses import FunctionTool

    assert ChatCompletionFunctionTool(**as_openai(tool)).function.parameters == SCHEMA
    assert FunctionTool(**as_openai(tool, responses=True)).parameters == SCHEMA
    assert as_anthropic(tool).keys() <= ToolParam.__annotations__.keys()
    assert as_anthropic(tool)["input_schema"] == SCHEMA
