"""Word the error for a line of input that the SDK would drop without an answer."""

import json
import re
from contextlib import suppress
from typing import Any

from mcp.types import INVALID_PARAMS, INVALID_REQUEST, PARSE_ERROR, JSONRPCRequest
from pydantic import ValidationError

RequestId = int | str
_STRING = rb'"[^"\\]*+(?:\\.[^"\\]*+)*+"?'
_TOKEN = re.compile(rb"[][{}]|(%b)(\s*:\s*)?" % _STRING, re.DOTALL)
_ID = re.compile(rb"%b|-?\d{1,100}(?![\d.eE])" % _STRING, re.DOTALL)


class BadMessage(Exception):
    """A line is not a message that can be served. `reply` is the JSON-RPC error to send."""

    def __init__(self, id: RequestId | None, code: int, message: str) -> None:
        self.reply = json.dumps(
            {"jsonrpc": "2.0", "id": id, "error": {"code": code, "message": message}}
        )


def request_id(line: bytes) -> RequestId | None:
    """Return the id of a request, or None for a notification or a response, which get no answer.

    Raises BadMessage for anything else.
    """
    try:
        return JSONRPCRequest.model_validate_json(line).id
    except ValidationError as error:
        problem = error.errors(include_input=False)[0]
    members = _member_positions(line)
    is_json = problem["type"] != "json_invalid"
    is_notification = b'"method"' in members and b'"id"' not in members
    is_response = b'"method"' not in members and members.keys() & {b'"result"', b'"error"'}
    if is_json and (is_notification or is_response):
        return None
    id = _id_at(line, members[b'"id"']) if b'"id"' in members else None
    if not is_json:
        raise BadMessage(id, PARSE_ERROR, problem["msg"])
    if not problem["loc"]:
        raise BadMessage(id, INVALID_REQUEST, "A message must be one JSON object, not a batch.")
    member = problem["loc"][0]
    code = INVALID_PARAMS if member == "params" else INVALID_REQUEST
    raise BadMessage(id, code, f"{member}: {problem['msg']}.")


def _member_positions(line: bytes) -> dict[bytes, int]:
    """Return where each member's value starts in a JSON object, even a broken or very deep one."""
    positions, depth = {}, 0
    for token in _TOKEN.finditer(line):
        if token[1] is None:
            depth += 1 if token[0] in b"[{" else -1
        elif token[2] and depth == 1:
            positions[token[1]] = token.end()
    return positions


def _id_at(line: bytes, position: int) -> Any:
    with suppress(ValueError):
        return json.loads(found[0]) if (found := _ID.match(line, position)) else None
    return None
