import pytest

from kiln_core import Grants, Runner, authoring
from kiln_core.authoring.parsing import CodeError


@pytest.fixture(scope="module")
def runner():
    with Runner() as runner:
        runner.catalog.drafts["price"] = draft(runner, "def run(): ...", name="price").artifact
        yield runner


def draft(runner, code, name="probe", **options):
    return authoring.draft_tool(runner, name, code, **options)


def warnings(runner, body, parameters="", **options):
    imports = "import os\nfrom kiln import tools, async_tools as later\n"
    code = f'{imports}async def run({parameters}):\n    "Do it."\n    {body}\n'
    return draft(runner, code, **options).warnings


@pytest.mark.parametrize("call", ["tools.price()", "await later.price()"])
def test_a_call_that_is_not_allowed_is_told_at_once(runner, call):
    (warning,) = warnings(runner, call)
    assert "--uses price" in warning
    assert warnings(runner, call, uses=["price"]) == []


def test_ids_servers_and_the_surface_itself_draw_no_warning(runner):
    body = "tools.add(), tools.echo(), tools.list_tools(); raise tools.ToolCallError('a', 'b')"
    assert warnings(runner, body, uses=["kiln_tool::add_numbers", "desk.echo"]) == []


def test_only_a_near_miss_in_uses_is_told(runner):
    assert warnings(runner, "...", uses=["prise", "written_later", "add"]) == [
        "No tool here is called prise. Did you mean price?"
    ]


@pytest.mark.parametrize("read", ["os.getenv", "os.environ.get"])
def test_a_variable_that_would_quietly_be_none_is_told(runner, monkeypatch, read):
    monkeypatch.setenv("SHOP_KEY", "not-a-real-key")
    body = f"return {read}('SHOP_KEY'), {read}('SHOP_UNSET'), {read}('HOME')"
    (warning,) = warnings(runner, body)
    assert "--env SHOP_KEY" in warning
    monkeypatch.setattr(runner, "grants", Grants(env=["SHOP_KEY"]))
    assert warnings(runner, body) == []


def test_a_default_must_fit_its_own_type(runner):
    assert warnings(runner, "...", "q: str, n: int = '3', lang: str = None, x: float = 1") == [
        'A default does not fit its type: n: "3" is not of type "integer".'
    ]


@pytest.mark.parametrize("start", ["def", "async def"])
def test_a_generator_is_refused_before_any_call(runner, start):
    with pytest.raises(CodeError, match="Return a list"):
        draft(runner, f"{start} run(): yield 1")


@pytest.mark.parametrize(
    ("parameters", "rest"),
    [
        (
            "Args:\n    q: Query,\n\n        in words.\n\nRaises:\n    KeyError: Never.",
            "Never call this twice.\n\nReturns:\n    Rows.\n\nWarning:\n    It costs money.",
        ),
        (
            "Parameters\n----------\nq : str\n    Query, in words.",
            "Notes\n-----\nNever call this twice.",
        ),
        (":param q: Query,\n    in words.\n:type q: str", "Never call this twice."),
    ],
)
def test_a_model_is_told_what_follows_the_parameters(runner, parameters, rest):
    docstring = f"Search.\n\n{parameters}\n\n{rest}\n"
    tool = draft(runner, f"def run(q: str):\n    {docstring!r}").artifact
    assert tool.tool_description == f"Search.\n\n{rest}"
    assert tool.parameters_schema["properties"]["q"]["description"].startswith("Query, in words.")


@pytest.mark.parametrize("entry", ["- q: Words.", "* `q` (str): Words.", "Words."])
def test_loosely_written_entries_still_reach_the_model(runner, entry):
    docstring = f"Search.\n\nArgs:\n    {entry}"
    tool = draft(runner, f"def run(q: str):\n    {docstring!r}").artifact
    described = tool.parameters_schema["properties"]["q"].get("description", "")
    assert (tool.tool_description + described).count("Words.") == 1
