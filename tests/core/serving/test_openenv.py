"""OpenEnv's client, verifiers and Inspect AI, each in an environment of its own.

One tour with OpenEnv's client always runs. The rest take minutes, and need TRAINERS=1.
"""

import json
import os
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path

import psutil
import pytest

import dev
from tests.core.llm.model_server import Handler, ModelServer, calling, completion
from tests.core.mcp.helpers import eventually
from tests.core.serving.desk import desk_project

pytestmark = pytest.mark.timeout(1200)
slow = pytest.mark.skipif(not os.environ.get("TRAINERS"), reason="set TRAINERS=1 to run")
ROOT, PEERS = Path(__file__).parents[3], Path(__file__).parent / "peers"


@pytest.fixture(autouse=True)
def offline(monkeypatch, tmp_path):
    for name in ("HF_HUB_OFFLINE", "HF_HUB_DISABLE_TELEMETRY", "DO_NOT_TRACK"):
        monkeypatch.setenv(name, "1")
    monkeypatch.setenv("GRADIO_ANALYTICS_ENABLED", "False")
    monkeypatch.setenv("FASTMCP_CHECK_FOR_UPDATES", "off")
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    # verifiers would download uv if it found none, and uv a Python.
    monkeypatch.setenv("PATH", str(Path(sys.executable).parent), prepend=os.pathsep)
    monkeypatch.setenv("UV_PYTHON_DOWNLOADS", "never")
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def model(monkeypatch):
    with ModelServer() as server:
        monkeypatch.setenv("OPENAI_BASE_URL", server.url)
        monkeypatch.setenv("OPENAI_API_KEY", "not-a-real-key")
        yield server


@pytest.fixture(scope="module")
def openenv(tmp_path_factory):
    """A Python with our openenv extra. Compiling its 200 packages would take most of the time."""
    environment = tmp_path_factory.mktemp("openenv")
    dev.run("uv", "venv", "-q", "-p", sys.executable, environment)
    dev.run("uv", "pip", "install", "-q", "-p", environment, "-e", ".[openenv]")
    return dev.python_of(environment)


@contextmanager
def serving(python, folder, *flags):
    command = [python, "-m", "kiln_nb", "serve", desk_project(folder).folder]
    with subprocess.Popen([*command, "--openenv", *flags], stdout=subprocess.PIPE) as server:
        try:
            yield server.stdout.readline().decode().strip(), psutil.Process(server.pid)
        finally:
            server.terminate()
    assert server.returncode == 0


def run(python, script, *arguments):
    printed = subprocess.check_output([python, "-P", script, *arguments], text=True)
    return json.loads(printed.splitlines()[-1])


def recipe(path, containing):
    """Write the manual's block that holds these words to a file."""
    blocks = (ROOT / "docs/openenv.md").read_text("utf-8").split("```")[1::2]
    path.write_text(next(b for b in blocks if containing in b).partition("\n")[2], "utf-8")
    return path


def test_openenvs_clients_talk_to_a_simulated_user(openenv, tmp_path, model):
    model.script = ["A seat, please.", "Cy.", "###STOP###"]
    with serving(openenv, tmp_path, "--user", "openai:person") as (url, _):
        seen = run(openenv, PEERS / "openenv_client.py", "tour", url)
    assert "SECRET" not in json.dumps(seen) and "SECRET" in json.dumps(model.requests[0].body)
    assert [task["task"] for task in seen["tasks"]] == [
        f"desk/booked#{name}" for name in ("ada", "bo", "cy")
    ]
    assert (seen["reset"]["prompt"], seen["reply"]["result"]) == ("A seat, please.", "Cy.")
    assert seen["rewards"] == [None, None, 1] and seen["state"]["step_count"] == 3
    assert "gives no reward" in seen["broken"] and "not colour" in seen["misspelt"]
    assert seen["mcp_tools"] == ["book", "transfer", "crash", "answer_user"]


@slow
def test_sessions_are_limited_and_idle_ones_are_freed(openenv, tmp_path):
    with serving(openenv, tmp_path, "--max-sessions", "2", "--idle-timeout", "10") as (url, _):
        seen = run(openenv, PEERS / "openenv_client.py", "limits", url)
    assert seen["when_full"] and not seen["after_idling"]


@slow
def test_the_manuals_example(openenv, tmp_path, monkeypatch):
    with serving(openenv, tmp_path) as (url, _):
        monkeypatch.setenv("KILN_URL", url)
        assert run(openenv, recipe(tmp_path / "example.py", "GenericEnvClient")) == 1


@slow
def test_two_hundred_sessions_lose_nothing_and_leave_nothing(openenv, tmp_path):
    with serving(openenv, tmp_path) as (url, server):
        run(openenv, PEERS / "openenv_client.py", "crowd", url, "4")
        before = len(server.children(recursive=True)), server.num_fds(), server.num_threads()
        seen = run(openenv, PEERS / "openenv_client.py", "crowd", url, "200")
        assert seen == [[[[f"n{n}"]], 0] if n % 2 else [[["Ada"]], 1] for n in range(200)]

        def is_as_before():  # The sandbox keeps a few spare processes ready.
            now = len(server.children(recursive=True)), server.num_fds(), server.num_threads()
            return all(n <= b + more for n, b, more in zip(now, before, (8, 48, 8), strict=True))

        eventually(is_as_before)
        children = server.children(recursive=True)
    assert not psutil.wait_procs(children, timeout=30)[1]


class Streaming(Handler):
    """Sends the script's next text as server-sent events, which verifiers asks for."""

    def do_POST(self):
        self.server.requests.append(self.rfile.read(int(self.headers["Content-Length"])).decode())
        chunk = completion(self.server.script.pop(0)) | {"object": "chat.completion.chunk"}
        chunk["choices"][0]["delta"] = chunk["choices"][0].pop("message")
        self.send_response(200)
        self.send_header("Content-Type", "text/event-stream")
        self.end_headers()
        self.wfile.write(f"data: {json.dumps(chunk)}\n\ndata: [DONE]\n\n".encode())


@slow
def test_verifiers_taskset(openenv, tmp_path, model):
    model.RequestHandlerClass = Streaming

    def action(tool, **arguments):
        return json.dumps({"type": "call_tool", "tool_name": tool, "arguments": arguments})

    model.script = [action("book", name="Ada"), action("answer_user", text="Done.")]
    with serving(openenv, tmp_path) as (url, _):
        file = recipe(tmp_path / "eval.toml", "env.taskset")
        file.write_text(file.read_text().replace("KILN_URL", url).replace("MODEL_URL", model.url))
        assert run(dev.peer_python("verifiers"), PEERS / "verifiers_eval.py", file) == 1
    first = model.requests[0]
    assert "Book a seat for Ada." in first and "answer_user" in first


@slow
def test_the_recipe_for_inspect(openenv, tmp_path, model):
    def agent(request):
        asked = request.body["messages"][-1]
        is_for_ada = asked["role"] == "user" and "Ada" in asked["content"]
        return calling(("book", {"name": "Ada"})) if is_for_ada else "Done."

    model.answer = agent
    with serving(openenv, tmp_path) as (url, _):
        task = recipe(tmp_path / "kiln_task.py", "inspect_ai")
        scores = run(dev.peer_python("inspect"), PEERS / "inspect_eval.py", task, url)
    assert scores == {"desk/booked#ada": 1, "desk/booked#bo": 0}
