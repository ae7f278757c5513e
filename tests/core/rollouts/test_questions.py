import json
import subprocess
import sys
import threading

import pandas as pd
import pytest

from kiln_core import Cancel, CodeScorer, KilnError, Runner
from kiln_core.rollouts import RolloutReport, ask, rollout
from tests.core.llm.model_server import JUDGED, calling, openai_error
from tests.core.mcp.helpers import DESK, make_tool

MODEL = "openai:m"
WEATHER = make_tool(
    "weather",
    "def run(city):\n    print('asked')\n    return {'Oslo': 'cold', 'Rome': 'warm'}[city]",
    {"city": {"type": "string"}},
)
EXACT = CodeScorer(
    name="exact",
    code="def score(output, reference_data):\n"
    "    return {'exact': float(output == reference_data['answer'])}",
)
ROWS = [
    {"task_input": "Oslo", "answer": "cold"},
    {"task_input": "Rome", "answer": "hot"},
    {"task_input": "Atlantis", "answer": "wet"},
    {"task_input": "7", "answer": "odd"},
    {"task_input": "Hello", "answer": "Hi."},
]


@pytest.fixture(scope="module")
def runner():
    with Runner() as runner:
        yield runner


@pytest.fixture(autouse=True)
def forecaster(model):
    """Passes the question to the first tool, and repeats its result."""

    def answer(request):
        if request.body["messages"][-1]["role"] == "tool":
            return request.prompt
        tools = request.body.get("tools")
        if request.prompt == "Hello" or not tools or "Never" in tools[0]["function"]["description"]:
            return "Hi."
        return calling(("weather", {"city": 7 if request.prompt == "7" else request.prompt}))

    model.answer = answer


def test_the_report_has_the_scores_and_how_each_tool_was_used(runner, model):
    report = rollout(runner, MODEL, ROWS, tools=[WEATHER, "add"], scorers=EXACT, k=2)
    assert report.scores["exact"].mean == 0.4
    assert report.repeats()["exact"][2].pass_hat_k == 0.4
    use = report.tool_use
    assert (use["weather"].calls, use["weather"].bad_arguments, use["weather"].errors) == (8, 2, 2)
    assert use["add"].calls == 0 and "KeyError" in use["weather"].first_error
    assert (use.without_a_call.numbers, use.with_a_failed_call.numbers) == ([8, 9], [4, 5, 6, 7])
    assert "10 answers of 5 tasks" in str(report) and "Hello → Hi." in str(report)
    assert "bad arguments" in report._repr_html_() and "Traceback" not in str(model.requests)
    assert json.loads(json.dumps(report.to_dict()))["tool_use"]["tools"]["weather"]["calls"] == 8
    row = report.row(0)
    assert row.printed == "asked\n" and runner.score(EXACT, **row.arguments).scores == {"exact": 1}
    assert report.by("answer")["cold"].scores["exact"].mean == 1


def test_a_cut_off_call_went_wrong_and_does_not_blame_the_server(runner, model):
    whole = rollout(runner, MODEL, ["Oslo"], tools=[WEATHER])
    assert "Oslo → cold" in str(whole)  # The answer, and not what the tool printed.
    model.answer = lambda request: calling(("weather", '{"city": "Os'), finish_reason="length")
    cut = rollout(runner, MODEL, ["Oslo"], tools=[WEATHER])
    assert cut.tool_use.with_a_failed_call.numbers == [0] and "No tool was called" not in str(cut)
    scores = cut.compare(whole).scores
    assert scores["called a tool"].difference.mean == 0
    assert scores["no call went wrong"].difference.mean == -1


@pytest.mark.parametrize(
    ("rows", "options", "message"),
    [
        (["Oslo"], {"scorers": EXACT}, "exact uses reference_data"),
        ("Oslo", {"tools": [WEATHER]}, "put it in a list"),
        (["Oslo"], {"temperature": 0}, "give params="),
        ([{"question": "Oslo"}], {}, r"task_input=NAME\)\."),
    ],
)
def test_unusable_questions_are_refused_with_the_way_out(runner, model, rows, options, message):
    with pytest.raises(KilnError, match=message):
        rollout(runner, MODEL, rows, **options)
    assert not model.requests


