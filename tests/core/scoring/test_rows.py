import json
import threading
from collections import Counter
from concurrent.futures import Future

import pandas as pd
import pytest

from kiln_core import CodeTool, KilnError
from kiln_core.batch import OutputError
from kiln_core.calls.nested_tools import NestedTool
from tests.core.scoring.scorers import EXACT, answers, scorer, scores_of, write_jsonl

either_way = pytest.mark.parametrize("reuse", [False, True])
ASKS = """
    from kiln import tools
    def score(output):
        return {"exact": float(tools.ask(text=output))}
"""


def provide(runner, invoke):
    schema = {"type": "object", "properties": {"text": {"type": "string"}}}
    runner.catalog.provide([NestedTool("test::ask", "ask", "Ask.", schema, invoke)])
    return scorer(ASKS, uses=("ask",))


@either_way
def test_rows_come_back_in_order(runner, reuse):
    frame = pd.DataFrame(answers(200))
    scored = runner.score_rows([scorer()], frame, reuse=reuse, workers=3).to_pandas()
    assert list(scored.columns) == ["output", "answer", "exact", "error"]
    assert list(scored["output"]) == list(frame["output"])
    assert list(scored["exact"]) == [float(n % 3 != 0) for n in range(200)]


@pytest.mark.parametrize(("reuse", "expected"), [(False, [1.0] * 3), (True, [1.0, 0.0, 0.0])])
def test_each_row_starts_clean_unless_reuse_is_asked(runner, reuse, expected):
    code = "seen = []\ndef score(output):\n    seen.append(output)\n    return len(seen) == 1"
    report = runner.score_rows(scorer(code), answers(3), reuse=reuse, workers=1)
    assert scores_of(report) == expected


@either_way
def test_a_row_that_raises_hangs_or_exits_is_an_error_in_that_row(runner, reuse):
    code = """
        import os, time
        def score(output):
            print("row", output)
            if output == "2": raise ValueError("bad")
            if output == "5": time.sleep(60)
            if output == "7": os._exit(3)
            return {"exact": 1.0}
    """
    report = runner.score_rows([scorer(code, timeout_seconds=2)], answers(10), reuse=reuse)
    assert scores_of(report) == [1, 1, None, 1, 1, None, 1, None, 1, 1]
    kinds = [error.kind for row in report.rows for error in row.errors]
    assert kinds == ["exception", "timeout", "crash"]
    assert [row.printed for row in report.rows] == [f"row {n}\n" for n in range(10)]
    assert report.scores["exact"].mean == 1.0


def test_non_finite_scores_never_reach_the_mean(runner):
    rows = [{"output": text} for text in ("1", "nan", "0", "inf")]
    report = runner.score_rows([scorer("def score(output): return float(output)")], rows)
    assert (scores_of(report), report.scores["exact"].mean) == ([1, None, 0, None], 0.5)


def test_several_scorers_keep_their_scores_and_errors_apart(runner):
    older = scorer("def score(output): print('hm'); return 1 / int(output)")
    stars = scorer("def score(output): return {'tone': 4}", "stars", scores={"Tone": "five_star"})
    first, second = runner.score_rows([scorer(), older, stars], answers(2)).rows
    assert first.scores == {"exact.exact": 0.0, "tone": 4.0}
    assert first.error == "exact#2: ZeroDivisionError: division by zero"
    assert second.scores == {"exact.exact": 1.0, "exact#2.exact": 1.0, "tone": 4.0}
    assert second.printed == "[exact#2] hm\n"


def test_no_rows_make_an_empty_report(runner):
    assert len(runner.score_rows([scorer()], []).rows) == 0


def test_rows_that_wait_on_a_tool_are_not_held_to_one_a_core(runner):
    waiting, lock = [], threading.Lock()

    def answer_when_twelve_wait(arguments, context):
        context.usage["total_tokens"] += 3
        with lock:
            waiting.append(future := Future())
            if len(waiting) == 12:
                for each in waiting:
                    each.set_result("1")
        return future

    report = runner.score_rows([provide(runner, answer_when_twelve_wait)], answers(12))
    assert [(row.scores, row.usage) for row in report.rows] == [
        ({"exact": 1.0}, {"total_tokens": 3})
    ] * 12


def test_an_interrupted_run_resumes_without_redoing_rows(runner, tmp_path):
    asked, out = Counter(), tmp_path / "scores.jsonl"

    def count(arguments, context):
        asked[arguments["text"]] += 1
        return "1"

    def interrupted():
        yield from answers(60)
        raise KeyboardInterrupt

    asking = provide(runner, count)
    first = runner.score_rows([asking], interrupted(), out=out, workers=1).rows
    assert first.interrupted and 50 < len(first) <= 60
    second = runner.score_rows([asking], answers(80), out=out, workers=1).rows
    assert (second.resumed, second.interrupted) == (len(first), False)
    assert [row.input for row in second] == answers(80)
    assert all(asked[row.input["output"]] == 1 for row in first)


