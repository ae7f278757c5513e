import pytest

from kiln_sandbox.eval_helpers import KilnEvalHelpers

SEARCH = {"type": "tool_use", "id": "t1", "name": "search", "input": {"q": "Oslo"}}


def test_an_anthropic_trace_is_converted():
    result = {"type": "tool_result", "tool_use_id": "t1", "content": [{"text": "Cold."}]}
    trace = [
        {"role": "user", "content": "Weather?"},
        {"role": "assistant", "content": [{"type": "text", "text": "Looking."}, SEARCH]},
        {"role": "user", "content": [result]},
        {"role": "assistant", "content": [{"type": "text", "text": "It is cold."}]},
    ]
    calls = KilnEvalHelpers.get_tool_calls(trace)
    assert calls == [{"name": "search", "arguments": {"q": "Oslo"}, "id": "t1"}]
    assert KilnEvalHelpers.get_assistant_messages(trace) == ["Looking.", "It is cold."]
    assert KilnEvalHelpers.get_tool_results(trace) == [
        {"role": "tool", "tool_call_id": "t1", "content": "Cold.", "is_error": False}
    ]


@pytest.mark.parametrize(
    ("message", "shape"),
    [
        ({"type": "function_call", "name": "search", "arguments": "{}"}, "Responses API"),
        ({"type": "ai", "tool_calls": [{"name": "search", "args": {}}]}, "LangChain"),
        ({"role": "model", "parts": [{"functionCall": {"name": "search"}}]}, "Gemini"),
        ({"role": "assistant", "content": [{"toolUse": {"name": "search"}}]}, "Bedrock"),
        ({"role": "assistant", "function_call": {"name": "search"}}, "not under"),
    ],
)
def test_a_trace_of_another_shape_is_never_read_as_having_no_calls(message, shape):
    with pytest.raises(ValueError, match=shape):
        KilnEvalHelpers.get_tool_calls([message])
