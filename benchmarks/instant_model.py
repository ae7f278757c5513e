"""A loopback model that answers at once: it calls `add` on the question's numbers, then repeats it.

Run as a program, it prints its port and serves OpenAI's Chat Completions API.
"""

import asyncio
import json
import re
import subprocess
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress


@contextmanager
def instant_model() -> Iterator[str]:
    """Serve the model from a process of its own, and give its address."""
    with subprocess.Popen([sys.executable, __file__], stdout=subprocess.PIPE) as server:
        try:
            yield f"http://127.0.0.1:{int(server.stdout.readline())}/v1"
        finally:
            server.kill()


def completion(request: dict) -> dict:
    last = request["messages"][-1]
    message = {"role": "assistant", "content": last["content"]}
    if last["role"] != "tool":
        a, b = map(int, re.findall(r"\d+", last["content"]))
        function = {"name": "add", "arguments": json.dumps({"a": a, "b": b})}
        call = {"id": "call_1", "type": "function", "function": function}
        message |= {"content": None, "tool_calls": [call]}
    reason = "stop" if message["content"] else "tool_calls"
    return {
        "id": "1",
        "object": "chat.completion",
        "created": 1,
        "model": request["model"],
        "choices": [{"index": 0, "message": message, "finish_reason": reason}],
        "usage": {"prompt_tokens": 50, "completion_tokens": 10, "total_tokens": 60},
    }


async def answer(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
    with suppress(asyncio.IncompleteReadError, ConnectionError):
        while head := await reader.readuntil(b"\r\n\r\n"):
            length = int(re.search(rb"(?i)content-length: (\d+)", head)[1])
            body = json.dumps(completion(json.loads(await reader.readexactly(length)))).encode()
            headers = b"Content-Type: application/json\r\nContent-Length: %d" % len(body)
            writer.write(b"HTTP/1.1 200 OK\r\n%s\r\n\r\n%s" % (headers, body))
    writer.close()


async def serve() -> None:
    server = await asyncio.start_server(answer, "127.0.0.1", 0)
    print(server.sockets[0].getsockname()[1], flush=True)
    await server.serve_forever()


if __name__ == "__main__":
    asyncio.run(serve())
