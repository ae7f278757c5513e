"""JSON Schema checks. A schema may come from anyone's files, so none may fetch anything."""

import json
import re
from collections.abc import Mapping
from functools import cache, lru_cache
from typing import Any, NoReturn

import jsonschema_rs

from kiln_sandbox.inside.values import BadResult, to_text

_SCALARS = {str, int, float, bool, type(None)}
_MOST_PROBLEMS = 5
_PATTERN_SECONDS = 1


def _never_fetch(uri: str) -> NoReturn:
    raise ValueError("references outside the schema are not followed")


class _PythonPattern:
    """`pattern` as Kiln reads it, in Python's dialect, but with an end to backtracking."""

    def __init__(self, parent_schema: object, pattern: str, schema_path: object) -> None:
        import regex

        self.pattern = regex.compile(pattern)

    def validate(self, value: object) -> None:
        if isinstance(value, str) and not self.pattern.search(value, timeout=_PATTERN_SECONDS):
            raise ValueError(f"{json.dumps(value)} does not match {self.pattern.pattern}")


def _is_python_pattern(text: str) -> bool:
    try:
        return bool(re.compile(text))
    except (re.error, OverflowError):
        return False


@cache
def _schema_of_schemas() -> jsonschema_rs.Draft202012Validator:
    formats = {"regex": _is_python_pattern, "uri": _anything, "uri-reference": _anything}
    return jsonschema_rs.Draft202012Validator(
        {"$ref": "https://json-schema.org/draft/2020-12/schema"},
        validate_formats=True,
        formats=formats,
    )


def _anything(text: str) -> bool:
    return True


@lru_cache(maxsize=2048)
def _validator(schema: str) -> jsonschema_rs.Draft202012Validator:
    return jsonschema_rs.Draft202012Validator(
        json.loads(schema),
        validate_formats=False,
        retriever=_never_fetch,
        keywords={"pattern": _PythonPattern},
    )


def _worded(error: jsonschema_rs.ValidationError) -> str:
    steps = (f"[{step}]" if isinstance(step, int) else f".{step}" for step in error.instance_path)
    place = "".join(steps).lstrip(".")
    message = error.message
    if len(message) > 400:  # It starts with the value, and ends with what is wrong.
        message = f"{message[:150].rpartition(' ')[0]} ... {message[-200:].partition(' ')[2]}"
    return f"{place}: {message}" if place else message


def schema_problem(schema: Any) -> str | None:
    """Why this is not a valid Draft 2020-12 schema, if it is not."""
    try:
        json.dumps(schema, allow_nan=False)
        return next(map(_worded, _schema_of_schemas().iter_errors(schema)), None)
    except (TypeError, ValueError, RecursionError) as error:
        return str(error)


def argument_problem(schema: Any, arguments: Any) -> str | None:
    """What is wrong with these arguments, naming each parameter. Nothing is coerced."""
    try:
        validator = _validator(json.dumps(schema))
    except (TypeError, ValueError, RecursionError) as error:
        return f"the schema cannot be used: {getattr(error, 'message', error)}"
    try:
        if validator.is_valid(arguments):
            return None
        errors = zip(range(_MOST_PROBLEMS), validator.iter_errors(arguments), strict=False)
        return "; ".join(_worded(error) for _, error in errors)
    except ValueError as error:
        return f"the arguments cannot be checked: {error}"


def as_json(arguments: Mapping[str, Any]) -> dict[str, Any]:
    """The arguments as a model would have sent them. Raises BadResult."""
    if not isinstance(arguments, Mapping):
        raise BadResult(f"arguments are a dict of names and values, not {type(arguments).__name__}")
    if all(type(name) is str and type(value) in _SCALARS for name, value in arguments.items()):
        return dict(arguments)
    plain: dict[str, Any] = json.loads(to_text(dict(arguments))[0])
    return plain