def test_with_no_tools_and_no_scorers_it_gives_answers(runner, model, tmp_path):
    chat = [{"role": "system", "content": "Be kind."}, {"role": "user", "content": "Hello"}]
    report = rollout(runner, MODEL, ["One?", " ", chat], params={"seed": 1}, workers=1)
    assert report.to_pandas()["output"].fillna("").tolist() == ["Hi.", "", "Hi."]
    assert [request.body for request in model.requests] == [
        {"model": "m", "seed": 1, "messages": [{"role": "user", "content": "One?"}]},
        {"model": "m", "seed": 1, "messages": chat},
    ]
    assert "One? → Hi." in str(report) and "question is empty" in report.row(1).error
    assert report.reward is None and not report.worst() and report.to_dict()["rows"] == 3
    assert report.to_csv(tmp_path / "a.csv").exists() and report.to_html(tmp_path / "a.html")


def test_a_changed_description_shows_as_a_paired_difference(runner, tmp_path):
    rows, out = [{"task_input": "Oslo", "answer": "cold", "n": n} for n in range(8)], "a.jsonl"
    shy = WEATHER.changed(tool_description="Never use this.")
    before = rollout(runner, MODEL, rows, tools=shy, scorers=EXACT, out=tmp_path / out)
    assert "No tool was called at all" in str(before)
    after = rollout(runner, MODEL, rows[::-1], tools=WEATHER, scorers=EXACT)
    change = after.compare(tmp_path / out)
    assert {name: each.difference.mean for name, each in change.scores.items()} == {
        "exact": 1,
        "called a tool": 1,
        "no call went wrong": 0,
    }
    assert change.pairs == 8 and "higher" in str(change)
    with pytest.raises(KilnError, match="Cannot resume"):
        rollout(runner, MODEL, rows, tools=WEATHER, scorers=EXACT, out=tmp_path / out)


def test_a_files_columns_are_found_and_none_is_lost(runner, tmp_path):
    (file := tmp_path / "q.csv").write_text("My questions\nQuestion;Answer;output\nOslo;cold;007\n")
    code = "def score(output, reference_data): return reference_data['output'] == '007'"
    gold = CodeScorer(name="gold", code=code)
    options = {"tools": WEATHER, "scorers": [EXACT, gold], "columns": {"task_input": "question"}}
    assert rollout(runner, MODEL, file, **options).row(0).scores == {"exact": 1, "gold": 1}
    frame = pd.DataFrame({"question": ["Oslo"], "answer": ["cold"], "output": ["007"]})
    assert rollout(runner, MODEL, frame, **options).row(0).scores == {"exact": 1, "gold": 1}
    with pytest.raises(KilnError, match=r'columns=\{"task_input"'):
        rollout(runner, MODEL, frame)


def test_a_stopped_run_resumes_and_scoring_it_again_asks_nothing(runner, model, tmp_path):
    out, cancel, over, answer = tmp_path / "a.jsonl", Cancel(), threading.Event(), model.answer

    def stopping(request):
        if request.prompt == "Atlantis":
            cancel.set()
            over.wait(60)
        return answer(request)

    model.answer, options = stopping, {"tools": WEATHER, "scorers": EXACT, "workers": 1, "out": out}
    assert len(rollout(runner, MODEL, ROWS, cancel=cancel, **options)) == 2
    model.answer = answer
    over.set()
    report = rollout(runner, MODEL, ROWS, **options)
    assert (report.rows.resumed, report.scores["exact"].mean, len(model.requests)) == (2, 0.4, 10)

    code = "def score(trace): return {'stars': len(trace)}"
    stars = CodeScorer(name="stars", scores={"stars": "five_star"}, code=code)
    RolloutReport.read(out, runner).rescore(stars, out=tmp_path / "b.jsonl")
    for again in (RolloutReport.read(tmp_path / "b.jsonl"), report.rescore([stars])):
        assert list(again.scores) == ["stars"] and again.scores["stars"].mean == 3.6
        assert (again.scores["stars"].type, again.tool_use["weather"].calls) == ("five_star", 4)
    assert len(model.requests) == 10


def test_a_judges_tokens_are_counted_apart(runner, model):
    model.script = ["Hi.", '{"ok": "pass"}']
    judge = CodeScorer(name="ok", code=JUDGED, uses=("llm_judge",))
    usage = rollout(runner, MODEL, ["Hello"], scorers=judge).usage
    assert (usage["total_tokens"], usage["scorer_total_tokens"]) == (10, 10)


def test_a_judges_outage_does_not_replay_the_conversation(runner, model, tmp_path):
    judge = CodeScorer(name="ok", code=JUDGED, uses=("llm_judge",))
    options = {"scorers": judge, "out": tmp_path / "a.jsonl"}
    model.script = ["First.", *[openai_error(500, "Down.")] * 3, '{"ok": "pass"}']
    assert rollout(runner, MODEL, ["Hello"], **options).failed == 1
    row = rollout(runner, MODEL, ["Hello"], **options).row(0)
    assert (row.input["output"], row.scores, len(model.requests)) == ("First.", {"ok": 1}, 5)


