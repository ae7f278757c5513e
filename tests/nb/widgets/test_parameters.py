"""Whatever the schema, rows give it back unchanged, and the stub and the run panel fit it."""

from hypothesis import given
from hypothesis import strategies as st

from kiln_core.authoring import mismatch
from kiln_nb.widgets.examples import tool_stub
from kiln_nb.widgets.inputs import Inputs
from kiln_nb.widgets.page import Page
from kiln_nb.widgets.parameters import Parameters

TYPES = st.sampled_from(["string", "integer", "number", "boolean", "array", "object", "null"])
VALUES = st.none() | st.booleans() | st.integers() | st.text(max_size=5)
PROPERTY = st.booleans() | st.fixed_dictionaries(
    {},
    optional={
        "type": TYPES | st.lists(TYPES, min_size=1, max_size=2, unique=True),
        "description": st.text(max_size=8),
        "default": VALUES,
        "enum": st.lists(VALUES, max_size=3) | st.lists(st.sampled_from(["a", "b,", " c", "d\ne"])),
        "items": st.just({"type": "string"}),
        "maxLength": st.just(3),
    },
)
NAMES = st.sampled_from(["a", "self", "others", "two words", "class", " padded", "é"])


@st.composite
def schemas(draw):
    properties = draw(st.dictionaries(NAMES, PROPERTY, max_size=4))
    required = [name for name in reversed(properties) if draw(st.booleans())]
    return {"type": "object", "properties": properties, "required": required}


@given(schemas())
def test_untouched_rows_give_the_schema_back(schema):
    parameters = Parameters(Page(None))
    parameters.load(schema)
    assert parameters.schema() == schema


@given(schemas())
def test_the_stub_takes_whatever_the_schema_allows(schema):
    assert mismatch(tool_stub(schema), schema) is None


@given(schemas())
def test_empty_fields_give_arguments_or_errors_beside_them(schema):
    page = Page(None)
    arguments = Inputs(page, schema).read()
    assert page.notices == []
    assert page.errors if arguments is None else set(arguments) == set(schema["required"])
