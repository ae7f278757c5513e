"""A slow top level runs once in a dataset run, where forks get what new processes would."""

import textwrap

import pytest

from kiln_core import CodeScorer, Grants, Runner
from kiln_sandbox import series

ROWS = [{"output": str(n)} for n in range(6)]


@pytest.fixture
def runner(monkeypatch):
    monkeypatch.setattr(series, "WORTH_FORKING", 0.03)
    with Runner() as runner:
        yield runner


@pytest.fixture
def forking(runner):
    if runner.confinement.level != "full":
        pytest.skip("only the full level forks")
    return runner


def slow(top, body, **fields):
    code = (
        f"import os, time\ntime.sleep(0.04)\n{textwrap.dedent(top)}\ndef score(output):\n    {body}"
    )
    return CodeScorer(name="s", code=code, scores={"seen": "label"}, **fields)


def labels(runner, scorer):
    report = runner.score_rows(scorer, ROWS, workers=1, progress=False)
    assert not any(row.errors for row in report.rows), report
    return [row.scores["seen"] for row in report.rows], report


def test_rows_share_the_top_level_and_nothing_else(forking, tmp_path):
    (tmp_path / "word").write_text("old")
    top = f"""
        print("loading")
        with open({str(tmp_path / "runs")!r}, "a") as file: file.write(".")
        with open({str(tmp_path / "word")!r}) as file: log = [file.read()]
    """
    body = "log.append(output); open('left', 'x').close(); return {'seen': ' '.join(log)}"
    forking.grant(scorer := slow(top, body), Grants(write=[tmp_path]))
    seen, report = labels(forking, scorer)
    assert seen == [f"old {n}" for n in range(6)]
    assert {(row.printed, row.warnings) for row in report.rows} == {("loading\n", ())}
    assert (tmp_path / "runs").read_text() == ".."  # Once to time it, and once for the rest.
    (tmp_path / "word").write_text("new")
    assert labels(forking, scorer)[0] == [f"new {n}" for n in range(6)]


def test_a_stateless_scorer_with_a_large_table_is_forked_too(forking, monkeypatch):
    code = "T = {str(n): n for n in range(400_000)}\n"
    code += "def score(output): return {'seen': str(T[output])}"
    made, load = [], series.load_template
    monkeypatch.setattr(
        series, "load_template", lambda *a, **k: made.append(load(*a, **k)) or made[0]
    )
    assert labels(forking, CodeScorer(name="s", code=code, scores={"seen": "label"}))[0] == list(
        "012345"
    )
    assert [template.retired for template in made] == [True]


OBSTACLES = {
    "leaves a thread running": (
        "import threading; t = threading.Timer(99, print); t.start()",
        "t.is_alive()",
    ),
    "leaves a file open": ("f = open(os.__file__)", "f.read(3) == open(os.__file__).read(3)"),
    "writes files": ("with open('made', 'w'): pass", "os.path.exists('made')"),
    "calls monotonic()": ("def soon(): return time.monotonic() + 99\nend = soon()", "end > 0"),
    "calls a tool": (
        "from kiln import tools\ntry: three = tools.add(a=1, b=2)\nexcept Exception: three = ''",
        "three == '3'",
    ),
    "starts a program": ("os.system('true')", "True"),
    "draws a random number": ("import random; drawn = random.random()", "drawn < 1"),
    "random() in SQL": (
        "import sqlite3; db = sqlite3.connect(':memory:')",
        "bool(db.execute('select random()'))",
    ),
    "use the folder": ("here = os.getcwd()", "open(f'{here}/x', 'w').write('x') == 1"),
    "make links": ("", "os.symlink('a', 'b') is None"),
    "start programs": ("", "os.system('ln -s a b') == 0"),
}


@pytest.mark.parametrize("reason", OBSTACLES)
def test_a_top_level_that_forks_cannot_share_runs_for_each_row(forking, reason):
    top, check = OBSTACLES[reason]
    scorer = slow(
        top, f"return {{'seen': str({check})}}", tool_allowlist=["kiln_tool::add_numbers"]
    )
    seen, report = labels(forking, scorer)
    assert seen == ["True"] * 6
    [warning] = [warning for row in report.rows for warning in row.warnings]
    assert reason in warning and "top level takes" in warning and "reuse=True" in str(report)


def test_each_row_draws_its_own_random_number(runner):
    scorer = slow("import random; drawn = random.random()", "return {'seen': str(drawn)}")
    assert len(set(labels(runner, scorer)[0])) == 6


def test_below_the_full_level_the_report_says_what_the_setup_costs(runner):
    with Runner(confined=False) as portable:
        assert "cannot fork on this system" in str(
            labels(portable, slow("", "return {'seen': 'a'}"))[1]
        )


def test_an_output_file_never_gets_scores_from_a_kept_process_with_an_older_file(runner, tmp_path):
    code = f"word = open({str(tmp_path / 'word')!r}).read()\n"
    code += "def score(output): return {'seen': word}"
    scorer = CodeScorer(name="s", code=code, scores={"seen": "label"}, reuse=True)
    for word in ("old", "new"):
        (tmp_path / "word").write_text(word)
        runner.grant(scorer, Grants(read=[tmp_path / "word"]))
        report = runner.score_rows(scorer, ROWS, out=tmp_path / "out.jsonl", overwrite=True)
        assert {row.scores["seen"] for row in report.rows} == {word}
