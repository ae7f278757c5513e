import json
import signal
import subprocess
import sys
import threading

import pytest

from kiln_nb.cli import main
from tests.core.llm.model_server import ModelServer
from tests.core.mcp.helpers import eventually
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


@pytest.mark.parametrize(
    ("flags", "said"),
    [
        ("--url localhost:8000", "must start with http"),
        ("--key-env sk-abc123", "NAME of the variable"),
        ("--out a.jsonl --trajectories a.jsonl", "its own file"),
        ("--compare absent.jsonl", "Cannot read"),
        ("--compare awm/gen_envs.jsonl", "Line 1 of"),
        ("--param stream=true", "Leave it out"),
    ],
)
def test_a_mistake_costs_no_request(server, capsys, flags, said):
    assert main([*server.words, *flags.split()]) == 1
    errors = capsys.readouterr().err
    assert said in errors and "abc123" not in errors and not server.requests
