"""The cluster that `--ray local` starts, in a process of its own."""

import contextlib
import json
import os
import socket
import subprocess
import sys

import psutil
import pytest

from kiln_core import KilnError
from kiln_core.cluster import connected
from kiln_sandbox.cleanup import has_exited
from tests.core.mcp.helpers import eventually
from tests.core.scoring.scorers import answers, scorer, write_jsonl


def test_it_scores_and_leaves_nothing_behind(project, tmp_path):
    project.scorers.save(scorer(task="Reply"))
    write_jsonl(rows := tmp_path / "rows.jsonl", answers(10))
    (home := tmp_path / "home").mkdir()
    words = ["score", project.folder, "exact", rows, "--ray", "local", "--json", "--trust"]
    command = psutil.Popen(
        [sys.executable, "-m", "kiln_nb", *words],
        stdout=subprocess.PIPE,
        env=os.environ | {"HOME": str(home), "TMPDIR": str(home)},
    )
    started = {}
    while command.poll() is None:
        with contextlib.suppress(psutil.Error):
            for child in command.children(recursive=True):
                started[child.pid] = child.cmdline() or started.get(child.pid, [])
            command.wait(0.2)
    assert json.loads(command.communicate()[0])["scores"]["exact"]["mean"] == 0.6

    arguments = {word for line in started.values() for word in line}
    (folder,) = {word.partition("=")[2] for word in arguments if word.startswith("--temp_dir=")}
    assert {word for word in arguments if word.startswith("--node_ip_address=")} == {
        "--node_ip_address=127.0.0.1"
    }
    assert not any(word.endswith("dashboard.py") for word in arguments)
    eventually(lambda: all(map(has_exited, started)))
    assert not os.path.exists(os.path.dirname(folder)) and os.listdir(home) == []


def test_a_wrong_address_is_refused_at_once(runner):
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{deaf.getsockname()[1]}"
        for wrong, message in [
            (address, "No Ray cluster answers"),
            (f"ray://{address}", "is not HOST:PORT"),
            (4, "ray is True or an address"),
        ]:
            with pytest.raises(KilnError, match=message):
                runner.score_rows(scorer(), answers(1), ray=wrong)


def test_a_ray_that_cannot_be_made_private_starts_nothing(monkeypatch):
    monkeypatch.delattr("ray._private.node.Node.start_api_server")
    monkeypatch.setattr("ray.init", lambda *_, **__: pytest.fail("It was started."))
    with pytest.raises(KilnError, match="cannot be started with this release"), connected():
        pass
