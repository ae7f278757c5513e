"""What the loop makes of providers' replies, as their documents and public reports give them."""

import json

import pytest
from hypothesis import given
from hypothesis import strategies as st
from strands.models.openai import OpenAIModel

from kiln_core import Runner
from kiln_core.llm import openai_protocol
from kiln_core.rollouts import ask, rollout
from tests.core.llm.model_server import (
    anthropic_error,
    calling,
    completion,
    gemini_error,
    llama_overflow,
    message,
    openai_error,
)

ADD = ("add", {"a": 1, "b": 2})
OVERFLOWS = {
    "llama.cpp": llama_overflow(),
    "OpenAI": openai_error(400, "Your input is too long.", "context_length_exceeded"),
    "vLLM": (
        400,
        {
            "object": "error",
            "message": "This model's maximum context length is 6048 tokens. However, you requested "
            "6616 tokens (568 in the messages, 6048 in the completion).",
        },
        {},
    ),
    "SGLang": openai_error(
        400, "The input (9000 tokens) is longer than the model's context length"
    ),
    "Anthropic": anthropic_error(400, "invalid_request_error", "prompt is too long: 9 > 8 maximum"),
    "Gemini": gemini_error(
        400,
        "INVALID_ARGUMENT",
        "The input token count exceeds the maximum number of tokens allowed",
    ),
    "Groq": openai_error(413, "Request too large for model `m`", "rate_limit_exceeded"),
    "Mistral": openai_error(400, "Prompt is too large for model with 32768 maximum context length"),
}


@pytest.fixture(scope="module")
def runner():
    with Runner() as runner:
        yield runner


def play(runner, model="openai:m", rows=("What is 1 + 2?",), **options):
    return rollout(runner, model, list(rows), tools=["add"], workers=1, **options)


def only_row(report):
    return report.row(0).input


@pytest.mark.parametrize(
    "reply",
    [
        calling((*ADD, {"extra_content": {"google": {"thought_signature": "signed"}}})),
        calling(ADD, reasoning_content="signed"),
        calling(ADD, reasoning="signed", reasoning_details=[{"type": "t", "data": "signed"}]),
    ],
    ids=["Gemini", "DeepSeek", "OpenRouter"],
)
def test_reasoning_goes_back_as_it_came_and_nothing_else_does(runner, model, reply):
    written = reply["choices"][0]["message"]
    expected = {name: value for name, value in written.items() if name != "refusal"}
    written["annotations"] = [{"type": "url_citation"}]
    model.script = [reply, "3"]
    trace = only_row(play(runner))["trace"]
    assert model.requests[1].body["messages"][1:] == [
        expected,
        {"role": "tool", "tool_call_id": "call_0", "content": "3"},
    ]
    assert trace[1] == expected | {"annotations": written["annotations"]}


def test_anthropic_gets_its_signed_thinking_back_and_results_in_one_turn(runner, model):
    first = message("Adding.", "tool_use")
    first["content"] += [
        {"type": "tool_use", "id": "toolu_1", "name": "add", "input": ADD[1]},
        {"type": "tool_use", "id": "toolu_2", "name": "add", "input": {"a": 1}},
    ]
    model.script = [first, "3"]
    row = only_row(play(runner, "anthropic:m", system_prompt="Be exact."))
    body = model.requests[1].body
    assert body["system"] == "Be exact." and body["tools"][0]["input_schema"]["required"]
    assert body["messages"][1] == {"role": "assistant", "content": first["content"]}
    results = body["messages"][2]["content"]
    assert [(r["tool_use_id"], r["is_error"]) for r in results] == [("toolu_1", 0), ("toolu_2", 1)]
    assert (row["output"], row["trace"][2]["reasoning_content"]) == ("3", "Let me see.")
    assert model.requests[0].headers["anthropic-version"]


def test_anthropic_gets_every_system_message_and_picture(runner, model):
    pictures = ["data:image/png;base64,AAAA", f"{model.url}/cat.png"]
    parts = [{"type": "image_url", "image_url": {"url": url}} for url in pictures]
    opening = [
        {"role": "system", "content": "Be brief."},
        {"role": "user", "content": [{"type": "text", "text": "Which?"}, *parts]},
    ]
    play(runner, "anthropic:m", [{"task_input": opening}], system_prompt="Be exact.")
    body = model.requests[0].body
    assert body["system"] == "Be exact.\n\nBe brief."
    assert body["messages"][0]["content"] == [
        {"type": "text", "text": "Which?"},
        {"type": "image", "source": {"type": "base64", "media_type": "image/png", "data": "AAAA"}},
        {"type": "image", "source": {"type": "url", "url": pictures[1]}},
    ]


