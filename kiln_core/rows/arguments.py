"""Convert a row's cell, or a caller's value, to the form that a scorer's argument takes."""

import json
import reprlib
from collections.abc import Mapping
from numbers import Real
from typing import Any

import msgspec

ARGUMENTS = ("output", "trace", "task_input", "reference_data")


class BadArgument(ValueError):
    """One row's value cannot be given to a scorer."""


def checked(name: str, value: Any) -> Any:
    """Return a value in the form that the argument of this name takes."""
    if name in ("output", "task_input"):
        return value if type(value) is str else _text(name, value)
    if is_empty(value):
        return None
    value = _parsed(name, value) if isinstance(value, str) else sendable(name, value)
    if name == "trace" and not isinstance(value, list | tuple | None):
        raise BadArgument(f"trace must be a list of messages, and it is {reprlib.repr(value)}.")
    return value


def is_empty(value: Any) -> bool:
    if value is None or type(value).__name__ in ("NAType", "NaTType"):
        return True
    return isinstance(value, Real) and value != value


def _text(name: str, value: Any) -> str:
    if is_empty(value):
        return ""
    if isinstance(value, str):
        return str.__str__(value)
    if isinstance(value, Mapping | list):  # Kiln keeps a structured task's values as JSON text.
        return json.dumps(sendable(name, value), ensure_ascii=False)
    raise BadArgument(
        f"{name} must be text, and it is the {type(value).__name__} {reprlib.repr(value)}. "
        "Put it in quotes, or read the column as text."
    )


def _parsed(name: str, text: str) -> Any:
    opening = text.lstrip()[:1]
    if not opening or text == "null":
        return None
    if opening not in "[{":
        return str.__str__(text)
    try:
        return json.loads(text)
    except (ValueError, RecursionError) as error:
        raise BadArgument(
            f"{name} is not valid JSON ({error}): {reprlib.repr(text)}. "
            "Write that column with json.dumps."
        ) from None


def _unwrap(value: Any) -> Any:
    for method in ("tolist", "model_dump", "isoformat"):
        if hasattr(value, method):
            return getattr(value, method)()
    return dict(value) if isinstance(value, Mapping) else str(value)


def sendable(name: str, value: Any) -> Any:
    try:
        return msgspec.to_builtins(value, builtin_types=(bytes,), enc_hook=_unwrap)
    except (TypeError, ValueError, RecursionError) as error:
        raise BadArgument(f"{name} cannot be sent to the sandbox: {error}.") from None
