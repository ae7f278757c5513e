import json
import signal
import subprocess
import sys
import time

import pytest

from kiln_nb.cli import main
from tests.core.scoring.scorers import EXACT, answers, scorer, store_run, write_jsonl


@pytest.fixture
def score(project, tmp_path, monkeypatch, capsys):
    project.scorers.save(scorer(task="Reply"))
    write_jsonl(tmp_path / "rows.jsonl", answers(10))
    monkeypatch.chdir(tmp_path)

    def run(line):
        status = main(["score", str(project.folder), *line.split()])
        return status, *capsys.readouterr()

    return run


def test_compare_fails_on_a_regression_and_not_on_noise(score, project, tmp_path):
    write_jsonl(tmp_path / "rows.jsonl", answers(30))
    assert score("exact rows.jsonl --reuse --out before.jsonl")[0] == 0
    for broken, status in [("output == '1'", 0), ("output < '3'", 1)]:
        code = EXACT.replace("float(", f"float(not {broken} and ")
        project.scorers.save_version(scorer(code))
        ended, printed, errors = score("exact rows.jsonl --reuse --compare before.jsonl")
        assert (ended, "exact fell from 0.667" in errors) == (status, bool(status))
        assert "Lower than the baseline" in printed
    assert "not a saved report" in score("exact before.jsonl --compare rows.jsonl")[2]


def test_min_is_a_gate_on_the_mean(score):
    assert score("exact rows.jsonl --min exact=0.6")[0] == 0
    assert "mean of exact" in score("exact rows.jsonl --min 0.61")[2]
    status, printed, _ = score("exact rows.jsonl --min exact=0.61 --json")
    assert (status, json.loads(printed)["failures"]) == (
        1,
        ["The mean of exact is 0.6, below 0.61."],
    )


@pytest.mark.parametrize(
    ("rows", "said"), [([*answers(3), {"output": "a"}], "errors: 1 of 4"), ([], "no rows")]
)
def test_row_errors_and_an_empty_file_fail_whatever_the_mean(score, tmp_path, rows, said):
    write_jsonl(tmp_path / "rows.jsonl", rows)
    status, _, errors = score("exact rows.jsonl --min exact=0")
    assert status == 1 and said in errors


@pytest.mark.parametrize(
    ("line", "said"),
    [
        ("exact rows.jsonl --min exakt=1", "the scores are exact"),
        ("exact rows.jsonl --min exact=90", "from 0 to 1"),
        ("exact rows.jsonl --csv rows.jsonl", "is the file to score"),
        ("exact rows.jsonl --csv both --html both", "its own file"),
        ("exact rows.jsonl --column completion=output", "was given to 'completion'"),
        ("exact", "either a file of rows or --task"),
        ("exact absent.csv", "no file at"),
        ("absent rows.jsonl", "absent"),
    ],
)
def test_mistakes_are_explained(score, line, said):
    status, _, errors = score(line)
    assert status == 1 and said in errors


def test_a_mistyped_view_fails_but_still_shows_the_scores(score):
    status, printed, errors = score("exact rows.jsonl --by modle")
    assert status == 1 and "0.600" in printed and "no column 'modle'" in errors


def test_reading_options_views_and_exports(score, tmp_path):
    text = "Title\ntext~answer~model~ok\ncafé~café~a~1\n007~7~b~0\n"
    (tmp_path / "rows.csv").write_text(text, encoding="cp1252")
    status, printed, _ = score(
        "exact rows.csv --column output=text --separator ~ --encoding cp1252 --skip-rows 1 "
        "--by model --labels ok --audit --html report.html --csv scored.csv --json"
    )
    assert status == 0
    assert json.loads(printed).keys() >= {"groups", "agreement", "audit"}
    assert '"007","7","b","0",0.0' in (tmp_path / "scored.csv").read_text()
    assert "café" in (tmp_path / "scored.csv").read_text()
    assert "exact" in (tmp_path / "report.html").read_text()


def test_stored_runs_are_scored_and_saved(score, project):
    project.scorers.save(scorer("def score(output): return {'kind': 1.0}", "kind", task="Reply"))
    store_run(project.tasks["Reply"].folder, "1", "hi", "hello")
    status, printed, _ = score("kind --task Reply --save-runs")
    assert status == 0 and "Eval runs saved: 1." in printed


@pytest.mark.parametrize(("sent", "status"), [(signal.SIGKILL, -9), (signal.SIGINT, 130)])
def test_a_killed_run_resumes(score, project, tmp_path, sent, status):
    # Until the gate opens, rows from 100 on wait.
    (gate := tmp_path / "gate").mkdir()
    waits = f"""\
import os, time
def score(output, reference_data):
    print(time.time_ns())
    while int(output) >= 100 and not os.listdir({str(gate)!r}):
        time.sleep(0.05)
"""
    project.scorers.save(scorer(waits + EXACT.splitlines()[1], task="Reply"))
    write_jsonl(tmp_path / "rows.jsonl", answers(200))
    line = f"exact rows.jsonl --out scores.jsonl --allow-write {gate}"
    out = tmp_path / "scores.jsonl"
    command = [sys.executable, "-m", "kiln_nb", "score", project.folder, *line.split()]
    with subprocess.Popen(command) as process:
        while not out.exists() or out.read_text().count("\n") < 100:
            assert process.poll() is None
            time.sleep(0.05)
        process.send_signal(sent)
    assert process.returncode == status
    before = out.read_text()
    (gate / "open").touch()
    status, printed, _ = score(line)
    assert status == 0 and "Resumed: 100 rows" in printed
    assert out.read_text().startswith(before)
    rows = [json.loads(line) for line in out.read_text().splitlines()]
    assert [(row["input"], row["scores"]["exact"]) for row in rows] == [
        (row, float(row["output"] == row["answer"])) for row in answers(200)
    ]
