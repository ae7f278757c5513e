import pytest

from kiln_core import CodeTool, KilnError
from tests.core.scoring.scorers import scorer

TRACE = [
    {"role": "user", "content": "Weather?"},
    {
        "role": "assistant",
        "content": None,
        "usage": {"total_tokens": 7},
        "tool_calls": [
            {"id": "1", "type": "function", "function": {"name": "look", "arguments": '{"a": 1}'}}
        ],
    },
]


def returning(value, type="pass_fail"):
    return scorer(f"def score(output):\n    return {value}", scores={"exact": type})


def test_scores_one_output(runner):
    result = runner.score(scorer(), output="42", reference_data={"answer": "42"})
    assert (result.scores, result.error, list(result.warnings)) == ({"exact": 1.0}, None, [])


def test_a_saved_scorer_is_found_by_name(runner, project):
    project.scorers.save(scorer())
    assert runner.score("exact", output="1", reference_data={"answer": "2"}).scores == {"exact": 0}


def test_only_declared_arguments_arrive(runner):
    code = """
        def score(task_input, output, trace=5, **rest):
            print(task_input, output, trace, rest)
            return {"exact": 1.0}
    """
    result = runner.score(scorer(code), output="o", task_input="q", reference_data={"a": 1})
    assert result.stdout == "q o None {}\n"


@pytest.mark.parametrize("wrapping", ["@logged\n{}", "{}\nscore = logged(score)"])
def test_a_wrapped_scorer_gets_what_the_wrapper_declares(runner, wrapping):
    wrapper = "def logged(f):\n    return lambda output, task_input: f(output + task_input)\n"
    code = wrapper + wrapping.format("def score(text):\n    return {'exact': float(text == 'ab')}")
    assert runner.score(scorer(code), output="a", task_input="b").scores == {"exact": 1.0}


@pytest.mark.parametrize(
    ("parameters", "said"),
    [("**kwargs", "output or trace"), ("output, expected", "'expected', which no scorer")],
)
def test_a_signature_that_cannot_be_called_is_explained(runner, parameters, said):
    broken = scorer(f"def score({parameters}):\n    return 1")
    assert said in runner.score(broken, output="a").error
    with pytest.raises(KilnError, match=said):
        runner.score_rows([broken], [{"output": "a"}])


def test_arguments_of_the_wrong_kind_are_refused(runner):
    assert "output must be text" in runner.score(scorer(), output=42).error
    assert "Give output" in runner.score(scorer(), reference_data={"answer": ""}).error


def test_usage_is_both_json_and_an_object(runner):
    code = """
        import json
        async def score(trace):
            usage = trace[1]["usage"]
            print(json.loads(json.dumps(trace))[1]["usage"], usage.total_tokens, usage.cost)
            return {"exact": 1.0}
    """
    assert runner.score(scorer(code), trace=TRACE).stdout == "{'total_tokens': 7} 7 None\n"


def test_kilns_helpers_are_there_without_kiln(runner):
    code = """
        from kiln_ai.adapters.eval.eval_helpers import KilnEvalHelpers as helpers
        def score(output, trace):
            calls = helpers.get_tool_calls(trace)
            return {"exact": helpers.pass_fail(helpers.has_tool_call(calls, "look", {"a": 1}))}
    """
    assert runner.score(scorer(code), output="", trace=TRACE).scores == {"exact": 1.0}
    assert runner.score(scorer(code), output="").scores == {"exact": 0.0}


@pytest.mark.parametrize(
    ("value", "score", "change"),
    [
        ("True", 1.0, "float()"),
        ("0.5", 0.5, 'return {"exact": ...}'),
        ("{'exact': False}", 0.0, "float()"),
        ("{'Exact': 1}", 1.0, 'return {"exact": ...}'),
        ("{'exact': __import__('numpy').int64(1)}", 1.0, "int64"),
    ],
)
def test_natural_values_count_with_a_warning(runner, value, score, change):
    result = runner.score(returning(value), output="")
    assert result.scores == {"exact": score}
    assert any("Kiln" in warning and change in warning for warning in result.warnings)


@pytest.mark.parametrize(
    ("value", "type", "said"),
    [
        ("7", "pass_fail", "exact is 7, and a pass_fail score must be a number from 0 to 1"),
        ("10**400", "pass_fail", "from 0 to 1"),
        ("float('nan')", "pass_fail", "exact is nan"),
        ("{'exact': float('-inf')}", "pass_fail_critical", "exact is -inf"),
        ("0", "five_star", "from 1 to 5"),
        ("True", "five_star", "number of stars"),
        ("None", "pass_fail", "returned None"),
        ("'1'", "pass_fail", "returned '1'"),
        ("'{\"exact\": 1}'", "pass_fail", "It must return"),
        ("{'exact': '1'}", "pass_fail", "exact is '1'"),
        ("{'exact': 1, 'why': 0}", "pass_fail", "the keys ['exact', 'why']"),
    ],
)
def test_other_values_are_errors(runner, value, type, said):
    result = runner.score(returning(value, type), output="")
    assert (result.scores, result.failure.kind) == ({}, "result")
    assert said in result.error


def test_a_scorer_calls_tools(runner, project):
    project.tools.save(
        CodeTool(
            name="Shout",
            tool_function_name="shout",
            tool_description="Upper case.",
            parameters_schema={"type": "object", "properties": {"text": {"type": "string"}}},
            code="def run(text): return text.upper()",
        )
    )
    code = """
        from kiln import tools
        def score(output):
            return {"exact": float(tools.shout(text=output) == "A")}
    """
    result = runner.score(scorer(code, uses=("shout",)), output="a")
    assert (result.scores, [call.name for call in result.tool_calls]) == ({"exact": 1.0}, ["shout"])
