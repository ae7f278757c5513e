"""Remote servers that restart, fail or go down, answering as servers on various SDKs do."""

import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from types import SimpleNamespace

import pytest

from kiln_core.mcp.errors import ServerUnavailable
from kiln_sandbox.surface import ToolCallError
from tests.core.mcp.plain_server import answer

TYPED = SimpleNamespace(from_disk=False, used=set())


def rpc_error(code, message):
    return json.dumps({"jsonrpc": "2.0", "id": None, "error": {"code": code, "message": message}})


class Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        server = self.server
        request = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        method, session = request["method"], self.headers["Mcp-Session-Id"]
        if method == "initialize":
            server.sessions.add(session := str(server.opened))
            server.opened += 1
        if session and session not in server.sessions:
            return self.reply(*server.refusal)
        if "id" not in request:
            return self.reply(202, "")
        if method == "tools/call":
            if server.failures:
                return self.reply(*server.failures.pop())
            server.ran.append(request["params"]["arguments"]["text"])
        reply = {"jsonrpc": "2.0", "id": request["id"], **answer(method, request.get("params"))}
        return self.reply(200, json.dumps(reply), session)

    def reply(self, status, body, session=None):
        self.send_response(status)
        self.send_header("Content-Type", "application/json" if "{" in body else "text/plain")
        self.send_header("Content-Length", str(len(body)))
        if session:
            self.send_header("Mcp-Session-Id", session)
        self.end_headers()
        self.wfile.write(body.encode())

    def log_message(self, *_):
        pass


class Remote(ThreadingHTTPServer):
    request_queue_size = 64

    def __init__(self, port=0):
        super().__init__(("127.0.0.1", port), Handler)
        self.sessions, self.opened, self.ran, self.failures = set(), 0, [], []
        self.refusal = 404, ""
        threading.Thread(target=self.serve_forever, args=[0.01], daemon=True).start()

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()


def echo_on(remote, runner):
    """Add the server, and return a function that starts a call of its `echo`."""
    url = f"http://127.0.0.1:{remote.server_port}/mcp"
    echo = runner.catalog.servers.add("far", {"url": url}).tools[0]
    return lambda text: echo.invoke({"text": text}, TYPED)


@pytest.mark.parametrize(
    "refusal",
    [
        (404, rpc_error(-32001, "Session not found")),
        (404, rpc_error(-32000, "Not found")),
        (404, ""),
        (400, rpc_error(-32000, "Bad Request: Server not initialized")),
        (400, rpc_error(-32001, "Unknown")),
        (400, "Bad Request: No valid session ID provided"),
    ],
)
def test_a_forgotten_session_is_renewed_once_and_each_call_runs_once(runner, refusal):
    with Remote() as remote:
        echo, remote.refusal = echo_on(remote, runner), refusal
        remote.sessions.clear()
        calls = [echo(text) for text in "abcdef"]
        assert [call.result(60) for call in calls] == sorted(remote.ran) == list("abcdef")
        remote.sessions.clear()
        (status,) = runner.catalog.servers.statuses(connect=True)
        assert status.tools and not status.problem and remote.opened == 3


@pytest.mark.parametrize(
    ("failure", "kind", "words", "sessions"),
    [
        ((400, rpc_error(-32602, "No such colour")), ToolCallError, "-32602.*No such colour", 1),
        ((413, "<html>Too large</html>"), ToolCallError, "HTTP 413", 1),
        ((503, "<html>Back soon</html>"), ServerUnavailable, "failing or busy: HTTP 503", 1),
        ((401, ""), ServerUnavailable, "credentials: HTTP 401", 2),
    ],
)
def test_another_failure_is_told_and_not_sent_again(runner, failure, kind, words, sessions):
    with Remote() as remote:
        echo = echo_on(remote, runner)
        remote.failures.append(failure)
        with pytest.raises(kind, match=words):
            echo("a").result(60)
        assert echo("b").result(60) == "b"
        assert (remote.ran, remote.opened) == (["b"], sessions)


def test_a_server_that_is_down_is_said_to_be_and_is_used_again_when_it_is_back(runner):
    with Remote() as remote:
        echo = echo_on(remote, runner)
    for _ in range(2):
        with pytest.raises(ServerUnavailable, match=r"'far' is down.*nothing was sent"):
            echo("a").result(60)
    with Remote(remote.server_port):
        assert echo("b").result(60) == "b"
