"""`cache=True`, and the reason that a judge gives."""

import json
import sqlite3
from contextlib import closing
from itertools import count

import pytest

from kiln_core import CodeScorer, Runner
from kiln_core.rollouts import rollout
from tests.core.llm.model_server import JUDGED, openai_error

ROWS = [{"output": f"answer {n}"} for n in range(3)]
NUMBERED = """\
from kiln import tools

def score(output):
    ask = lambda: float(tools.llm(prompt="Any number?", model="m", provider="openai"))
    return {"first": ask(), "second": ask()}
"""


@pytest.fixture(autouse=True)
def cache_file(tmp_path, monkeypatch, model):
    monkeypatch.setenv("KILN_NB_STATE", str(tmp_path / "state"))
    model.answer = lambda request: json.dumps({"reason": f"I read {request.prompt}", "ok": "pass"})
    return tmp_path / "state/replies/replies.db"


def judge(code=JUDGED):
    return CodeScorer(name="ok", code=code, uses=("llm_judge",))


def test_a_judge_reasons_first_and_its_row_keeps_the_reason(runner, model):
    report = runner.score_rows(judge(), ROWS[:1])
    schema = model.requests[0].body["response_format"]["json_schema"]["schema"]
    assert list(schema["properties"]) == schema["required"] == ["reason", "ok"]
    row = report.row(0)
    assert (row.scores, row.printed) == ({"ok": 1}, "[llm_judge] I read answer 0\n")


def test_only_the_same_request_to_the_same_address_is_reused(
    runner, model, monkeypatch, cache_file
):
    model.script = [openai_error(400, "Refused."), "not JSON"]
    assert runner.score_rows(judge(), ROWS, cache=True).failed == 2
    assert (runner.score_rows(judge(), ROWS, cache=True).reused, len(model.requests)) == (1, 5)
    other = CodeScorer(name="other", code="def score(output): return {'other': 1.0}")
    labelled = [row | {"label": 1} for row in reversed(ROWS)]
    with Runner() as later:
        report = later.score_rows([other, judge(JUDGED + "# Edited.")], labelled, cache=True)
    assert (report.reused, report.usage, len(model.requests)) == (3, {}, 5)
    assert "3 model replies were reused" in str(report) and "answer 2" in report.row(0).printed
    assert cache_file.parent.stat().st_mode & 0o077 == 0

    assert runner.score_rows(judge(), ROWS[:1]).reused == 0
    for code in (JUDGED.replace("gpt_4_1", "gpt_4o"), JUDGED.replace("{{ o }}", "{{ o }}?")):
        assert runner.score_rows(judge(code), ROWS[:1], cache=True).reused == 0
    monkeypatch.setenv("OPENAI_BASE_URL", f"{model.url}/elsewhere")
    assert runner.score_rows(judge(), ROWS[:1], cache=True).reused == 0


def test_repeats_stay_independent_even_across_a_resume(runner, model, tmp_path):
    numbers = count()
    model.answer = lambda request: str(next(numbers))
    scores = {"first": "number", "second": "number"}
    sampler = CodeScorer(name="sampler", code=NUMBERED, scores=scores, uses=("llm",))

    def samples(size, **options):
        report = runner.score_rows(sampler, [{"output": "same"}] * size, cache=True, **options)
        return [score for row in report.rows for score in row.scores.values()]

    first = samples(3)
    assert sorted(first) == list(range(6)) and samples(3) == first
    samples(2, out=tmp_path / "run.jsonl")
    assert sorted(samples(4, out=tmp_path / "run.jsonl")) == list(range(8))
    assert len(model.requests) == 8


def test_a_damaged_cache_costs_only_replies(runner, model, cache_file):
    runner.score_rows(judge(), ROWS, cache=True)
    with closing(sqlite3.connect(cache_file)) as db, db:
        db.execute("UPDATE replies SET text = ? WHERE id = 1", [b'{"ok": "fail"}'])
    report = runner.score_rows(judge(), ROWS, cache=True)
    assert (report.scores["ok"].mean, report.reused) == (1, 2) and "was damaged" in str(report)
    cache_file.write_bytes(b"not a database" * 500)
    report = runner.score_rows(judge(), ROWS, cache=True, workers=1)
    assert (report.scores["ok"].mean, report.failed) == (1, 0)
    assert "a new one was started" in str(report)
    assert runner.score_rows(judge(), ROWS, cache=True).reused == 3


def test_a_rollout_reuses_its_judges_replies_and_never_the_agents(runner, model):
    model.answer = lambda request: '{"ok": "pass"}' if "response_format" in request.body else "Hi"
    for _ in range(2):
        report = rollout(runner, "openai:m", ["Hello"], scorers=[judge()], k=2, cache=True)
    assert (report.reused, len(model.requests)) == (2, 6)
    assert report.rescore(judge(), cache=True).reused == 2