def test_an_empty_reply_goes_back_in_a_form_that_the_provider_takes(runner, model):
    model.script = [completion(None), "3", message("") | {"content": []}, "3"]
    for name in ("openai:m", "anthropic:m"):
        play(runner, name, user=["Well?"])
    to_openai, to_anthropic = (model.requests[n].body["messages"] for n in (1, 3))
    assert to_openai[1] == {"role": "assistant", "content": ""}
    assert [(turn["role"], len(turn["content"])) for turn in to_anthropic] == [("user", 2)]


@pytest.mark.parametrize("provider", OVERFLOWS)
def test_an_overflow_is_the_agents_doing_only_once_it_has_acted(runner, model, provider):
    model.script = [calling(ADD), OVERFLOWS[provider], OVERFLOWS[provider], "3"]
    report = play(runner, rows="abc")
    assert [row.input["ended"] for row in report.rows] == [
        "context_window_overflow",
        None,
        "task_complete",
    ]
    assert (len(model.requests), report.gave_up) == (4, None)


def test_questions_that_are_too_long_neither_stop_a_run_nor_are_asked_again(
    runner, model, tmp_path
):
    model.script = [OVERFLOWS["OpenAI"]] * 40
    for _ in range(2):
        report = play(runner, rows=map(str, range(41)), out=tmp_path / "run.jsonl")
        assert (len(model.requests), report.gave_up) == (41, None)
    assert (report.outcomes.faults, report.errors[0].origin) == ({"too_long": 40}, "input")
    assert "too long for the model" in str(report)


@pytest.mark.parametrize(
    ("params", "text"),
    [
        (
            {"max_tokens": 9000},
            "'max_tokens' or 'max_completion_tokens' is too large: 9000. This model's maximum "
            "context length is 4096 tokens and your request has 20 input tokens.",
        ),
        ({"temperature": 0.2}, "Unsupported value: 'temperature' does not support 0.2"),
        ({}, "registry.ollama.ai/library/gemma:2b does not support tools"),
        ({}, "lab/nothing is not a valid model ID"),
    ],
)
def test_a_refused_setting_stops_the_run_and_is_named(runner, model, params, text):
    model.script, model.answer = ["One.", "Two."], lambda _: openai_error(400, text)
    report = play(runner, rows=map(str, range(200)), params=params)
    assert text in report.gave_up and all(name in report.gave_up for name in params)
    assert report.outcomes.endings == {"task_complete": 2} and len(model.requests) < 20


@pytest.mark.parametrize(
    ("reply", "ended"),
    [
        (
            openai_error(400, "Failed to call a function.", "tool_use_failed"),
            "unreadable_tool_call",
        ),
        (openai_error(500, "error parsing tool call: raw='{'"), "unreadable_tool_call"),
        (completion(None, "function_call_filter: MALFORMED_FUNCTION_CALL"), "unreadable_tool_call"),
        (completion("<think>It may be 8, 10 or 12. Let me", "length"), "max_tokens_reached"),
        (calling(("add", '{"a": 1, "'), finish_reason="length"), "max_tokens_reached"),
        (completion("", "model_length"), "context_window_overflow"),
    ],
)
def test_what_the_model_did_is_counted_once_with_no_answer(runner, model, reply, ended):
    model.script = [reply]
    report = play(runner)
    assert (report.outcomes.endings, len(model.requests)) == ({ended: 1}, 1)
    assert (only_row(report)["output"], report.outcomes.tool_calls) == ("", 0)


def test_an_unknown_refusal_of_a_later_turn_never_leaves_the_mean(runner, model):
    model.script = [calling(ADD), openai_error(400, "Something new.")]
    report = play(runner)
    assert report.outcomes.endings == {"request_refused": 1} and "Something new" in str(report)


@pytest.mark.parametrize("reason", ["content_filter: PROHIBITED_CONTENT", "content_filter"])
def test_a_filtered_reply_is_the_services_failure(runner, model, reason):
    model.script = [{"choices": [{"index": 0, "finish_reason": reason}]}]
    report = play(runner)
    assert (report.outcomes.faults, len(model.requests)) == ({"model": 1}, 1)
    assert reason in report.row(0).error