@pytest.mark.parametrize(
    ("change", "said"),
    [
        ({"scorers": scorer(EXACT + "# edited")}, "the scorer exact changed"),
        ({"columns": {"output": "answer", "answer": "output"}}, "the choice of columns changed"),
        ({"rows": answers(5)[::-1]}, "row 0 has changed"),
        (
            {"rows": [*answers(4), {"output": "4", "answer": "5"}]},
            r"row 4 has changed \(in 'answer'\)",
        ),
        ({"rows": answers(3)}, "more rows than the input"),
    ],
)
def test_a_resume_notices_a_change_and_touches_nothing(runner, tmp_path, change, said):
    out = tmp_path / "scores.jsonl"
    call = {"scorers": scorer(), "rows": answers(5), "out": out}
    old = runner.score_rows(**call)
    before = out.read_bytes()
    with pytest.raises(OutputError, match=said):
        runner.score_rows(**call | change)
    assert out.read_bytes() == before
    assert runner.score_rows(**call | change, overwrite=True).rows.resumed == 0
    with pytest.raises(KilnError, match="no longer holds"):
        list(old.rows)


def test_a_resume_notices_a_changed_tool(runner, project, tmp_path):
    def save_tool(answer):
        fields = {"tool_description": "Ask.", "code": f"def run(text): return {answer}"}
        schema = {"type": "object", "properties": {}}
        project.tools.save(
            CodeTool(name="Ask", tool_function_name="ask", parameters_schema=schema, **fields)
        )

    call = {"scorers": scorer(ASKS, uses=("ask",)), "rows": answers(2), "out": tmp_path / "s.jsonl"}
    save_tool(1)
    assert scores_of(runner.score_rows(**call)) == [1.0, 1.0]
    save_tool(0)
    with pytest.raises(OutputError, match="the tool ask changed"):
        runner.score_rows(**call)


def test_closing_the_runner_interrupts_and_records_no_error(runner, tmp_path):
    def close_at_row_three(arguments, context):
        if arguments["text"] != "3":
            return "1"
        threading.Thread(target=runner.close).start()
        return Future()

    asking, out = provide(runner, close_at_row_three), tmp_path / "scores.jsonl"
    report = runner.score_rows([asking], answers(4), out=out, workers=1)
    assert (report.rows.interrupted, scores_of(report)) == (True, [1.0] * 3)


def test_the_input_is_never_taken_for_the_output(runner, tmp_path):
    path = write_jsonl(tmp_path / "rows.jsonl", answers(2))
    with pytest.raises(OutputError, match="is the input"):
        runner.score_rows([scorer()], path, out=path, overwrite=True)
    with pytest.raises(OutputError, match=r"name it scores\.jsonl"):
        runner.score_rows([scorer()], path, out=tmp_path / "scores.csv")
    assert [json.loads(line) for line in path.read_text().splitlines()] == answers(2)


def test_an_output_cut_inside_a_character_is_scored_and_kept(runner, tmp_path):
    rows = [{"output": "a\ud83d", "answer": "a\ud83d"}]
    for resumed in (0, 1):
        report = runner.score_rows([scorer()], rows, out=tmp_path / "scores.jsonl")
        assert (scores_of(report), report.rows.resumed) == ([1.0], resumed)


def test_a_mark_lost_to_a_numeric_answer_is_pointed_out(runner):
    frame = pd.DataFrame({"output": ["42", "no", "7"], "answer": [42, 3, 7]})
    ((warning, count),) = runner.score_rows([scorer()], frame).to_dict()["warnings"].items()
    assert "'answer'" in warning and count == 2
    mended = scorer(EXACT.replace('reference_data["answer"]', 'str(reference_data["answer"])'))
    assert not runner.score_rows([mended], frame).to_dict()["warnings"]


def test_a_report_finds_columns_in_any_case_and_spares_its_input(runner, tmp_path):
    text = "Output,Answer,Model Name,Label,ID\n1,1,a,pass,1\n1,2,b,fail,2\n"
    (path := tmp_path / "rows.csv").write_text(text)
    report = runner.score_rows([scorer()], path)
    assert report.by("model_name")["b"].scores["exact"].mean == 0
    assert report.agreement("label").rate.mean == 1
    assert report.with_task("id").task == ("ID",)
    assert report.compare(report, on="id").scores["exact"].difference.mean == 0
    with pytest.raises(KilnError, match="the file that was scored"):
        report.to_csv(path)
    assert path.read_text() == text