def test_an_empty_account_loses_no_answer_that_overtook_another(runner, model):
    over = threading.Event()

    def answer(request):
        if request.prompt == "slow":
            over.wait(60)
        return openai_error(429, "No.", "insufficient_quota") if request.prompt == "c" else "Paid."

    model.answer = answer
    report = rollout(runner, MODEL, ["slow", "a", "b", "c"], workers=2)
    over.set()
    assert [row.input.get("output") for row in report.rows][:3] == [None, "Paid.", "Paid."]
    assert "HTTP 429" in report.gave_up and report.outcomes.faults == {"model": 1}


def test_saved_tools_drafts_and_a_servers_tools_are_offered_by_name(project, model):
    project.tools.save(WEATHER)
    with Runner(project, trust=True) as runner:
        runner.catalog.servers.add("desk", DESK)
        runner.catalog.drafts["one"] = make_tool("one", "def run(): return 1")
        names = ["weather", "one", "desk.pid", "fail", "die"]
        calls = [("weather", {"city": "Oslo"}), ("one", {}), ("pid", {}), ("fail", {}), ("no", {})]
        model.script = [calling(*calls), "Done.", calling(("die", {}))]
        report = rollout(runner, MODEL, ["a", "b"], tools=names, workers=1)
    offered = [tool["function"]["name"] for tool in model.requests[0].body["tools"]]
    assert offered == ["weather", "one", "pid", "fail", "die"]
    cold, one, pid, _, unknown = (
        each["content"] for each in model.requests[1].body["messages"][2:]
    )
    assert (cold, one, unknown) == ("cold", "1", "Unknown tool: no") and pid.isdigit()
    assert report.outcomes.tool_errors == {"fail": 1, "no": 1}
    assert report.outcomes.faults == {"tool": 1}


def test_one_question_shows_its_conversation_and_keeps_its_calls(runner, model):
    model.script = [calling(("weather", {"city": "Nowhere"}), ("weather", "["), reasoning="Hm.")]
    model.script += [calling(("weather", {"city": "Oslo"})), "It is <b>cold</b>."]
    said = ask(runner, MODEL, "Cold?", tools=WEATHER)
    assert said.output == "It is <b>cold</b>." and said.call(3).output == "cold"
    assert '3. weather({"city": "Oslo"})' in str(said) and "KeyError" in str(said)
    assert "<b>cold" not in said._repr_html_()
    with pytest.raises(KilnError, match="Call 2 reached no code tool"):
        said.call(2)
    model.script = [openai_error(401, "Wrong key: key-for-openai")]
    with pytest.raises(KilnError, match=r"Wrong key: \*\*\*OPENAI_API_KEY"):
        ask(runner, MODEL, "Cold?")


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"model": "groq:m"}, "Set GROQ_API_KEY"),
        ({"model": "qwen3:8b"}, "provider:name"),
        ({"model": "openai:claude_sonnet_5"}, "Kiln offers it through anthropic"),
        ({"tools": ["wether"]}, "No tool is called 'wether'"),
        ({"tools": [WEATHER, WEATHER]}, "Two of the tools"),
        ({"tools": [print]}, "CodeTool or its name"),
        ({"scorers": "exact"}, "no scorer is called"),
        ({"params": {"temperature": float("nan")}}, "must be JSON"),
        ({"only": "a"}, "only does not apply"),
        ({"tasks": "absent.csv"}, "no file at"),
        ({"tasks": None, "tools": WEATHER}, "Give the questions too"),
    ],
)
def test_a_mistake_costs_no_request(runner, model, monkeypatch, options, message):
    monkeypatch.delenv("GROQ_API_KEY")
    with pytest.raises(KilnError, match=message):
        rollout(runner, **{"model": MODEL, "tasks": ROWS} | options)
    assert not model.requests


def test_questions_need_neither_strands_nor_a_providers_library(model):
    code = (
        "import sys\n"
        "sys.modules.update(dict.fromkeys(['strands', 'fastapi', 'openai', 'anthropic']))\n"
        "from kiln_core import Runner\n"
        "from kiln_core.rollouts import rollout\n"
        "print(rollout(Runner(), 'anthropic:m', ['Hello']).row(0).input['output'])"
    )
    model.answer = lambda _: "Hi."
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "Hi.\n"
