"""Run notebooks, or the Python blocks of Markdown pages, each on a new kernel.

This file is copied to each system and run by its Python, so it imports nothing of the checkout.
"""

import json
import os
import re
import sys
import threading
import time
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import nbformat
from nbclient import NotebookClient
from nbclient.exceptions import CellExecutionError


class LetterCounter(BaseHTTPRequestHandler):
    """A stand-in for the README's model, which calls the tool and then repeats its result."""

    def do_POST(self) -> None:
        request = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        last = request["messages"][-1]
        if last["role"] == "tool":
            message, reason = {"content": f"There are {last['content']}."}, "stop"
        else:
            asked = re.findall(r"(\w)'s are in (\w+)", last["content"])[0]
            arguments = json.dumps({"letter": asked[0], "word": asked[1]})
            function = {"name": request["tools"][0]["function"]["name"], "arguments": arguments}
            call = {"id": "call_1", "type": "function", "function": function}
            message, reason = {"tool_calls": [call]}, "tool_calls"
        choice = {"message": {"role": "assistant", **message}, "finish_reason": reason}
        self.send_response(200)
        self.end_headers()
        self.wfile.write(json.dumps({"choices": [choice]}).encode())

    def log_message(self, *_: object) -> None:
        pass


@contextmanager
def environment_for(page: Path) -> Iterator[dict[str, str]]:
    """Yield the kernel's variables. For the README, they lead to a model on loopback."""
    if page.name != "README.md":
        yield dict(os.environ)
        return
    with ThreadingHTTPServer(("127.0.0.1", 0), LetterCounter) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        try:
            address = f"http://127.0.0.1:{server.server_port}"
            yield os.environ | {"OLLAMA_BASE_URL": address, "no_proxy": "127.0.0.1"}
        finally:
            server.shutdown()


def python_blocks(page: Path) -> list[str]:
    return re.findall(r"^```python\n(.*?)^```", page.read_text("utf-8"), re.MULTILINE | re.DOTALL)


def execute(page: Path, folder: Path, seconds_a_cell: int = 150) -> nbformat.NotebookNode:
    """Raise unless exactly those cells fail that are tagged as failing on purpose."""
    if page.suffix == ".ipynb":
        notebook = nbformat.read(page, as_version=4)
    else:
        cells = [nbformat.v4.new_code_cell(block.rstrip()) for block in python_blocks(page)]
        notebook = nbformat.v4.new_notebook(cells=cells)
    client = NotebookClient(
        notebook,
        timeout=seconds_a_cell,
        startup_timeout=seconds_a_cell,
        kernel_name="python3",
        extra_arguments=["--log-level=ERROR"],
    )
    with environment_for(page) as variables:
        client.execute(cwd=str(folder), env=variables)
    for cell in notebook.cells:
        has_raised = any(output.output_type == "error" for output in cell.get("outputs", ()))
        assert has_raised == ("raises-exception" in cell.metadata.get("tags", ())), cell.source
    return notebook


def main(*names: str) -> int:
    failures = 0
    for page in map(Path, names):
        started = time.monotonic()
        try:
            nbformat.write(execute(page, page.parent, 400), page.with_suffix(".ran.ipynb"))
            verdict = "passed"
        except (CellExecutionError, AssertionError, TimeoutError, RuntimeError) as error:
            print(re.sub(r"\x1b\[[0-9;]*m", "", str(error)))
            verdict, failures = "FAILED", failures + 1
        print(f"{page.name} {verdict} in {time.monotonic() - started:.0f} s", flush=True)
    return failures


if __name__ == "__main__":
    warnings.filterwarnings("ignore", "Proactor event loop")  # pyzmq's, on every Windows.
    sys.exit(main(*sys.argv[1:]))
