"""Turn a tool call into a request to an ASGI app, with no socket between them."""

import asyncio
import json
from dataclasses import dataclass
from typing import Any
from urllib.parse import quote, urlencode

from kiln_core.worlds.inside.schemas import Operation


@dataclass
class Response:
    status: int = 500
    body: bytes = b""
    error: Exception | None = None
    """What the endpoint raised. The agent sees only the status and the body."""


async def request(
    app: Any, operation: Operation, arguments: dict[str, Any], state: dict[str, Any]
) -> Response:
    given: dict[str, dict[str, Any]] = {"path": {}, "query": {}, "header": {}, "body": {}}
    for name, value in arguments.items():
        given[operation.places.get(name, "body")][name] = value
    path = operation.path
    if given["path"]:
        path = path.format_map(given["path"])
    query = [
        (name, _in_query(item))
        for name, value in given["query"].items()
        for item in (value if isinstance(value, list) else [value])
    ]
    body = json.dumps(given["body"]).encode() if given["body"] else b""
    headers = {"host": "apiserver", "accept": "*/*", **given["header"]}
    if body:
        headers |= {"content-type": "application/json", "content-length": len(body)}
    scope = {
        "type": "http",
        "asgi": {"version": "3.0", "spec_version": "2.4"},
        "http_version": "1.1",
        "method": operation.method,
        "scheme": "http",
        "root_path": "",
        "path": path,
        "raw_path": quote(path, errors="replace").encode(),
        "query_string": urlencode(query, errors="replace").encode(),
        "headers": [(name.lower().encode(), str(text).encode()) for name, text in headers.items()],
        "server": ("apiserver", 80),
        "client": ("127.0.0.1", 0),
        "state": dict(state),
    }
    return await _exchange(app, scope, body)


def _in_query(value: Any) -> str:
    if isinstance(value, bool):
        return str(value).lower()
    return "" if value is None else str(value)


async def _exchange(app: Any, scope: dict[str, Any], body: bytes) -> Response:
    response, chunks, finished = Response(), [], asyncio.Event()
    unread = [{"type": "http.request", "body": body}]

    async def receive() -> dict[str, Any]:
        if unread:
            return unread.pop()
        await finished.wait()
        return {"type": "http.disconnect"}

    async def send(message: dict[str, Any]) -> None:
        if message["type"] == "http.response.start":
            response.status = message["status"]
        elif message["type"] == "http.response.body":
            chunks.append(message.get("body", b""))
            if not message.get("more_body"):
                finished.set()

    try:
        await app(scope, receive, send)
    except Exception as error:
        response.error = error
    response.body = b"".join(chunks)
    return response
