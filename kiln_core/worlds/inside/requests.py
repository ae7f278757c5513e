"""Turn a tool call into a request to an ASGI app, with no socket between them."""

import asyncio
import json
from contextlib import suppress
from dataclasses import dataclass
from typing import Any
from urllib.parse import quote, urlencode

import msgspec
from jsonschema.exceptions import best_match

from kiln_core.worlds.inside.schemas import Operation


@dataclass
class Response:
    text: str = ""
    status: int | None = None
    """None if the call was refused before it reached the app."""
    error: Exception | None = None
    """What the endpoint raised. The agent sees only the text."""

    @property
    def is_error(self) -> bool:
        return self.status is None or self.status >= 400


async def call(
    app: Any, operation: Operation, arguments: dict[str, Any], state: dict[str, Any]
) -> Response:
    """The text is worded as strands-env words it."""
    if problem := best_match(operation.validator.iter_errors(arguments)):
        return Response(f"Input validation error: {problem.message}")
    response = await _exchange(app, *_request(operation, arguments, state))
    if response.is_error:
        status, body = response.status, response.text
        response.text = f"Error calling {operation.name}. Status code: {status}. Response: {body}"
    else:
        with suppress(ValueError):
            response.text = indented(json.loads(response.text))
    return response


def indented(value: Any) -> str:
    """Before Python 3.14, `json` indents several times more slowly than it encodes."""
    try:
        return msgspec.json.format(json.dumps(value, ensure_ascii=False), indent=2)
    except (msgspec.DecodeError, UnicodeError):  # It holds NaN, or half a surrogate pair.
        return json.dumps(value, indent=2, ensure_ascii=False)


def _request(
    operation: Operation, arguments: dict[str, Any], state: dict[str, Any]
) -> tuple[dict[str, Any], bytes]:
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
    return scope, body


def _in_query(value: Any) -> str:
    if isinstance(value, bool):
        return str(value).lower()
    return "" if value is None else str(value)


async def _exchange(app: Any, scope: dict[str, Any], body: bytes) -> Response:
    response, chunks, finished = Response(status=500), [], asyncio.Event()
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
    response.text = b"".join(chunks).decode(errors="replace")
    return response
