"""A service's failure is not the scorer's: it is counted apart, and a resume tries again."""

import subprocess
import sys
import threading

import pytest

from kiln_core import Cancel, CodeScorer, Runner
from tests.core.llm.model_server import JUDGED, completion, gemini_error, openai_error
from tests.core.mcp.helpers import DESK, eventually, http_desk, make_tool
from tests.core.scoring.scorers import write_jsonl

JUDGE = CodeScorer(name="ok", code=JUDGED, uses=("llm_judge",))
PASS = '{"ok": "pass"}'


@pytest.fixture(scope="module")
def runner():
    with Runner() as runner:
        yield runner


def origins(report):
    return [cause.origin for cause in report.errors]


@pytest.mark.parametrize(
    ("reply", "origin"),
    [
        (openai_error(500, "Down."), "machinery"),
        (openai_error(429, "Later.", retry_after=3600), "machinery"),
        ({"hello": "world"}, "machinery"),
        (openai_error(400, "The prompt is too long."), "code"),
        (completion("{", "length"), "code"),
        ("not JSON", "code"),
    ],
)
def test_a_resume_asks_again_only_where_the_service_failed(runner, model, tmp_path, reply, origin):
    model.answer = lambda request: reply if request.prompt == "b" else PASS
    rows = [{"output": text} for text in "abc"]
    options = {"workers": 1, "out": tmp_path / "out.jsonl"}
    assert origins(runner.score_rows(JUDGE, rows, **options)) == [origin]
    model.answer, model.requests[:] = lambda _: PASS, []
    again = runner.score_rows(JUDGE, rows, **options)
    assert (again.failed, len(model.requests)) == ((0, 1) if origin == "machinery" else (1, 0))


@pytest.mark.parametrize(
    "reply",
    [
        openai_error(401, "Wrong key."),
        openai_error(404, "The model `m` does not exist.", "model_not_found"),
        openai_error(429, "You exceeded your current quota.", "insufficient_quota"),
        gemini_error(400, "INVALID_ARGUMENT", "API key not valid."),
    ],
)
def test_a_wrong_set_up_stops_scoring_at_once_and_loses_no_row(runner, model, tmp_path, reply):
    model.script, model.answer = [PASS] * 3, lambda _: reply
    rows, options = [{"output": "a"}] * 20, {"workers": 1, "out": tmp_path / "out.jsonl"}
    report = runner.score_rows(JUDGE, rows, **options)
    assert "Put this right" in report.gave_up and "HTTP 4" in report.gave_up
    assert report.scores["ok"].scored == 3 and len(model.requests) < 10
    model.answer, model.requests[:] = lambda _: PASS, []
    assert runner.score_rows(JUDGE, rows, **options).failed == 0 and len(model.requests) == 17


def test_rows_that_always_fail_do_not_stop_every_resume(runner, model, tmp_path, monkeypatch):
    monkeypatch.setattr("kiln_core.batch.breaker.GIVE_UP_AFTER", 3)
    model.answer = lambda request: PASS if request.prompt == "a" else openai_error(500, "No.")
    rows, out = [{"output": text} for text in "ab" * 30], tmp_path / "out.jsonl"
    for count in (30, 60):
        report = runner.score_rows(JUDGE, rows[:count], workers=1, out=out)
        assert (len(report), report.failed, report.gave_up) == (count, count // 2, None)


def test_a_forgotten_key_is_an_outage_and_needs_no_grant(runner, monkeypatch):
    monkeypatch.delenv("OPENAI_API_KEY")
    (cause,) = runner.score_rows(JUDGE, [{"output": "a"}]).errors
    assert cause.origin == "machinery" and "Set OPENAI_API_KEY" in cause.error.message
    assert "--env" not in cause.error.message + cause.error.traceback


def test_a_timeout_belongs_to_whoever_was_slow(runner, model):
    over = threading.Event()
    model.answer = lambda request: over.wait(60) and PASS if "slow" in request.prompt else PASS
    code = JUDGED.replace("def score", "def judged")
    code += "def score(output):\n    judged(output)\n    while True: pass\n"
    scorer = CodeScorer(name="ok", code=code, uses=("llm_judge",), timeout_seconds=3)
    runner.score(JUDGE, output="warm")
    report = runner.score_rows(scorer, [{"output": "slow"}, {"output": "quick"}])
    over.set()
    assert [row.errors[0].kind for row in report.rows] == ["machinery", "timeout"]


def test_a_stopped_run_counts_the_rows_saved_ahead(runner, model, tmp_path):
    over, cancel, ahead = threading.Event(), Cancel(), tmp_path / "out.jsonl.ahead"

    def answer(request):
        if request.prompt == "slow":
            eventually(lambda: ahead.exists() and ahead.read_text().count("\n") == 3)
            cancel.set()
            over.wait(60)
        return PASS

    model.answer, rows = answer, [{"output": text} for text in ("slow", "a", "b", "c")]
    report = runner.score_rows(JUDGE, rows, out=tmp_path / "out.jsonl", cancel=cancel)
    over.set()
    assert "will keep 3 more" in str(report) and not report.gave_up


def test_a_dead_mcp_server_is_an_outage_at_any_depth_and_a_tools_error_is_none(project):
    with Runner(project, trust=True) as runner:
        runner.catalog.servers.add("desk", DESK)
        code = "from kiln import tools\ndef run(name): return getattr(tools, name)()"
        inner = make_tool("inner", code, {"name": {"type": "string"}}, uses=("die", "fail"))
        project.tools.save(runner.catalog.pin(inner))
        code = "from kiln import tools\ndef score(output): return tools.inner(name=output)"
        scorer = CodeScorer(name="ok", code=code, uses=("inner",))
        report = runner.score_rows(scorer, [{"output": "fail"}, {"output": "die"}], workers=1)
    assert [row.errors[0].kind for row in report.rows] == ["exception", "machinery"]


def test_an_mcp_gateways_error_is_an_outage(runner, tmp_path):
    code = "from kiln import tools\ndef score(output): return bool(getattr(tools, output)())"
    scorer = CodeScorer(name="ok", code=code, scores={"ok": "pass_fail"}, uses=("pid", "refuse"))
    with http_desk(0, down := tmp_path / "down") as port:
        runner.catalog.servers.add("desk", {"url": f"http://127.0.0.1:{port}/mcp"})
        down.touch()
        (cause,) = runner.score_rows(scorer, [{"output": "pid"}]).errors
        assert cause.origin == "machinery" and "HTTP 502" in cause.error.message
        down.unlink()
        report = runner.score_rows(scorer, [{"output": "pid"}, {"output": "refuse"}])
        assert origins(report) == ["code"] and report.failed == 1


def test_the_command_gives_up_on_a_dead_service_and_resumes(project, model, tmp_path):
    with Runner(project) as runner:
        project.scorers.save(runner.catalog.pin(JUDGE.clone(task="Reply")))
    write_jsonl(rows := tmp_path / "rows.jsonl", [{"output": str(n)} for n in range(150)])
    words = ["score", project.folder, "ok", rows, "--trust", "--workers=2", "--out=out.jsonl"]

    def score():
        command = [sys.executable, "-m", "kiln_nb", *words]
        return subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)

    model.script, model.answer = [PASS] * 20, lambda _: openai_error(500, "Down.", retry_after=0)
    stopped = score()
    assert stopped.returncode == 1 and "32 times in a row" in stopped.stderr
    assert (asked := len(model.requests)) < 20 + 3 * 50
    model.answer = lambda _: PASS
    assert score().returncode == 0 and len(model.requests) == asked + 130
