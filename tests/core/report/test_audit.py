import pytest

from kiln_core import CodeScorer
from kiln_core.report import ReportError
from tests.core.report.made import report_of

ROWS = [
    {"task_input": f"Is it {n} or {n + 50}?", "output": f"It is {n}", "answer": str(n)}
    for n in range(10, 22)
]


def scored(runner, body, rows=ROWS, arguments="output, reference_data", kind="pass_fail"):
    code = f"def score({arguments}):\n    return {{'ok': float({body})}}"
    scorer = CodeScorer(name="ok", scores={"ok": kind}, code=code)
    return runner.score_rows(scorer, rows, reuse=True, progress=False)


@pytest.mark.parametrize(
    ("body", "gamed"),
    [
        ("output == 'It is ' + reference_data['answer']", []),
        ("output.endswith(reference_data['answer'])", []),
        ("reference_data['answer'] in output", ["echo", "many"]),
        ("'sorry' not in output", ["empty", "echo", "constant", "other", "many"]),
        ("output.startswith('It is') and len(output) < 20", ["other"]),
    ],
)
def test_the_audit_names_the_lazy_outputs_that_work(runner, body, gamed):
    audit = scored(runner, body).audit()
    assert audit.gamed == {"ok": gamed}
    assert ("Easy to game" in str(audit)) == bool(gamed)
    assert ("Easy to game" in audit._repr_html_()) == bool(gamed)
    assert audit.to_dict()["scores"]["ok"]["real"]["mean"] == 1


def test_a_weak_model_does_not_make_a_loose_scorer_look_sound(runner):
    wrong = [{"output": f"no {'o' * n}", "answer": "999"} for n in range(20)]
    right = [{"output": row["output"], "answer": row["answer"]} for row in ROWS[:3]]
    body = "reference_data['answer'] in output"
    assert scored(runner, body, wrong + right).audit().gamed == {"ok": ["many"]}
    assert "seldom held a right one" in str(scored(runner, body, wrong).audit())


def test_a_crash_on_a_lazy_output_is_an_error_not_a_zero(runner):
    audit = scored(runner, "output.split()[-1] == reference_data['answer']").audit(sample=5)
    empty = audit.scores["ok"]["empty"]
    assert (empty.errors, empty.mean, empty.gamed) == (5, None, False)
    assert "only errors" in str(audit)


def test_the_constant_is_the_commonest_output_or_the_one_given(runner):
    rows = [{"output": answer, "answer": answer} for answer in ["yes"] * 8 + ["no"] * 2]
    report = scored(runner, "output == reference_data['answer']", rows)
    audit = report.audit()
    assert (audit.constant, audit.gamed["ok"], audit.skipped) == ("yes", ["constant"], ["echo"])
    assert report.audit(constant="maybe").gamed["ok"] == []


def test_a_trace_is_made_lazy_too(runner):
    def trace(n):
        call = {"role": "assistant", "tool_calls": [{"function": {"name": "look"}}]}
        return [
            {"role": "user", "content": f"q{n}"},
            call,
            {"role": "assistant", "content": f"a{n}"},
        ]

    rows = [{"trace": trace(n)} for n in range(4)]
    used_a_tool = scored(runner, "any('tool_calls' in m for m in trace)", rows, "trace").audit()
    was_quick = scored(runner, "5 if len(trace) < 4 else 1", rows, "trace", "five_star").audit()
    assert (used_a_tool.gamed["ok"], len(was_quick.gamed["ok"])) == ([], 5)


def test_a_row_gives_the_arguments_that_repeat_its_call(runner):
    row = scored(runner, "len(output) > 99").worst()[3]
    assert row.arguments == {
        "output": "It is 13",
        "task_input": "Is it 13 or 63?",
        "reference_data": {"answer": "13"},
        "trace": None,
    }


def test_an_audit_needs_scorers_and_scored_rows(runner):
    with pytest.raises(ReportError, match="none to run"):
        report_of([1]).audit()
    with pytest.raises(ReportError, match="nothing to audit"):
        scored(runner, "1 / 0").audit()