def test_a_cut_off_call_and_logprobs_are_exported_as_they_came(runner, model, tmp_path):
    reply = calling(("add", '{"a": 1, "'), finish_reason="length", text="Adding.")
    reply["choices"][0]["logprobs"] = logprobs = {"content": [{"token": "Add", "logprob": -0.25}]}
    model.script = [reply]
    line = json.loads(play(runner).to_trajectories(tmp_path / "t.jsonl").read_text())
    written = reply["choices"][0]["message"]
    del written["refusal"]
    assert line["messages"] == [{"role": "user", "content": "What is 1 + 2?"}, written]
    assert line["replies"][0]["logprobs"] == logprobs
    assert line["tools"] == model.requests[0].body["tools"]


def test_loose_forms_work(runner, model):
    first = calling(ADD, ADD, ("add", "{"))
    for call in (calls := first["choices"][0]["message"]["tool_calls"]):
        call["id"] = ""
    calls[0]["function"]["arguments"] = ADD[1]
    del first["usage"]["total_tokens"], calls[1]["type"]
    last = completion([{"type": "text", "text": "It is "}, {"type": "text", "text": "3."}])
    model.script = [first, last | {"usage": {"prompt_tokens": 7, "completion_tokens": None}}]
    report = play(runner)
    _, sent, *results = model.requests[1].body["messages"]
    ids = [call["id"] for call in sent["tool_calls"]]
    assert ids == [result["tool_call_id"] for result in results] and len(set(ids)) == 3
    assert all(json.loads(call["function"]["arguments"]) for call in sent["tool_calls"])
    assert [result["content"] for result in results[:2]] == ["3", "3"]
    assert (only_row(report)["output"], report.usage["total_tokens"]) == ("It is 3.", 17)


def test_a_refusal_is_kept_and_thinking_is_counted(runner, model):
    model.script = [completion(None, refusal="I cannot help.", total_tokens=110)]
    said = ask(runner, "gemini_api:m", "Why?")
    assert (said.output, said.ended) == ("I cannot help.", "model_refused")
    assert (said.usage["output_tokens"], said.usage["reasoning_tokens"]) == (103, 100)


def test_a_busy_service_is_waited_for_in_mid_conversation(runner, model):
    quota = "You exceeded your current quota, please check your plan and billing details."
    model.script = [calling(ADD), *[gemini_error(429, "RESOURCE_EXHAUSTED", quota)] * 4, "3"]
    report = play(runner, retries=0)
    assert (only_row(report)["output"], report.outcomes.tool_calls) == ("3", 1)


def test_a_strands_model_meets_the_same_policy(runner, model):
    access = {"base_url": model.url, "api_key": "none", "max_retries": 0}
    strands_model = OpenAIModel(client_args=access, model_id="m", stream=False)
    cut_off = calling(("add", '{"a": 1, "'), finish_reason="length")
    model.script = [calling(ADD), "3", calling(ADD), llama_overflow(), cut_off]
    model.answer = lambda _: openai_error(401, "Wrong key.")
    report = play(runner, strands_model, rows="abcde")
    endings = ["task_complete", "context_window_overflow", "max_tokens_reached"]
    assert list(report.outcomes.endings) == endings and "Wrong key" in report.gave_up
    assert model.requests[1].body["messages"][-1]["content"] == only_row(report)["output"] == "3"
    assert report.row(2).input["trace"][1]["tool_calls"][0]["function"]["arguments"] == '{"a": 1, "'


ANY = st.recursive(
    st.none() | st.integers() | st.sampled_from(["", "a", "{", "length"]),
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(st.just("text"), inner),
    max_leaves=4,
)
CALLS = st.fixed_dictionaries(
    {"function": st.fixed_dictionaries({}, optional={"name": ANY, "arguments": ANY})},
    optional={"id": ANY},
)


@given(content=ANY, calls=st.lists(CALLS, max_size=3), reason=ANY)
def test_any_calls_come_out_whole(content, calls, reason):
    choice = {"message": {"content": content, "tool_calls": calls}, "finish_reason": reason}
    read = openai_protocol.read({"choices": [choice]}).message.get("tool_calls", [])
    assert len({call["id"] for call in read if call["id"]}) == len(calls)
    assert all(isinstance(value, str) for call in read for value in call["function"].values())
