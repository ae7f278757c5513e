"""A loopback server that answers as the providers' API references say they do."""

import json
import threading
from dataclasses import dataclass
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

JUDGED = """\
import json
from kiln import tools

def score(output):
    return json.loads(
        tools.llm_judge(prompt="{{ o }}", input={"o": output}, model="gpt_4_1", provider="openai")
    )
"""


@dataclass
class Request:
    path: str
    headers: dict
    body: dict

    @property
    def prompt(self):
        content = self.body["messages"][-1]["content"]
        return content if isinstance(content, str) else content[-1].get("text")


def completion(text, finish_reason="stop", refusal=None, total_tokens=10):
    message = {"role": "assistant", "content": text, "refusal": refusal}
    return {
        "id": "chatcmpl-1",
        "object": "chat.completion",
        "created": 1,
        "model": "m",
        "choices": [{"index": 0, "message": message, "finish_reason": finish_reason}],
        "usage": {"prompt_tokens": 7, "completion_tokens": 3, "total_tokens": total_tokens},
    }


def calling(*calls, finish_reason="tool_calls", text=None, **fields):
    """A completion that makes calls, each given as (name, arguments) or (name, arguments, more)."""
    reply = completion(text, finish_reason)
    made = []
    for number, (name, arguments, *more) in enumerate(calls):
        written = arguments if isinstance(arguments, str) else json.dumps(arguments)
        function = {"name": name, "arguments": written}
        made.append(
            {"id": f"call_{number}", "type": "function", "function": function, **dict(*more)}
        )
    reply["choices"][0]["message"] |= {"tool_calls": made, **fields}
    return reply


def message(text, stop_reason="end_turn"):
    return {
        "id": "msg_1",
        "type": "message",
        "role": "assistant",
        "model": "m",
        "content": [
            {"type": "thinking", "thinking": "Let me see.", "signature": "s"},
            {"type": "text", "text": text},
        ],
        "stop_reason": stop_reason,
        "stop_sequence": None,
        "usage": {"input_tokens": 5, "cache_read_input_tokens": 2, "output_tokens": 3},
    }


def openai_error(status, text, code=None, **headers):
    return (
        status,
        {"error": {"message": text, "type": "error", "param": None, "code": code}},
        headers,
    )


def anthropic_error(status, kind, text, **headers):
    return status, {"type": "error", "error": {"type": kind, "message": text}}, headers


def llama_overflow():
    text = (
        "request (5000 tokens) exceeds the available context size (4096 tokens), try increasing it"
    )
    return 400, {"error": {"code": 400, "message": text, "type": "exceed_context_size_error"}}, {}


def gemini_error(status, kind, text):
    return status, [{"error": {"code": status, "message": text, "status": kind}}], {}


class ModelServer(ThreadingHTTPServer):
    """Gives the replies in `script`, then `answer(request)`.

    A reply is the answer's text, a whole body, or (status, body, headers).
    """

    request_queue_size = 128

    def __init__(self, tls=None):
        super().__init__(("127.0.0.1", 0), Handler)
        if tls:
            self.socket = tls.wrap_socket(self.socket, server_side=True)
        self.url = f"{'https' if tls else 'http'}://127.0.0.1:{self.server_port}"
        self.requests = []
        self.script = []
        self.answer = lambda request: f"You said: {request.prompt}"
        threading.Thread(target=self.serve_forever, args=[0.01], daemon=True).start()

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()


class Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        request = Request(self.path, {k.lower(): v for k, v in self.headers.items()}, body)
        self.server.requests.append(request)
        reply = self.server.script.pop(0) if self.server.script else self.server.answer(request)
        if isinstance(reply, str):
            reply = message(reply) if self.path.endswith("/messages") else completion(reply)
        status, body, headers = reply if isinstance(reply, tuple) else (200, reply, {})
        payload = json.dumps(body).encode()
        self.send_response(status)
        headers = {"content_type": "application/json", "content_length": len(payload), **headers}
        for name, value in headers.items():
            self.send_header(name.replace("_", "-"), str(value))
        self.end_headers()
        self.wfile.write(payload)

    def log_message(self, *_):
        pass
