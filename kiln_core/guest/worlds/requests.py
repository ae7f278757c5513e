"""Turn a tool call into a request to an ASGI app, with no socket between them."""

import asyncio
import json
import re
from contextlib import suppress
from dataclasses import dataclass
from typing import Any
from urllib.parse import quote, urlencode

import msgspec
from jsonschema.exceptions import best_match
from starlette.convertors import PathConvertor, StringConvertor, register_url_convertor

from kiln_core.guest.worlds.openapi import Operation, Target

# A path argument that is empty or holds a slash would reach another route, or none. These stand
# in for the two while the request is routed. Unicode sets them aside for such internal use.
_SLASH, _EMPTY = "\ufdd0", "\ufdd1"
_CHARSET = re.compile(r'charset="?([\w.:-]+)')


class _SegmentConvertor(StringConvertor):
    """A convertor that gives an endpoint a path argument as the caller wrote it."""

    def convert(self, value: str) -> str:
        return value.replace(_SLASH, "/").replace(_EMPTY, "")


class _RestOfPathConvertor(_SegmentConvertor):
    """A convertor that gives an endpoint a `{name:path}` argument as the caller wrote it."""

    regex = PathConvertor.regex

    def to_string(self, value: str) -> str:
        return str(value)


register_url_convertor("str", _SegmentConvertor())
register_url_convertor("path", _RestOfPathConvertor())


@dataclass
class Response:
    """What an endpoint answered."""

    text: str = ""
    is_json: bool = False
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
    """Call an endpoint. The text of the response is worded as strands-env words it."""
    arguments = {operation.renamed.get(name, name): value for name, value in arguments.items()}
    if problem := best_match(operation.validator.iter_errors(arguments)):
        return Response(f"Input validation error: {problem.message}")
    response = await _exchange(app, *_request(operation, arguments, state))
    if response.is_error:
        status, body = response.status, response.text
        response.text = f"Error calling {operation.name}. Status code: {status}. Response: {body}"
    elif response.is_json:
        response.text = indented(response.text)
    return response


def indented(text: str) -> str:
    """Indent JSON text, and leave its numbers and strings as they are written."""
    try:
        return msgspec.json.format(text, indent=2)
    except (msgspec.DecodeError, UnicodeError, RecursionError):
        return text


def _request(
    operation: Operation, arguments: dict[str, Any], state: dict[str, Any]
) -> tuple[dict[str, Any], bytes]:
    given: dict[str, dict[str, Any]] = {
        place: {} for place in ("path", "query", "header", "field", "body")
    }
    for key, value in arguments.items():
        place, name = operation.targets.get(key) or Target("field", key)
        given[place][name] = value
    path = operation.path
    if given["path"]:
        path = path.format_map({name: _in_path(value) for name, value in given["path"].items()})
    headers = {"host": "apiserver", "accept": "*/*", **given["header"]}
    body = b""
    if operation.is_form:
        body = _form_encoded(given["field"])
        headers["content-type"] = "application/x-www-form-urlencoded"
    elif given["body"] or given["field"] or operation.needs_body:
        body = json.dumps(given["body"].get("body", given["field"])).encode()
        headers["content-type"] = "application/json"
    if body:
        headers["content-length"] = len(body)
    scope = {
        "type": "http",
        "asgi": {"version": "3.0", "spec_version": "2.4"},
        "http_version": "1.1",
        "method": operation.method,
        "scheme": "http",
        "root_path": "",
        "path": path,
        "raw_path": quote(_SegmentConvertor().convert(path), errors="replace").encode(),
        "query_string": _form_encoded(given["query"]),
        "headers": [(name.lower().encode(), str(text).encode()) for name, text in headers.items()],
        "server": ("apiserver", 80),
        "client": ("127.0.0.1", 0),
        "state": dict(state),
    }
    return scope, body


def _in_path(value: Any) -> str:
    return _as_text(value).replace("/", _SLASH) or _EMPTY


def _form_encoded(values: dict[str, Any]) -> bytes:
    """Encode a query or a form. Neither has a null, so None is left out."""
    pairs = [
        (name, _as_text(item))
        for name, value in values.items()
        for item in (value if isinstance(value, list) else [value])
        if item is not None
    ]
    return urlencode(pairs, errors="replace").encode()


def _as_text(value: Any) -> str:
    return value if isinstance(value, str) else json.dumps(value)


async def _exchange(app: Any, scope: dict[str, Any], body: bytes) -> Response:
    response, chunks, finished = Response(status=500), [], asyncio.Event()
    headers: dict[bytes, bytes] = {}
    unread = [{"type": "http.request", "body": body}]

    async def receive() -> dict[str, Any]:
        if unread:
            return unread.pop()
        await finished.wait()
        return {"type": "http.disconnect"}

    async def send(message: dict[str, Any]) -> None:
        if message["type"] == "http.response.start":
            response.status = message["status"]
            headers.update(message.get("headers", ()))
        elif message["type"] == "http.response.body":
            chunks.append(message.get("body", b""))
            if not message.get("more_body"):
                finished.set()

    try:
        await app(scope, receive, send)
    except Exception as error:
        response.error = error
    content, content_type = b"".join(chunks), headers.get(b"content-type", b"").decode("latin-1")
    response.is_json = content_type.partition(";")[0].strip().endswith(("/json", "+json"))
    response.text = content.decode(errors="replace")
    if charset := _CHARSET.search(content_type):
        with suppress(LookupError):
            response.text = content.decode(charset[1], errors="replace")
    return response
