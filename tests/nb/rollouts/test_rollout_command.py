import json
import signal
import subprocess
import sys
import threading
from pathlib import Path

import pytest

from kiln_core import CodeScorer
from kiln_nb.cli import main
from tests.core.llm.model_server import ModelServer
from tests.core.mcp.helpers import eventually, make_tool
from tests.core.rollouts.samples import adds_dune, folder_of


@pytest.fixture
def server(tmp_path, monkeypatch):
    folder_of(tmp_path / "awm")
    monkeypatch.chdir(tmp_path)
    with ModelServer() as server:
        server.answer = adds_dune
        server.words = ["rollout", "awm", "--trust", "--model", "small", "--url", server.url]
        yield server


def test_ctrl_c_keeps_what_is_finished_for_a_later_comparison(server, tmp_path, capsys):
    released, out = threading.Event(), tmp_path / "good.jsonl"

    def answer(request):
        if len(server.requests) > 4:
            released.wait()
        return adds_dune(request)

    server.answer = answer
    words = [*server.words, "-k", "4", "--workers", "1", "--out", out, "--json"]
    command = subprocess.Popen([sys.executable, "-m", "kiln_nb", *words], stdout=subprocess.PIPE)
    try:
        eventually(lambda: len(server.requests) > 4)
        command.send_signal(signal.SIGINT)
        summary = json.loads(command.communicate()[0])
    finally:
        released.set()
    assert (command.returncode, summary["rows"], summary["endings"]) == (
        130,
        2,
        {"task_complete": 2},
    )

    server.answer = lambda _: "No."
    flags = "--param temperature=0 --min 0.5 --compare good.jsonl --html r.html --csv r.csv"
    assert main([*server.words, *flags.split(), "--trajectories", "t.jsonl", "--json"]) == 1
    summary = json.loads(capsys.readouterr().out)
    assert summary["failures"] == ["The mean of reward is 0, below 0.5."]
    assert summary["comparison"]["scores"]["reward"]["difference"]["mean"] == -1
    assert server.requests[-1].body["temperature"] == 0
    assert "Change from the baseline" in (tmp_path / "r.html").read_text()
    assert json.loads((tmp_path / "t.jsonl").read_text())["messages"][-1]["content"] == "No."


def test_questions_are_asked_with_tools_and_scored_again(server, project, monkeypatch, capsys):
    project.tools.save(make_tool("add_book", "def run(title): return 1", {"title": {}}))
    for name, test in (("exact", "output == reference_data['answer']"), ("never", "0")):
        code = f"def score(output, reference_data): return {{'{name}': float({test})}}"
        project.scorers.save(CodeScorer(name=name, code=code, task="Reply"))
    monkeypatch.setenv("OLLAMA_BASE_URL", server.url)
    monkeypatch.chdir(project.folder)
    Path("q.csv").write_text("question,answer\nAdd Dune.,Added.\nAnd again.,No.\n")
    words = "rollout --trust --model ollama:qwen3:8b --rows q.csv --column task_input=question"
    assert main(f"{words} --tools add_book --scorers exact --out a.jsonl --min 0.5".split()) == 0
    assert "2 calls in 2 answers" in capsys.readouterr().out
    assert server.requests[0].body["model"] == "qwen3:8b"

    words = "rollout --trust --rescore a.jsonl --scorers exact,never --min never=1 --json"
    assert main(words.split()) == 1
    summary = json.loads(capsys.readouterr().out)
    assert [score["mean"] for score in summary["scores"].values()] == [0.5, 0]
    assert summary["tool_use"]["tools"]["add_book"]["calls"] == 2 and len(server.requests) == 4


@pytest.mark.parametrize(
    ("flags", "said"),
    [
        ("--url localhost:8000", "must start with http"),
        ("--key-env sk-abc123", "NAME of the variable"),
        ("--out a.jsonl --trajectories a.jsonl", "its own file"),
        ("--compare absent.jsonl", "Cannot read"),
        ("--compare awm/gen_envs.jsonl", "not a saved report"),
        ("--tools add", "goes with --rows"),
        ("--min 2", "cannot reach 2"),
        ("--min exact=1", "the scores are reward"),
        ("--rescore a.jsonl", "leave out --model"),
        ("--param stream=true", "Leave it out"),
    ],
)
def test_a_mistake_costs_no_request(server, capsys, flags, said):
    assert main([*server.words, *flags.split()]) == 1
    errors = capsys.readouterr().err
    assert said in errors and "abc123" not in errors and not server.requests


def test_rescoring_refuses_a_flag_that_it_would_ignore(capsys):
    assert (
        main(["rollout", "--rescore", "a.jsonl", "--scorers", "exact", "--param", "temperature=0"])
        == 1
    )
    assert "leave out --param" in capsys.readouterr().err
